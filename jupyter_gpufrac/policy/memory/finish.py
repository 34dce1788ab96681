"""The end of a plan, when every request has been given what it needs."""

from ..model.actions import CallOff, ClaimAction, Reserve
from ..model.state import Claim, Phase, Process
from ..model.transitions import preview
from . import grace
from .budget import Budget


def _can_be_called_off(process: Process) -> bool:
    return process.phase is Phase.PARKING and process.queued and not process.park_asked


def _ways_to_stay(claim: Claim) -> list[list[ClaimAction]]:
    """A claim with a reservation stays whole or not at all. Otherwise, the busiest stay first."""
    queued = [p for p in claim.processes if _can_be_called_off(p)]
    if not claim.reservation:
        queued.sort(key=lambda process: process.activity.last_at, reverse=True)
        return [[CallOff(process.pid)] for process in queued]
    if any(p.phase is not Phase.RUNNING and p not in queued for p in claim.processes):
        return []
    reserve = [Reserve(claim.id)] if claim.paused else []
    return [[*reserve, *(CallOff(process.pid) for process in queued)]]


def call_off_needless_parks(budget: Budget) -> None:
    """Call off the queued parks whose memory nobody wants any more."""
    leaving = budget.led_from_here(lambda claim: any(map(_can_be_called_off, claim.processes)))
    for claim in sorted(leaving, key=lambda claim: claim.activity.last_at, reverse=True):
        for actions in _ways_to_stay(claim):
            before = after = budget.claims[claim.id]
            for action in actions:
                after = preview(after, action)
            kept = after.held_after_parks - before.held_after_parks
            grown = after.held - before.held
            if all(
                kept <= each.unwanted and (not grown or grown <= each.free)
                for each in budget.budgets_of(claim)
            ):
                for action in actions:
                    budget.act(claim.id, action)


def close_grace_run(budget: Budget) -> None:
    """End a GPU's grace run, if it is over.

    It has cost the owners until their own moves have ended too. In a line, moves never end.
    """
    claims = budget.claims.values()
    if not budget.protection.grace_for:
        return
    processes = {p.pid: p for claim in claims for p in claim.processes}
    moving = any(p.phase in (Phase.PARKING, Phase.RESUMING) for p in processes.values())
    trimming = not budget.draft.trimmed.isdisjoint(processes)
    settled = budget.line or not (moving or trimming)
    if settled and grace.is_over(budget.protection, claims, budget.grace_runs, budget.now):
        budget.protect(grace.ended(budget.protection, budget.now))
