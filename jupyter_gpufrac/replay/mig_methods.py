"""Simpler ways to place jobs on MIG, and a strict queue, to compare the broker's own plan with."""

from collections.abc import Callable
from dataclasses import replace

from ..policy.mig.admission import TightBoard
from ..policy.mig.board import Board, Choices, Way
from ..policy.mig.plan import in_starting_order, plan_instances
from ..policy.model.actions import Action
from ..policy.model.mig_layout import GpuSlot
from ..policy.model.state import State

Planner = Callable[[State, float], list[Action]]


class NeverMoves(Board):
    """Places jobs as the broker does, but never moves one to make room."""

    def by_moving(self, choices: Choices) -> Way | None:
        return None


class LeastFragmentation(NeverMoves, TightBoard):
    """Ignores how much jobs slow each other."""


class FirstFit(NeverMoves):
    """Takes the first of the smallest slots that are free."""

    def free_slot(self, choices: Choices, job: bool = True) -> GpuSlot | None:
        free = (where for where in choices if not self.in_the_way(where))
        return min(free, key=choices.__getitem__, default=None)


METHODS: dict[str, type[Board]] = {
    "static": FirstFit,
    "first_fit": FirstFit,
    "least_fragmentation": LeastFragmentation,
    "load_balancing": NeverMoves,
    "gpufrac": Board,
}


def _as_a_strict_queue(state: State, now: float) -> State:
    """Hide all but the first job that has no slot yet, so that none can pass it."""
    jobs = in_starting_order(state, now)
    with_slots = [job for job in jobs if job.id in state.awaited_slots]
    without = [job for job in jobs if job.id not in state.awaited_slots]
    return replace(state, queue=(*with_slots, *without[:1]))


def planner_for(board: type[Board], strict: bool) -> Planner:
    """Return a plan that places jobs with this board."""

    def plan(state: State, now: float) -> list[Action]:
        shown = _as_a_strict_queue(state, now) if strict else state
        return plan_instances(shown, board(shown, now), now)[0]

    return plan
