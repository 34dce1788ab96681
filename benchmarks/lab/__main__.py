"""Forty people with quarter shares on four GPUs, for a working week, beside a backlog of jobs.

python -m benchmarks.lab [replay] [live]
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from statistics import mean

from ..bench import show
from . import live, replayed
from .week import CASES, Case

SEEDS = 5


def _replayed(case: Case) -> dict[str, float]:
    each = [replayed.replay(case, seed) for seed in range(SEEDS)]
    return {name: mean(figures[name] for figures in each) for name in each[0]}


PARTS = {"replay": _replayed, "live": live.play}

if __name__ == "__main__":
    if set(sys.argv[1:]) - PARTS.keys():
        sys.exit(__doc__)
    for part in sys.argv[1:] or PARTS:
        with ProcessPoolExecutor() as pool:
            results = list(pool.map(PARTS[part], CASES.values()))
        print(f"Simulated: {part}")
        show(["", *CASES], ([name, *(f"{r[name]:.1f}" for r in results)] for name in results[0]))
