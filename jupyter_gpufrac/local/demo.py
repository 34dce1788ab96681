"""`gpufrac demo`: the handoff in a real server and kernel, told step by step and checked."""

import subprocess
import sys
import time
from argparse import Namespace

from ..clients.http import Client
from ..common.units import format_size
from ..errors import GPUFracError, Unavailable
from ..gpu.nvml import Nvml, has_driver
from .stack import Stack, copy_tour, local_stack

IDLE_AFTER = 2
STEPS = 10
IDENTITY = "print(f'pid {os.getpid()}, checksum {data.checksum()}')"


class Story:
    """Takes a kernel and a job through a handoff, and checks each step."""

    def __init__(self, stack: Stack, broker: Client) -> None:
        self._stack, self._broker, self._began = stack, broker, time.monotonic()

    def tell(self, text: str) -> None:
        print(f"\n[{time.monotonic() - self._began:4.1f} s] {text}", flush=True)

    def states(self) -> tuple[str, str]:
        status = self._broker.status()
        notebook = next(claim for claim in status["claims"] if claim["kind"] == "notebook")
        return notebook["state"], status["jobs"][0]["state"] if status["jobs"] else "not submitted"

    def expect(self, notebook: str, job: str) -> None:
        what = f"the notebook to be {notebook} and the job {job}"
        self._stack.wait_for(what, lambda: self.states() == (notebook, job), patience=120)
        used = format_size(sum(gpu["memory_used"] for gpu in self._broker.status()["gpus"]))
        print(f"         notebook {notebook}, job {job}; NVML shows {used} in use", flush=True)

    def job_says(self, job: str, text: str) -> None:
        self._stack.wait_for(f"the job's {text!r}", lambda: text in self._broker.logs(job).decode())

    def play(self) -> None:
        (gpu,) = self._broker.status()["gpus"]
        self.tell(f"A Jupyter server starts with 0.5 of {gpu['name']} guaranteed.")
        kernel = self._stack.start_kernel("--GPUFrac.gpu_guarantee=0.5")

        size = gpu["memory_total"] * 35 // 100
        self.tell(f"A cell puts {format_size(size)}, 35% of the GPU, on the GPU.")
        kernel.run(
            f"import os, tour_gpu\ndata = tour_gpu.Array(tour_gpu.Gpu(), {size})\ndata.step(7)"
        )
        before = kernel.run(IDENTITY)
        print(f"         {before}")
        self.expect("active", "not submitted")

        self.tell(f"gpufrac submit --gpu 0.8 -- python train.py {STEPS}")
        job = self._submit()
        self.tell(
            f"After {IDLE_AFTER} idle seconds the kernel is parked, and the job borrows its room."
        )
        self.job_says(job, "step 2 of")
        self.expect("parked", "running")

        self.tell("Another cell uses the GPU. The job is paused, and the kernel resumes.")
        after = kernel.run(IDENTITY)
        print(f"         {after}")
        if after != before:
            raise GPUFracError("The kernel came back changed. Do not use gpufrac on this machine.")
        self.expect("active", "paused")

        self.tell("The kernel idles again, and the job goes on from where it was.")
        self.expect("parked", "running")
        while (ended := self._broker.job(job, "ended"))["state"] in ("running", "paused"):
            self._stack.check()
        print(f"         {self._broker.logs(job).decode().splitlines()[-1]}")
        if ended["state"] != "done":
            raise GPUFracError(
                "The job failed after its pause. Do not use gpufrac on this machine."
            )
        self.tell("The handoff held: the same pid, the same bytes, and the right result.")

    def _submit(self) -> str:
        command = ["submit", "--gpu", "0.8", "--", "python", "train.py", str(STEPS)]
        return subprocess.check_output(
            [sys.executable, "-m", "jupyter_gpufrac", *command],
            cwd=self._stack.folder,
            env=self._stack.environment,
            text=True,
        ).strip()


def _free_gpu() -> int:
    """The demo fills a GPU, so it must be one that nobody is using."""
    if not has_driver():
        return 0
    nvml = Nvml()
    for device in nvml.ordinary:
        if not nvml.sample(device.uuid).processes:
            return device.index
    raise Unavailable(
        "Every GPU is in use or in MIG mode. Try a simulated one: gpufrac sim -- gpufrac demo"
    )


def demo(arguments: Namespace) -> None:
    """Run `gpufrac demo`."""
    settings = (
        f"--Broker.gpus={_free_gpu()}",
        f"--Broker.idle_after={IDLE_AFTER}",
        "--Broker.min_stay=0",
    )
    with local_stack("1x1GiB") as stack:
        copy_tour(stack.folder)
        Story(stack, stack.start_broker(str(stack.folder / "broker.sock"), *settings)).play()
