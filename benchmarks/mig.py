"""MIG's methods, and two that were left out: python -m benchmarks.mig [AZURE_CSV]"""

import sys
from dataclasses import replace
from statistics import fmean

from jupyter_gpufrac.cli.replay_mig import COLUMNS, mig_gpus, rows, workloads
from jupyter_gpufrac.policy.mig.board import Board, Tenants, Way
from jupyter_gpufrac.policy.model.actions import Action, AwaitSlots, Requeue
from jupyter_gpufrac.policy.model.mig_layout import Layout
from jupyter_gpufrac.policy.model.state import State
from jupyter_gpufrac.replay import mig
from jupyter_gpufrac.replay.mig_methods import NeverMoves, planner_for

from .bench import show

SEEDS, LAZY_UNDER = range(20), 0.4


def lazy_first(layout: Layout, tenants: Tenants) -> float:
    """After Ting et al.: the placements that are lost, and a GPU under the threshold first."""
    taken, slices = sum(t.slot.mask for t in tenants), [t.slot.slices for t in tenants]
    free = layout.whole.slices - sum(slices), layout.whole.width - taken.bit_count()
    lost = []
    for needs, masks in layout.shapes:
        ideal = min(free[0] // needs, free[1] // masks[0].bit_count())
        lost.append(ideal and 1 - min(1, sum(not mask & taken for mask in masks) / ideal))
    busy = (sum(slices[:n]) / layout.whole.slices >= LAZY_UNDER for n in range(len(slices)))
    return fmean(lost) + 10 * sum(busy)


class LazyFirst(NeverMoves):
    def cost(self, layout: Layout, tenants: Tenants) -> float:
        return lazy_first(layout, tenants)


LAZY = planner_for(LazyFirst, strict=True)


def with_eager_moves(state: State, now: float) -> list[Action]:
    """Also after Ting et al.: move a job whenever that lowers the cost, whoever waits."""
    if (actions := LAZY(state, now)) or state.awaited_slots:
        return actions

    def cost(board: Board) -> float:
        return sum(lazy_first(board.layouts[u], there) for u, there in board.tenants.items())

    for claim in (claim for claim in state.claims if claim.movable):
        before = cost(board := LazyFirst(state, now))
        board.remove(tenant := next(t for t in board.tenants[claim.gpu] if t.id == claim.id))
        if (home := board.home_for(tenant)) and home != (claim.gpu, claim.slot):
            board.take(claim.id, Way(home))
            if cost(board) < before - 1e-9:
                return [AwaitSlots({claim.id: home}), Requeue(claim.id, move=True)]
    return []


def main(trace: str | None = None) -> None:
    gpus, ours = mig_gpus("4xa100-40gb"), planner_for(Board, strict=True)
    drawn, notes = workloads(trace, gpus, SEEDS)
    for costs in (mig.Costs(contention=0), mig.Costs()):
        results = mig.compare(gpus, drawn, costs, strict=True)
        for name, how, plan in (
            ("gpufrac, if jobs save their state", replace(costs, saves=True), ours),
            ("left out: lazy GPUs first", costs, LAZY),
            ("left out: and eager moves", costs, with_eager_moves),
        ):
            results[name] = mig.mean_of([mig.replay(gpus, jobs, how, plan) for jobs in drawn])
        print(f"{notes[0]}, contention {costs.contention:.0%}, a strict queue:")
        show(COLUMNS.lower().split(","), rows(results))
        print("The same, where jobs may pass:")
        show(COLUMNS.lower().split(","), rows(mig.compare(gpus, drawn, costs, strict=False)))


if __name__ == "__main__":
    main(*sys.argv[1:])
