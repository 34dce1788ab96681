"""Thirty kernels, with a quarter of a GPU each on two GPUs, all run a cell at once."""

import asyncio
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from jupyter_gpufrac.common import environment
from jupyter_gpufrac.gpu.checkpoint import Helper
from jupyter_gpufrac.local.jupyter_api import Kernel

from .bench import Bench, bench, read_line, show
from .notebook import Server

STUDENTS, FIT = 30, 4
FILL = "from tour_gpu import *; gpu = Gpu(); data = Array(gpu, {size}); data.step(1)"
CELL = """
for _ in range({kernels}):
    gpu.spin(0.05)
gpu.wait()
assert data[7] == expected_word(7, [1])
"""


async def bare_swap(on: Bench, size: int, gpu: str) -> float:
    """The driver's own time to park one such process and to resume one."""
    code = f"{FILL.format(size=size)}; print(flush=True); input()"
    read_line(process := on.start([sys.executable, "-c", code], {"CUDA_VISIBLE_DEVICES": gpu}))
    helper, times = Helper(on.stack.environment), []
    await helper.start()
    for _ in range(5):
        began = time.monotonic()
        for verb in ("Lock", "Checkpoint", "Restore", "Unlock"):
            await helper.call(verb, process.pid, patience=120)
        times.append(time.monotonic() - began)
    await helper.stop()
    process.kill()
    return median(times)


def moves(on: Bench) -> int:
    return len(on.broker.events(limit=10_000))


def all_at_once(kernels: list[Kernel], code: str) -> float:
    with ThreadPoolExecutor(len(kernels)) as pool:
        began = time.monotonic()
        list(pool.map(lambda kernel: kernel.run(code), kernels))
        return time.monotonic() - began


def main() -> None:
    with bench(
        "2x1GiB", "--Broker.overcommit=4", "--Broker.gpus=0", "--Broker.gpus=1", all_gpus=True
    ) as on:
        first = on.broker.status()["gpus"][0]
        size = int(0.85 * first["memory_usable"] / 4)
        swap = asyncio.run(bare_swap(on, size, first["uuid"]))
        under = (
            environment.extend(on.stack.environment, on.claim("0.25")) for _ in range(STUDENTS)
        )
        servers = [Server(variables, on.stack.folder) for variables in under]
        kernels = [server.kernel() for server in servers]
        all_at_once(kernels, FILL.format(size=size))
        rows, each = [], STUDENTS // 2
        for work in (0.2, 1.0, 4.0):
            time.sleep(1)
            before = moves(on)
            took = all_at_once(kernels, CELL.format(kernels=round(work / 0.05)))
            # Of one GPU, since the two work side by side; and only the moves that must be made.
            least = each * work + (each - FIT) * swap
            figures = (f"{least:.1f} s", f"{took:.1f} s", f"{took / least:.2f}")
            rows.append((f"{work:g} s", *figures, f"{moves(on) - before} ({4 * (each - FIT)})"))
    print(f"The driver takes {1000 * swap:.0f} ms to park one and resume another.")
    show(["each cell", "a GPU's work and moves", "the last ends", "ratio", "moves (least)"], rows)


if __name__ == "__main__":
    main()
