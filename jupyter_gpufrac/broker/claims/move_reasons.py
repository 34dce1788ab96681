"""Says why a plan has ordered a move, and for whom. The words never name another user."""

import time

from ...common.units import format_size
from ...policy.model.actions import Park, Requeue, Resume
from ..node import Node
from ..store.records import ProcessRecord, Reason

_ASKED = Reason("Its owner or an administrator asked for that.", "asked")


def _whom(node: Node, mover: str, other: str) -> tuple[str, str | None]:
    """Describe the claim or queued job that gets the room, and return its user too."""
    claim = node.store.claims.get(other)
    record = claim or node.store.jobs.get(other)
    if record is None:
        return "someone else", None
    if other == mover:
        return "another of its own processes", record.user
    is_job = claim is None or claim.kind == "job"
    if record.user == node.store.claims[mover].user:
        return f"the same user's {'job ' + other if is_job else 'server'}", record.user
    return "another user's job" if is_job else "another user's server", record.user


def of_park(node: Node, process: ProcessRecord, order: Park) -> Reason:
    """Say why a process is to be parked."""
    if not order.for_claim:
        return _ASKED
    claim = node.state_of(node.store.claims[process.claim])
    whom, user = _whom(node, claim.id, order.for_claim)
    if order.if_idle or claim.may_lend_all(time.monotonic()):
        return Reason(f"It was idle, and {whom} needed the memory.", "idle", user)
    if not claim.guarantee:
        return Reason(f"It was borrowing memory, and {whom} needed that.", "borrows", user)
    used = sum(each.used for each in claim.processes) // claim.count
    if used > claim.guarantee:
        sizes = f"{format_size(used)}, above its guarantee of {format_size(claim.guarantee)}"
        return Reason(f"It was using {sizes}, and {whom} needed the memory.", "above", user)
    return Reason(f"It was the turn of {whom} on this GPU.", "turns", user)


def of_resume(node: Node, process: ProcessRecord, order: Resume) -> Reason:
    """Say why a process is to be resumed."""
    claim = node.store.claims[process.claim]
    if node.passive or node.options.rescue:
        return Reason("gpufrac was being turned off on this node.", "off")
    if process.resume_asked:
        return _ASKED
    if order.grace_run:
        return Reason("It had waited so long that it got a short turn.", "turn")
    if claim.kind == "job" and claim.idle_after is None:
        return Reason("There was room for it again.", "room")
    if process.woken_at is None:
        return Reason("A cell began, and there was room.", "cell")
    return Reason("It needed the GPU again.", "needed")


def of_requeue(node: Node, order: Requeue) -> Reason:
    """Say why a restartable job is to be stopped."""
    if order.move:
        return Reason("It was stopped so that it could start again elsewhere.", "elsewhere")
    whom, user = _whom(node, order.claim, order.for_claim)
    return Reason(f"It could not be paused, and {whom} needed the memory.", "stopped", user)
