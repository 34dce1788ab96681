"""Two workloads for MIG, of 200 restartable jobs that need from one to four compute slices."""

import math
import random
from collections.abc import Sequence
from dataclasses import replace

from ..policy.model.share import Amount, parse_size
from ..policy.model.state import Gpu
from .workload import Job

JOBS, APART, MEDIAN_WORK, SIGMA = 200, 25.0, 200.0, 0.7  # on four GPUs
LOAD = 2.5 * MEDIAN_WORK * math.exp(SIGMA**2 / 2) / APART / 28  # of the compute slices: 91%


def _sizes(gpu: Gpu) -> dict[int, Amount]:
    slots = reversed(gpu.mig.slots) if gpu.mig else ()
    return {slot.slices: parse_size(slot.profile) for slot in slots}


def reference(gpus: Sequence[Gpu], seed: int) -> list[Job]:
    """Draw the synthetic jobs."""
    rng, sizes, now, jobs = random.Random(seed), _sizes(gpus[0]), 0.0, []
    for _ in range(JOBS):
        now += rng.expovariate(len(gpus) / 4 / APART)
        size, work = sizes[rng.randint(1, 4)], rng.lognormvariate(math.log(MEDIAN_WORK), SIGMA)
        jobs.append(Job(now, work, size, restartable=True))
    return jobs


def from_requests(
    gpus: Sequence[Gpu], requests: Sequence[tuple[float, int, int]], seed: int
) -> list[Job]:
    """Make jobs out of a trace of requests.

    From a sample of times, prompt tokens and output tokens. The quarter with the longest prompts
    gets four slices. Work goes by output, scaled to the load of the reference.
    """
    sample = sorted(random.Random(seed).sample(requests, min(JOBS, len(requests))))
    by_prompt, sizes = sorted(range(len(sample)), key=lambda n: sample[n][1]), _sizes(gpus[0])
    slices = {number: 1 + 4 * rank // len(sample) for rank, number in enumerate(by_prompt)}
    jobs = [
        Job(at - sample[0][0], max(1, output), sizes[slices[number]], restartable=True)
        for number, (at, _, output) in enumerate(sample)
    ]
    offered = sum(job.work * slices[number] for number, job in enumerate(jobs))
    scale = LOAD * 7 * len(gpus) * max(1, jobs[-1].submitted) / offered
    return [replace(job, work=job.work * scale) for job in jobs]
