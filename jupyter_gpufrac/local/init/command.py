"""Looks at the machine, asks how many people will use it, and writes the files for review."""

import re
import shlex
import sys
import textwrap
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from ...common.environment import closed_to_others
from ...common.units import GiB, format_size
from ...errors import BadInput, GPUFracError, Unavailable
from ...gpu.host import ram_in_all
from ...gpu.nvml import Nvml
from .. import checks, hub_checks
from .files import all_files, programs_folder
from .sizing import Sizing, size_for

MOST_USERS = 10_000
PURPOSES = {
    "gpufrac.py": "The broker's settings.",
    "gpufrac.service": "Runs the broker, which shares out the GPUs.",
    "gpufrac-jobs.service": "Keeps batch jobs running while the broker restarts.",
    "jupyterhub_config.py": "The hub's settings: who may log in, and the GPU profiles.",
    "jupyterhub.service": "Runs the hub.",
    "jupyterhub-proxy.service": "Runs the hub's proxy, which only this machine can reach at first.",
    "ssh-logins.sh": "Applies GPU shares to SSH logins.",
    "install.sh": "Copies these files into place, and starts everything.",
}


def _say(paragraph: str) -> None:
    print(textwrap.fill(paragraph, 100, break_long_words=False, break_on_hyphens=False), end="\n\n")


def _read_gpus() -> Nvml:
    try:
        nvml = Nvml()
    except Unavailable as error:
        problem = checks.of_a_missing_driver(error)
        raise Unavailable(f"Nothing was written. {problem.detail} {problem.remedy}") from None
    if not nvml.devices:
        problem = next(checks.of_unusable_gpus(nvml))
        raise Unavailable(f"Nothing was written. {problem.detail} {problem.remedy}")
    return nvml


def _describe_machine(nvml: Nvml, ram: int) -> str:
    kinds = Counter(
        f"{gpu.name} with {format_size(gpu.total)}{' in MIG mode' if gpu.slots else ''}"
        for gpu in nvml.devices
    )
    gpus = "".join(f"\n  {count} x {kind}" for kind, count in kinds.items())
    return f"This machine has {ram // GiB} GiB of RAM, and these GPUs:{gpus}\n"


def _parse_users(typed: str) -> int:
    number = re.fullmatch(r"(\d{1,9})\s*(people|persons?|users?)?\.?", typed.strip().lower())
    if not number or not 1 <= int(number[1]) <= MOST_USERS:
        raise BadInput(
            f"{typed[:40]!r} is not a number of people. Give a whole number from 1 to "
            f"{MOST_USERS}, such as 12."
        )
    return int(number[1])


def _ask_for_users() -> int:
    if not (sys.stdin and sys.stdin.isatty()):
        raise BadInput(
            "There is no terminal in which to ask how many people will use this machine. "
            "Give the number with --users, as in: gpufrac init --users 12"
        )
    while True:
        try:
            users = _parse_users(input("How many people will use it? "))
        except BadInput as error:
            print(error)
        except EOFError:
            raise BadInput("No number was given, so nothing was written.") from None
        else:
            print()
            return users


def _describe_choices(sizing: Sizing) -> str:
    offer = (
        f"The default profile guarantees {format_size(sizing.share)} of GPU memory. "
        f"The GPUs have room for {sizing.guarantees} of these guarantees"
    )
    if not sizing.is_crowded:
        return f"{offer}, which is enough for everyone."
    offer += f", and there are {sizing.users} people."
    if "mig_profile" in sizing.profiles[0]:
        return f"{offer} When all are taken, others must wait until a server stops."
    return (
        f"{offer} When all are taken, others can borrow memory, and they get the guarantee of "
        f"anyone who has not used the GPU for {sizing.release_after // 60} minutes."
    )


def _warnings(nvml: Nvml, sizing: Sizing, with_hub: bool) -> Iterator[str]:
    if sizing.ram < sizing.ram_needed:
        shortage = (
            f"This machine has {sizing.ram // GiB} GiB of RAM, and it may need "
            f"{-(-sizing.ram_needed // GiB)} GiB when everyone has a kernel running."
        )
        if nvml.ordinary:
            shortage += (
                " GPU memory is parked in RAM while it is lent. When RAM runs short, idle kernels "
                "stay on the GPU and less is lent. For that reason the default profile does not "
                "let a notebook use more than its guarantee."
            )
        yield f"{shortage} Add RAM, or ask people to shut down kernels that they no longer need."
    findings = [checks.of_the_version(nvml), *checks.of_unusable_gpus(nvml)]
    findings += checks.of_the_gpus(nvml)
    if with_hub:
        findings += hub_checks.of_the_installed_proxy()
    yield from (f"{each.detail} {each.remedy}" for each in findings if each.remedy)
    needed = (Path(sys.executable), programs_folder(), Path(__file__))
    if closed := next(filter(None, map(closed_to_others, needed)), None):
        yield (
            f"Other accounts may not open {closed}, so they cannot run this copy of gpufrac. "
            "Install it where everyone can read it, such as /opt/gpufrac, with a Python that "
            "everyone can run."
        )


def _write(folder: Path, files: dict[str, str], replace: bool) -> None:
    try:
        present = [name for name in files if (folder / name).exists()]
        if present and not replace:
            raise BadInput(
                f"{folder} already has {', '.join(present)}, so nothing was written. "
                "Name another folder, or add --force to replace those files."
            )
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            if replace:
                (folder / name).unlink(missing_ok=True)  # so that a link is not followed
            with (folder / name).open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        raise GPUFracError(
            f"{error.filename or folder} cannot be written: {error.strerror}. Name another folder."
        ) from None


def init(arguments: Namespace) -> None:
    """Run `gpufrac init`."""
    given = None if arguments.users is None else _parse_users(arguments.users)
    nvml, ram = _read_gpus(), ram_in_all()
    print(_describe_machine(nvml, ram))
    sizing = size_for(nvml.devices, ram, given or _ask_for_users())
    with_hub = find_spec("jupyterhub") is not None
    folder = Path(arguments.folder).expanduser()
    files = all_files(sizing, programs_folder(), with_hub)
    _write(folder, files, arguments.force)

    if with_hub:
        _say(_describe_choices(sizing))
    else:
        _say("JupyterHub is not installed beside gpufrac, so only the broker will be set up.")
    for warning in _warnings(nvml, sizing, with_hub):
        _say(f"Warning: {warning}")
    print(f"These files are now in {folder}:")
    for name in files:
        print(f"  {name:<26}{PURPOSES[name]}")
    print("\nNothing is installed yet. Read the files, change what you like, and then run as root:")
    print(f"  sh {shlex.quote(str(folder.absolute() / 'install.sh'))}")
