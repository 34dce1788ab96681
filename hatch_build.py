"""Builds the gate and the simulated driver into the package, for wheels and editable installs.

With no compiler, or with GPUFRAC_PORTABLE=1, Zig's builds them for any Linux with glibc 2.28.
GPUFRAC_ARCH=aarch64 or x86_64 makes such a wheel for that processor, on any machine. Its libraries
are built in a temporary folder, since this machine may be unable to load them.
"""

import os
import platform
import runpy
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).parent
NATIVE = ROOT / "native"
OUTPUT = ROOT / "jupyter_gpufrac" / "_native"
GLIBC = "2.28"
ARCHITECTURES = ("x86_64", "aarch64")
CHOSEN_ARCHITECTURE = os.environ.get("GPUFRAC_ARCH", "")
ARCHITECTURE = CHOSEN_ARCHITECTURE or platform.machine()
VERSION = runpy.run_path(str(ROOT / "jupyter_gpufrac" / "__init__.py"))["__version__"]

FLAGS = [
    *("-std=gnu11", "-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra", f"-I{NATIVE / 'abi'}"),
    f'-DGPUFRAC_VERSION="{VERSION}"',
    *("-shared", "-fPIC", "-fvisibility=hidden", "-pthread"),
    # Without -Bsymbolic the simulator's table would bind to the gate's exports and hide its leaks.
    # A library that starts a thread must never be unloaded.
    *("-Wl,-Bsymbolic", "-Wl,-z,nodelete"),
]


def system_compiler() -> list[str] | None:
    if CHOSEN_ARCHITECTURE or os.environ.get("GPUFRAC_PORTABLE", "0") not in ("", "0"):
        return None
    if "CC" in os.environ:
        return shlex.split(os.environ["CC"])
    found = shutil.which("cc") or shutil.which("gcc") or shutil.which("clang")
    return [found] if found else None


def link(target: Path, *inputs: str | Path) -> None:
    zig = [sys.executable, "-m", "ziglang", "cc", f"--target={ARCHITECTURE}-linux-gnu.{GLIBC}"]
    compiler = system_compiler() or [*zig, "-s"]
    flags = [*FLAGS, *shlex.split(os.environ.get("CFLAGS", "")), f"-Wl,-soname,{target.name}"]
    target.parent.mkdir(parents=True, exist_ok=True)
    # Replace the file, never rewrite it: live kernels have it mapped.
    fresh = target.with_name(f"{target.name}.new")
    subprocess.run([*compiler, *flags, "-o", fresh, *inputs], check=True)
    fresh.replace(target)


def build(output: Path) -> None:
    simulator = NATIVE / "simgpu"
    nvml = sorted(simulator.glob("nvml*.c"))
    shared = [simulator / name for name in ("node.c", "mig.c", "fault.c")]
    link(output / "gate/libcuda.so.1", *sorted((NATIVE / "gate").glob("*.c")), "-ldl")
    view = [*sorted((NATIVE / "nvml_view").glob("*.c")), NATIVE / "gate/find_library.c"]
    link(output / "gate/libnvidia-ml.so.1", *view, "-ldl")
    link(output / "simgpu/libcuda.so.1", *sorted(set(simulator.glob("*.c")) - set(nvml)))
    link(output / "simgpu/libnvidia-ml.so.1", *nvml, *shared)
    # A wheel would turn a symbolic link into a copy, which would load as a second driver.
    for folder in (output / "gate", output / "simgpu"):
        needs = ("-Wl,-rpath,$ORIGIN", "-Wl,--no-as-needed", folder / "libcuda.so.1")
        link(folder / "libcuda.so", NATIVE / "alias.c", *needs)


def check_chosen_architecture(is_for_this_checkout: bool) -> None:
    if CHOSEN_ARCHITECTURE and is_for_this_checkout:
        sys.exit("GPUFRAC_ARCH is only for building a wheel. Unset it to build for this checkout.")
    if CHOSEN_ARCHITECTURE and CHOSEN_ARCHITECTURE not in ARCHITECTURES:
        sys.exit(f"GPUFRAC_ARCH is {ARCHITECTURE!r}, but must be {' or '.join(ARCHITECTURES)}.")


def is_for_linux() -> bool:
    return sys.platform == "linux" or bool(CHOSEN_ARCHITECTURE)


class NativeHook(BuildHookInterface[Any]):
    def dependencies(self) -> list[str]:
        return ["ziglang>=0.13"] if is_for_linux() and not system_compiler() else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        check_chosen_architecture(is_for_this_checkout=version == "editable")
        if not is_for_linux():
            return  # a laptop only connects to a hub, which takes no C
        in_wheel = OUTPUT.relative_to(ROOT).as_posix()
        if CHOSEN_ARCHITECTURE:
            self._scratch = tempfile.TemporaryDirectory()
            build(Path(self._scratch.name))
            build_data["force_include"][self._scratch.name] = in_wheel
        else:
            build(OUTPUT)
            build_data["artifacts"].append(in_wheel)
        build_data["pure_python"] = False
        system = "linux" if system_compiler() else f"manylinux_{GLIBC.replace('.', '_')}"
        build_data["tag"] = f"py3-none-{system}_{ARCHITECTURE}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if CHOSEN_ARCHITECTURE:
            self._scratch.cleanup()


if __name__ == "__main__":
    check_chosen_architecture(is_for_this_checkout=True)
    build(OUTPUT)
