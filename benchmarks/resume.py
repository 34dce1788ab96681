"""From a cell's execute request to the end of its kernel's resume, beside the driver's calls."""

import asyncio
import os
import sys
import time
from statistics import median, quantiles

from jupyter_gpufrac.gpu.checkpoint import Helper
from jupyter_gpufrac.local.jupyter_api import Kernel

from .bench import Bench, bench, read_line, show

ROUNDS = 30
KERNEL_PART, JOB_PART = 0.35, 0.7
HOLD = "import time; from tour_gpu import *; gpu = Gpu(); data = Array(gpu, {}); gpu.wait()\n"
WORK = "print(flush=True)\nwhile True: gpu.spin(0.001); gpu.wait()"


async def driver_times(on: Bench, size: float) -> tuple[float, float]:
    """What a park and a resume of a working process take with nothing of ours around them."""
    process, helper = on.start([sys.executable, "-c", HOLD.format(size) + WORK]), Helper()
    read_line(process)
    await helper.start()

    async def timed(*verbs: str) -> float:
        began = time.monotonic()
        for verb in verbs:
            await helper.call(verb, process.pid, patience=600)
        return time.monotonic() - began

    rounds = [
        (await timed("Lock", "Checkpoint"), await timed("Restore", "Unlock")) for _ in range(ROUNDS)
    ]
    process.kill()
    await helper.stop()
    return median(park for park, _ in rounds), median(resume for _, resume in rounds)


def cell_time(kernel: Kernel) -> float:
    began = time.monotonic()
    return float(kernel.run("gpu.wait(); time.monotonic()")) - began


def main() -> None:
    with bench("1x1GiB", "--Broker.idle_after=0.3", "--Broker.min_stay=0") as on:
        os.environ.update(on.stack.environment)  # for the helper
        total = on.broker.status()["gpus"][0]["memory_total"]
        _, resume = asyncio.run(driver_times(on, KERNEL_PART * total))
        park, _ = asyncio.run(driver_times(on, JOB_PART * total))
        kernel = on.stack.start_kernel("--GPUFrac.gpu_guarantee=0.5")
        kernel.run(HOLD.format(KERNEL_PART * total))
        (claim,) = on.broker.status()["claims"]

        unparked, alone, with_job = [cell_time(kernel) for _ in range(ROUNDS)], [], []
        for _ in range(ROUNDS):
            on.broker.move("park", claim["id"])
            alone.append(cell_time(kernel))
        job = [sys.executable, "-c", HOLD.format(JOB_PART * total) + WORK]
        read_line(on.start(["gpufrac", "run", "--gpu", "0.8", "--", *job]))
        for _ in range(ROUNDS):
            on.stack.wait_for(
                "the job to run",
                lambda: [c["state"] for c in on.broker.status()["claims"]] == ["parked", "active"],
            )
            with_job.append(cell_time(kernel))

    def row(case: str, times: list[float], driver: float) -> list[str]:
        seconds = (
            driver,
            median(times),
            median(times) - driver,
            quantiles(times, n=20)[-1] - driver,
        )
        ratio = f"{median(times) / driver:.2f}" if driver else ""
        return [case, *(f"{1000 * value:.0f} ms" for value in seconds), ratio]

    show(
        ["case", "driver's calls", "whole", "added", "added, p95", "whole / driver's"],
        [
            row("not parked", unparked, 0),
            row("parked, free room", alone, resume),
            row("parked, a job to pause", with_job, park + resume),
        ],
    )


if __name__ == "__main__":
    main()
