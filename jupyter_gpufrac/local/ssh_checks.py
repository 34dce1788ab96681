"""Tells `gpufrac doctor` whether programs that are started over SSH get a GPU share."""

import glob
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .checks import Finding

CHECK = "SSH logins"
HOOK = "GPUFRAC_CLAIM="
DEEPEST_INCLUDE = 16  # as in sshd
RISK = "Such a program has no limit, and it can destroy a kernel that is being restored."
INSTALL = (
    "As root, run `gpufrac login-hook --sshd > /etc/ssh/sshd_config.d/gpufrac.conf`, and then "
    "reload sshd."
)


def _set_env_lines(
    path: Path, folder: Path, for_all: bool = True, depth: int = 0
) -> Iterator[tuple[Path, str, bool]]:
    """Yield each SetEnv in the order that sshd reads them: its file, and if it is for everyone.

    `sshd -T` would need root, and does not show what is under a Match line.
    """
    applies_to_all = for_all
    for line in path.read_text(errors="replace").splitlines():
        setting = re.fullmatch(r"\s*(\w+)[\s=]+(.*?)\s*", line)
        if not setting:
            continue
        keyword, value = setting[1].lower(), setting[2]
        if keyword == "match":
            applies_to_all = for_all and value.lower() == "all"
        elif keyword == "setenv":
            yield path, value, applies_to_all
        elif keyword == "include" and depth < DEEPEST_INCLUDE:
            for pattern in shlex.split(value, comments=True):
                for name in sorted(glob.glob(pattern, root_dir=folder)):
                    yield from _set_env_lines(folder / name, folder, applies_to_all, depth + 1)


def _shells_have_the_hook(etc: Path) -> bool:
    for script in etc.glob("profile.d/*.sh"):
        with suppress(OSError):
            if HOOK in script.read_text(errors="replace"):
                return True
    return False


def of_ssh_logins(etc: Path = Path("/etc")) -> Finding:
    """Check that the SSH server's settings have the login hook, where it takes effect."""
    try:
        lines = list(_set_env_lines(etc / "ssh/sshd_config", etc / "ssh"))
    except FileNotFoundError:
        return Finding(CHECK, "ok", "This machine has no SSH server.")
    except PermissionError:
        return Finding(CHECK, "skip", "Only root may read the SSH server's settings.")
    except (OSError, ValueError) as error:
        return Finding(CHECK, "skip", f"The SSH server's settings cannot be read: {error}.")
    obeyed = next(((path, value) for path, value, for_all in lines if for_all), None)
    if obeyed and HOOK in obeyed[1]:
        return Finding(CHECK, "ok", "Programs that are started over SSH get a GPU share.")
    detail, remedy = "Programs that are started over SSH get no GPU share.", INSTALL
    if any(HOOK in value and not for_all for _, value, for_all in lines):
        detail = "The login hook is under a Match line, so some SSH logins get no GPU share."
        remedy = "Remove the Match line, unless those accounts never use a GPU."
    elif obeyed:
        remedy = (
            f"sshd obeys only its first SetEnv line, which is in {obeyed[0]}. Add the variables "
            "that `gpufrac login-hook --sshd` prints to that line, and then reload sshd."
        )
    elif _shells_have_the_hook(etc):
        detail = "Login shells get a GPU share, but a program run as `ssh HOST COMMAND` does not."
    elif (etc / "ssh/sshd_config.d/gpufrac.conf").exists():
        remedy = (
            f"{INSTALL} Also check that /etc/ssh/sshd_config begins with the line "
            "`Include /etc/ssh/sshd_config.d/*.conf`."
        )
    return Finding(CHECK, "warn", detail, f"{RISK} {remedy}")
