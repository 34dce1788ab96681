"""What the gate adds to a call, beside HAMi-core and nvshare over the same simulated driver.

    python -m benchmarks.gate [--hami libvgpu.so] [--nvshare libnvshare.so]

It needs a C compiler, for native/checks/timed.c. nvshare's scheduler must lie beside its library.
"""

import os
import shutil
import subprocess
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median

from jupyter_gpufrac.common import environment
from jupyter_gpufrac.gpu.nvml import has_driver
from jupyter_gpufrac.simulator import DRIVER_DIR

from .bench import Bench, bench, show

NATIVE = Path(__file__).parents[1] / "native"
REPEATS, STARTS, EXECS = 5, 31, 501

Setups = dict[str, Mapping[str, str]]


def build(folder: Path) -> None:
    cc = ["cc", "-O2", "-D_GNU_SOURCE", f"-I{NATIVE / 'abi'}", "-pthread"]
    timed = [NATIVE / "checks/timed.c", DRIVER_DIR / "libcuda.so.1", "-o", folder / "timed"]
    hollow = [NATIVE / "checks/hollow.c", "-shared", "-fPIC", "-o", folder / "libcuda.so.1"]
    for arguments in (timed, hollow):
        subprocess.run([*cc, *map(str, arguments)], check=True)


def peers(on: Bench, arguments: Namespace) -> Setups:
    found: Setups = {}
    if arguments.hami:
        memory = {
            "LD_PRELOAD": str(arguments.hami.absolute()),
            "CUDA_DEVICE_MEMORY_LIMIT": "40g",
            "LIBCUDA_LOG_LEVEL": "0",
        }
        compute = {"CUDA_DEVICE_SM_LIMIT": "50", "GPU_CORE_UTILIZATION_POLICY": "force"}
        for name, more in (("memory limit", {}), ("both limits", compute)):
            cache = {"CUDA_DEVICE_MEMORY_SHARED_CACHE": str(on.stack.folder / f"{name}.cache")}
            found[f"HAMi-core, {name}"] = memory | more | cache
    if arguments.nvshare:
        scheduler = arguments.nvshare.absolute().with_name("nvshare-scheduler")
        on.start(["sh", "-c", 'exec "$0" 2>/dev/null', scheduler])
        time.sleep(1)
        found["nvshare"] = {"LD_PRELOAD": str(arguments.nvshare.absolute())}
    return found


def timed(on: Bench, added: Mapping[str, str], *words: object) -> list[float]:
    command = [str(word) for word in (on.stack.folder / "timed", *words)]
    variables = environment.extend(on.stack.environment, added)
    ran = subprocess.run(command, env=variables, capture_output=True, text=True)
    if ran.returncode:
        raise SystemExit(f"{command} ended with {ran.returncode}:\n{ran.stderr}")
    return [float(word) for word in ran.stdout.split()]


def exec_ns(on: Bench, added: Mapping[str, str]) -> list[float]:
    variables, program = environment.extend(on.stack.environment, added), str(shutil.which("true"))
    began = time.monotonic_ns()
    os.waitpid(os.posix_spawn(program, [program], variables), 0)
    return [time.monotonic_ns() - began]


def in_turn(
    setups: Setups, rounds: int, measure: Callable[[Mapping[str, str]], list[float]]
) -> dict[str, list[float]]:
    """The median of each figure, for each setup."""
    found = [{name: measure(added) for name, added in setups.items()} for _ in range(rounds)]
    return {
        name: [median(figures) for figures in zip(*(one[name] for one in found), strict=True)]
        for name in setups
    }


def compare(on: Bench, setups: Setups) -> None:
    def per_call(what: str, live: int) -> list[str]:
        driver = DRIVER_DIR / "libcuda.so.1"
        figures = in_turn(setups, REPEATS, lambda added: timed(on, added, driver, what, 1, live))
        return [
            f"{bare:,.0f} ns" if name == "bare" else f"{added:+,.1f} ns ({1 + added / bare:.2f}x)"
            for name, (bare, added) in figures.items()
        ]

    def per_process(figures: dict[str, list[float]]) -> list[str]:
        (bare,) = figures["bare"]
        return [
            f"{bare / 1e6:.2f} ms"
            if name == "bare"
            else f"{(whole - bare) / 1e6:+.2f} ms ({whole / bare:.2f}x)"
            for name, (whole,) in figures.items()
        ]

    columns = {
        "launch": per_call("launch", 1),
        "allocate and free": per_call("alloc", 1),
        "the same, 2,000 live": per_call("alloc", 2000),
        "to the first allocation": per_process(
            in_turn(setups, STARTS, lambda added: timed(on, added, "first"))
        ),
        "exec, no CUDA": per_process(in_turn(setups, EXECS, lambda added: exec_ns(on, added))),
    }
    show(["setup", *columns], zip(setups, *columns.values(), strict=True))


def scale(on: Bench, gated: Mapping[str, str]) -> None:
    """Over a hollow driver, since the simulator has one lock and a tree of its own."""
    folder = on.stack.folder
    hollow = {**gated, "GPUFRAC_DRIVER_DIR": str(folder)}

    def added(*words: object) -> str:
        figures = (timed(on, hollow, folder / "libcuda.so.1", *words) for _ in range(REPEATS))
        return f"{median(added for _, added in figures):+.1f} ns"

    cases = [*((threads, 1000) for threads in (1, 2, 4, 8)), (1, 30_000), (1, 1_000_000)]
    show(
        ["threads", "live blocks", "launch", "allocate and free", "the same, in scattered order"],
        (
            (
                threads,
                f"{live:,}",
                *(added(w, threads, live) for w in ("launch", "alloc", "scatter")),
            )
            for threads, live in cases
        ),
    )


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--hami", type=Path, metavar="LIBRARY")
    parser.add_argument("--nvshare", type=Path, metavar="LIBRARY")
    arguments = parser.parse_args()
    if has_driver():
        raise SystemExit("This one runs over the simulated driver. Use a machine with no GPU.")
    with bench("1xh100-80gb") as on:
        build(on.stack.folder)
        gated = on.claim("0.5")
        compare(on, {"bare": {}, "gpufrac": gated, **peers(on, arguments)})
        scale(on, gated)


if __name__ == "__main__":
    main()
