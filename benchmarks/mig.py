"""MIG's methods, and two that were left out: python -m benchmarks.mig [AZURE_CSV]"""

import sys
from dataclasses import replace
from statistics import fmean

from jupyter_gpufrac.cli.replay_mig import COLUMNS, cards, rows, workloads
from jupyter_gpufrac.policy.mig.board import Board, Method, Tenants, Way
from jupyter_gpufrac.policy.model.actions import Action, Requeue, SetPlaces
from jupyter_gpufrac.policy.model.mig_layout import Layout
from jupyter_gpufrac.policy.model.state import State
from jupyter_gpufrac.replay import mig

from .bench import show

SEEDS, LAZY_UNDER = range(20), 0.4


def lazy_first(layout: Layout, tenants: Tenants) -> float:
    """After Ting et al.: the placements that are lost, and a card under the threshold first."""
    taken, slices = sum(t.slot.mask for t in tenants), [t.slot.slices for t in tenants]
    free = layout.whole.slices - sum(slices), layout.whole.width - taken.bit_count()
    lost = []
    for needs, masks in layout.shapes:
        ideal = min(free[0] // needs, free[1] // masks[0].bit_count())
        lost.append(ideal and 1 - min(1, sum(not mask & taken for mask in masks) / ideal))
    busy = (sum(slices[:n]) / layout.whole.slices >= LAZY_UNDER for n in range(len(slices)))
    return fmean(lost) + 10 * sum(busy)


LAZY = Method(cost=lazy_first, worth=0, strict=True)


def with_eager_moves(state: State, now: float) -> list[Action]:
    """Also after Ting et al.: move a job whenever that lowers the cost, whoever waits."""
    if (actions := mig.planner_for(LAZY)(state, now)) or state.places:
        return actions

    def cost(board: Board) -> float:
        return sum(lazy_first(board.layouts[u], there) for u, there in board.tenants.items())

    for claim in (claim for claim in state.claims if claim.movable):
        before = cost(board := Board(state, now, LAZY))
        board.remove(tenant := next(t for t in board.tenants[claim.gpu] if t.id == claim.id))
        if (home := board.home_for(tenant)) and home != (claim.gpu, claim.slot):
            board.take(claim.id, Way(home))
            if cost(board) < before - 1e-9:
                return [SetPlaces({claim.id: home}), Requeue(claim.id, move=True)]
    return []


def main(trace: str | None = None) -> None:
    gpus, ours = cards("4xa100-40gb"), mig.planner_for(Method(strict=True))
    drawn, notes = workloads(trace, gpus, SEEDS)
    for costs in (mig.Costs(contention=0), mig.Costs()):
        results = mig.compare(gpus, drawn, costs, strict=True)
        for name, how, plan in (
            ("gpufrac, if jobs save their state", replace(costs, saves=True), ours),
            ("left out: lazy cards first", costs, mig.planner_for(LAZY)),
            ("left out: and eager moves", costs, with_eager_moves),
        ):
            results[name] = mig.mean_of([mig.replay(gpus, jobs, how, plan) for jobs in drawn])
        print(f"{notes[0]}, contention {costs.contention:.0%}, a strict queue:")
        show(COLUMNS.lower().split(","), rows(results))
        print("The same, where jobs may pass:")
        show(COLUMNS.lower().split(","), rows(mig.compare(gpus, drawn, costs, strict=False)))


if __name__ == "__main__":
    main(*sys.argv[1:])
