"""Compiling small C programs against our headers and NVIDIA's."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from jupyter_gpufrac import __version__

NATIVE = Path(__file__).parents[2] / "native"
TOOLKIT = Path(sysconfig.get_path("platlib"), "nvidia/cu13")
COMPILER = shlex.split(os.environ.get("CC", "cc"))
NVIDIA = ("-DNVIDIA_HEADERS", "-isystem", TOOLKIT / "include")


def cc(*arguments, source=None):
    """What the compiler prints. With `source`, name "-" among the arguments."""
    if not shutil.which(COMPILER[0]):
        pytest.skip("needs a C compiler")
    flags = ("-std=gnu11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", f"-I{NATIVE / 'abi'}")
    command = [*COMPILER, *flags, f'-DGPUFRAC_VERSION="{__version__}"', "-xc", *arguments]
    ran = subprocess.run(command, input=source, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def listed_functions():
    """From functions.def, by export: (lookup name, since, kind)."""
    rows = re.findall(r"^(?:FN|PT)\((.*)\)$", (NATIVE / "abi/functions.def").read_text(), re.M)
    return {row[0]: (row[-3], int(row[-2]), row[-1]) for row in (r.split(", ") for r in rows)}
