"""The node of the scheduler's targets, replayed: python -m benchmarks.replay PHILLY_CSV [PART]...

The parts are `week`, `waits`, `exploring`, `size` and `plan`; by default, all. The first three give
the means of five seeds.
"""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from statistics import mean, median
from typing import Any

from jupyter_gpufrac.cli.commands import build_parser
from jupyter_gpufrac.cli.replay import prepare
from jupyter_gpufrac.clients.http import Json
from jupyter_gpufrac.common.units import GiB
from jupyter_gpufrac.policy.jobs.queue import Backlog
from jupyter_gpufrac.policy.model.share import parse_share
from jupyter_gpufrac.policy.model.state import Activity, Claim, Gpu, Process, QueuedJob, State
from jupyter_gpufrac.policy.plan import plan
from jupyter_gpufrac.replay import engine, report
from jupyter_gpufrac.replay.baselines import REGIMES
from jupyter_gpufrac.replay.workload import USUAL

from .bench import show

SEEDS = 5
WAYS_TO_WAIT_LESS = [
    "--typing=free --slow-loan-factor=1",
    "--slow-loan-factor=1",
    "--slow-loan-factor=6",
    "--typing-lead=10s",
]


def run(*options: str, regime: str = "gpufrac") -> Json:
    words = ["replay", sys.argv[1], "--backlog", "--job-sizes=0.2,1", *options]
    workload, setup = prepare(build_parser().parse_args(words))
    began = time.process_time()
    figures = engine.replay(workload, setup, REGIMES[regime]).figures()
    return {**figures, "took": time.process_time() - began}


def _mean(values: list[Any]) -> Any:
    """Of numbers, and key by key of dicts of them. What a seed lacks is left out."""
    values = [value for value in values if value is not None]
    if not values or isinstance(values[0], str):
        return next(iter(values), None)
    if isinstance(values[0], dict):
        return {key: _mean([value[key] for value in values]) for key in values[0]}
    return round(mean(values)) if all(isinstance(v, int) for v in values) else mean(values)


def means(*options: str, regime: str = "gpufrac") -> Json:
    with ProcessPoolExecutor() as pool:
        started = [pool.submit(run, *options, f"--seed={n}", regime=regime) for n in range(SEEDS)]
    results = [future.result() for future in started]
    groups = [group for figures in results for group in figures["jobs_by_size"]]
    by_size = []
    for size in dict.fromkeys(group["size"] for group in groups):
        alike = [group for group in groups if group["size"] == size]
        hours = sum(group["gpu_hours"] for group in alike) / SEEDS
        by_size.append(_mean(alike) | {"gpu_hours": hours})
    plain = [{**figures, "jobs_by_size": None, "timeline": None} for figures in results]
    return {**_mean(plain), "jobs_by_size": by_size}


def compare(results: dict[str, Json]) -> None:
    took = ["replayed in", *(f"{figures['took']:.0f} s" for figures in results.values())]
    show(["", *results], [*report.rows(results), took])


def plan_times() -> None:
    """Every claim has an idle process, and twenty users' jobs are each of its own size."""
    rows = []
    for claims, jobs in ((50, 1000), (500, 10_000)):
        gpus = tuple(Gpu(str(n), 78 * GiB, GiB // 2) for n in range(8))
        size, backlog = 78 * GiB // -(-claims // 8), Backlog()
        for n in range(jobs):
            share = parse_share(f"{0.2 + 0.8 * (n * 7919 % jobs) / jobs:.5f}")
            backlog.add(QueuedJob(str(n), share, False, True, 0, user=str(n % 20)), 0)
        cells = []
        for idle_after in (1e6, 1):
            times = []
            for _ in range(50):
                processes = [
                    Process(n, used=size // 10 * 9, activity=Activity(0)) for n in range(claims)
                ]
                held = (
                    Claim(str(p.pid), str(p.pid % 8), size, size, idle_after, processes=(p,))
                    for p in processes
                )
                state = State(USUAL, gpus, tuple(held), backlog.window, 2048 * GiB)
                plan(state, 99)  # as in the broker, where a claim that sits still is kept
                began = time.perf_counter()
                actions = plan(replace(state, queue=backlog.window), 100)
                times.append(time.perf_counter() - began)
            cells.append(f"{1000 * median(times):.1f} ms, {len(actions)} actions")
        rows.append((f"{claims} claims, {jobs:,} jobs", *cells))
    show(["one plan", "all active", "all idle, and every GPU to be cleared"], rows)


PARTS: dict[str, Callable[[], None]] = {
    "week": lambda: compare({REGIMES[key].name: means(regime=key) for key in REGIMES}),
    "waits": lambda: compare({way: means(*way.split()) for way in WAYS_TO_WAIT_LESS}),
    "exploring": lambda: compare(
        {REGIMES[key].name: means("--preset=exploring", "--for=1d", regime=key) for key in REGIMES}
    ),
    "size": lambda: compare(
        {
            f"{n} GPUs": run(f"--gpus={n}xa100-40gb", f"--ram={64 * n}GiB", "--for=1d")
            for n in (8, 80)
        }
    ),
    "plan": plan_times,
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or set(sys.argv[2:]) - PARTS.keys():
        sys.exit(__doc__)
    for part in sys.argv[2:] or PARTS:
        print(f"Simulated: {part}")
        PARTS[part]()
