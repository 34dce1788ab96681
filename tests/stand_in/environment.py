"""Prepares the Python environment of `tests/with-frameworks`, and prints its folder.

The frameworks are several gigabytes, so they are installed once, under .ci/cache. A small virtual
environment for each checkout joins them to the checkout's own `.venv`, which runs this module. Its
Python loads the stand-ins as it starts, ahead of NVIDIA's copies, whatever its variables are.
"""

import fcntl
import hashlib
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Callable, Iterable
from pathlib import Path

from .build import SOURCE, build

CHECKOUT = Path(__file__).parents[2]
REQUIREMENTS = CHECKOUT / "tests/frameworks/requirements.txt"
CACHE = (CHECKOUT / ".ci/cache").resolve() / "frameworks" / sys.implementation.cache_tag
PRODUCT = Path(sys.prefix)
FRAMEWORKS = CACHE / "packages"
JOINED = CACHE / hashlib.sha256(bytes(CHECKOUT)).hexdigest()[:12]
STAND_INS = JOINED / "stand-ins"
# How pip begins a script. The second form is for a path that is long or has spaces in it.
SCRIPT_HEADER = re.compile(rb"#!.*python.*\n|#!/bin/sh\n'''exec' .*\n' '''\n")


def site_packages(prefix: Path) -> Path:
    return prefix / Path(sysconfig.get_path("purelib")).relative_to(PRODUCT)


def install_frameworks() -> None:
    print(f"Installing the frameworks in {FRAMEWORKS}. They take 6 GB.", file=sys.stderr)
    venv.create(FRAMEWORKS, with_pip=True, symlinks=True)
    pip = [FRAMEWORKS / "bin/python", "-m", "pip", "--disable-pip-version-check"]
    subprocess.run([*pip, "install", "--quiet", "-r", REQUIREMENTS], check=True, stdout=sys.stderr)


def commands() -> list[Path]:
    """The programs that pip installed. Where both have one, the frameworks' comes last and wins."""
    found = (path for prefix in (PRODUCT, FRAMEWORKS) for path in sorted(prefix.glob("bin/*")))
    ignored = ("python", "pip", "activate", "Activate")
    return [path for path in found if path.is_file() and not path.name.startswith(ignored)]


def adopt(command: Path) -> None:
    """Makes a script run with the joined environment's Python, or links to any other program."""
    adopted = JOINED / "bin" / command.name
    adopted.unlink(missing_ok=True)
    with command.open("rb") as file:
        header = SCRIPT_HEADER.match(file.read(4096))
    if not header:
        adopted.symlink_to(command)
        return
    python = shlex.quote(str(JOINED / "bin/python"))
    body = command.read_text()[len(header[0].decode()) :]
    adopted.write_text(f"#!/bin/sh\n'''exec' {python} \"$0\" \"$@\"\n' '''\n{body}")
    adopted.chmod(0o755)


def join() -> None:
    venv.create(JOINED, symlinks=True)
    build(site_packages(FRAMEWORKS) / "nvidia", STAND_INS)
    shutil.copytree(SOURCE / "site", STAND_INS, dirs_exist_ok=True)
    for command in commands():
        adopt(command)
    for name in ("etc", "share"):  # Jupyter finds its extensions and kernels here
        (JOINED / name).unlink(missing_ok=True)
        (JOINED / name).symlink_to(PRODUCT / name)
    lines = [
        f"import site; site.addsitedir({str(site_packages(prefix))!r})"
        for prefix in (FRAMEWORKS, PRODUCT)
    ]
    lines += [str(STAND_INS), "import cuda_stand_ins"]
    (site_packages(JOINED) / "joined.pth").write_text("\n".join(lines))


def update(folder: Path, make: Callable[[], None], inputs: Iterable[bytes]) -> None:
    """Runs `make`, unless the folder was last made from the same inputs."""
    stamp = folder / "made-from"
    digest = hashlib.sha256(b"\0".join(inputs)).hexdigest()
    if not (stamp.exists() and stamp.read_text() == digest):
        stamp.unlink(missing_ok=True)
        make()
        stamp.write_text(digest)


def main() -> None:
    CACHE.mkdir(parents=True, exist_ok=True)
    sources = sorted(
        path for path in SOURCE.rglob("*") if path.suffix in (".c", ".h", ".def", ".py")
    )
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        update(FRAMEWORKS, install_frameworks, [REQUIREMENTS.read_bytes()])
        contents = [path.read_bytes() for path in (REQUIREMENTS, *sources)]
        update(JOINED, join, [*contents, *map(bytes, commands())])
    print(JOINED)


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"The frameworks could not be set up. They need pip, a C compiler and nm. {error}")
