"""The node of the scheduler's targets, replayed: python -m benchmarks.replay PHILLY_CSV [PART]...

The parts are `week`, `typing`, `exploring`, `size` and `plan`; by default, all.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import replace
from statistics import median

from jupyter_gpufrac.cli.commands import build_parser
from jupyter_gpufrac.cli.replay import prepare
from jupyter_gpufrac.client import Json
from jupyter_gpufrac.policy.plan import plan
from jupyter_gpufrac.policy.queue import Backlog
from jupyter_gpufrac.policy.share import parse_share
from jupyter_gpufrac.policy.state import Activity, Claim, Gpu, Process, QueuedJob, State
from jupyter_gpufrac.replay import engine, report
from jupyter_gpufrac.replay.baselines import REGIMES
from jupyter_gpufrac.replay.notebooks import Notebook
from jupyter_gpufrac.replay.workload import USUAL
from jupyter_gpufrac.units import GiB

from .bench import show


def run(*options: str, regime: str = "gpufrac", player: type[Notebook] = Notebook) -> Json:
    words = ["replay", sys.argv[1], "--backlog", "--job-sizes=0.2,1", *options]
    workload, setup = prepare(build_parser().parse_args(words))
    began = time.process_time()
    figures = engine.replay(workload, setup, REGIMES[regime], player=player).figures()
    return {**figures, "took": time.process_time() - began}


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
    show(["one plan", "all active", "all idle, and every card to be cleared"], rows)


PARTS: dict[str, Callable[[], None]] = {
    "week": lambda: compare({REGIMES[key].name: run(regime=key) for key in REGIMES}),
    "typing": lambda: compare(
        {how: run(f"--typing={how}", "--for=2d") for how in ("off", "free", "always")}
    ),
    "exploring": lambda: compare(
        {REGIMES[key].name: run("--preset=exploring", "--for=1d", regime=key) for key in REGIMES}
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
