"""Gathers in dist/wheels what `tests/on-gpu` needs on a machine with no network.

It runs before anything is installed, so it uses only the standard library and pip.
"""

import os
import re
import shutil
import subprocess
import sys
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

CHECKOUT = Path(__file__).parents[2]
WHEELS = CHECKOUT / "dist/wheels"
REQUIREMENTS = Path(__file__).with_name("requirements.txt")
PRODUCT = "jupyter-gpufrac"
# These folders take 19 MB. They serve the hub's pages and tab completion, which no test here uses.
UNUSED_FOLDERS = {"jupyterhub": "/static/components/", "jedi": "/third_party/"}


def normalised(name):
    return re.sub(r"[-_.]+", "-", name).strip("-").lower()


def listed_packages(text):
    """The names in the output of `pip freeze` or `pip list`, or in a list with commas."""
    words = re.split(r"[,\s]+", re.sub(r"#.*", "", text))
    names = (re.match(r"[A-Za-z][\w.-]*", word) for word in words)
    return {normalised(name[0]) for name in names if name}


def leave_out(folder, names):
    """Deletes the wheels of these packages, but never gpufrac's own."""
    for wheel in folder.glob("*.whl"):
        if normalised(wheel.name.partition("-")[0]) in names - {PRODUCT}:
            wheel.unlink()


def remove_from_wheel(wheel, folder):
    """Rewrites the wheel without the files whose paths contain `folder`."""
    with ZipFile(wheel) as whole:
        kept = [
            (each, whole.read(each)) for each in whole.infolist() if folder not in each.filename
        ]
    with ZipFile(wheel, "w") as smaller:
        for entry, content in kept:
            if entry.filename.endswith(".dist-info/RECORD"):
                lines = content.splitlines(keepends=True)
                content = b"".join(line for line in lines if folder.encode() not in line)
            smaller.writestr(entry, content)


def _pip(python, *words, **variables):
    command = [python, "-m", "pip", "--quiet", "--disable-pip-version-check", *words]
    if subprocess.call(command, env=os.environ | variables):
        sys.exit(f"`pip {words[0]}` failed, so nothing was packed. Its error is above.")


def _python_with_pip(version):
    """pip chooses dependencies for the Python that runs it, whatever `--python-version` says."""
    for python in filter(None, (sys.executable, shutil.which(f"python{version}"))):
        check = f"import pip, sys; assert sys.version.startswith('{version}.')"
        if not subprocess.run([python, "-c", check], capture_output=True).returncode:
            return python
    return sys.executable


def _megabytes(files):
    return sum(file.stat().st_size for file in files if file.is_file()) / 1e6


def _say_size():
    wheels = list(WHEELS.iterdir())
    print(f"Packed {len(wheels)} wheels, {_megabytes(wheels):.1f} MB, in {WHEELS}.")
    if shutil.which("git") and (CHECKOUT / ".git").exists():
        names = subprocess.check_output(["git", "ls-files", "-z"], cwd=CHECKOUT, text=True)
        files = [*wheels, *(CHECKOUT / name for name in names.split("\0"))]
        print(f"With the checkout's files, that is {_megabytes(files):.1f} MB to copy.")


def main():
    parser = ArgumentParser(prog="tests/on-gpu --pack", description=__doc__.partition("\n")[0])
    parser.add_argument(
        "version",
        nargs="?",
        default="{}.{}".format(*sys.version_info),
        metavar="PYTHON_VERSION",
        help="the GPU machine's Python, such as 3.12 (default: this Python's)",
    )
    parser.add_argument(
        "--without",
        type=Path,
        metavar="FILE",
        help="leave out the packages in this file, such as the GPU machine's `pip freeze`",
    )
    given = parser.parse_args()
    if not re.fullmatch(r"3\.\d+(\.\d+)?", given.version):
        parser.error(f"{given.version!r} is not a Python version. Give one such as 3.12.")
    version = ".".join(given.version.split(".")[:2])
    try:
        present = listed_packages(given.without.read_text()) if given.without else set()
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read the list of packages: {error}")
    if given.without and not present:
        parser.error(f"{given.without} names no packages. Give the output of `pip freeze`.")

    with TemporaryDirectory() as scratch:
        built, packed = Path(scratch, "built"), Path(scratch, "packed")
        _pip(sys.executable, "wheel", "--no-deps", "-w", built, CHECKOUT, GPUFRAC_PORTABLE="1")
        wanted = [*built.iterdir(), "pip", "-r", REQUIREMENTS]
        options = ["--dest", packed, "--only-binary=:all:", "--python-version", version]
        _pip(_python_with_pip(version), "download", *options, *wanted)
        leave_out(packed, present)
        for package, folder in UNUSED_FOLDERS.items():
            for wheel in packed.glob(f"{package}-*.whl"):
                remove_from_wheel(wheel, folder)
        shutil.rmtree(WHEELS, ignore_errors=True)
        shutil.copytree(packed, WHEELS)
    _say_size()


if __name__ == "__main__":
    main()
