"""Compares ways of placing jobs on MIG: python -m benchmarks.mig [AZURE_CSV]"""

import sys
from dataclasses import replace

from jupyter_gpufrac.cli.replay_mig import COLUMNS, mig_gpus, rows, workloads
from jupyter_gpufrac.policy.mig.board import Board
from jupyter_gpufrac.replay import mig
from jupyter_gpufrac.replay.mig_methods import planner_for

from .bench import show

SEEDS = range(20)


def main(trace: str | None = None) -> None:
    gpus, ours = mig_gpus("4xa100-40gb"), planner_for(Board, strict=True)
    drawn, notes = workloads(trace, gpus, SEEDS)
    for costs in (mig.Costs(contention=0), mig.Costs()):
        results = mig.compare(gpus, drawn, costs, strict=True)
        saving = [mig.replay(gpus, jobs, replace(costs, saves=True), ours) for jobs in drawn]
        results["gpufrac, if jobs save their state"] = mig.mean_of(saving)
        print(f"{notes[0]} With {costs.contention:.0%} contention and a strict queue:")
        show(COLUMNS.lower().split(","), rows(results))
        print("The same, where jobs may pass:")
        show(COLUMNS.lower().split(","), rows(mig.compare(gpus, drawn, costs, strict=False)))


if __name__ == "__main__":
    main(*sys.argv[1:])
