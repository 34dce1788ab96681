"""Relocates claims, and gives and takes guarantees, as `policy/admission/standing.py` says."""

import math
import time
from collections.abc import Iterable

from ...common.units import format_size
from ...policy.admission import standing
from ...policy.admission.first_call import place_at_first_call
from ...policy.admission.rearrange import find_home, open_gpus
from ...policy.model.actions import Guarantee, JoinLine, Lapse, Relocate, StandingAction
from ...policy.model.state import State, changed
from ...policy.model.transitions import on_standing
from ..gate.views import show_views
from ..node import Node
from ..store.records import ClaimRecord, Reason
from ..system import clock
from ..system.log import log

# A process that has worked within so many seconds is told of a new guarantee on standard error.
AT_WORK_FOR = 10.0


def _relocate(node: Node, claim: ClaimRecord, action: Relocate, reason: Reason) -> None:
    if any(watch.record.drained for watch in node.gpus.of(claim)):
        reason = Reason("Its GPU was drained.")
    node.store.relocate(claim, **on_standing(node.state_of(claim), action, time.monotonic()))
    indices = ", ".join(str(watch.device.index) for watch in node.gpus.of(claim))
    log.info("Share %s of %r is now on GPU %s", claim.id, claim.user, indices)
    node.history.events.note("moved", claim.gpu, claim.user, claim.id, reason)


def _change_standing(
    node: Node, claim: ClaimRecord, action: Lapse | JoinLine | Guarantee, reason: Reason
) -> None:
    now, had = time.monotonic(), claim.guarantee
    changes = on_standing(node.state_of(claim), action, now)
    if "in_line_since" in changes:  # this one is stored
        in_line = changes["in_line_since"] < math.inf
        changes["in_line_since"] = clock.from_monotonic(now) if in_line else None
    node.store.update(claim, **changes)
    if claim.guarantee == had:
        return
    show_views(node.gpus, claim)
    size = (had or claim.guarantee) * len(claim.gpus)
    kind = "lapsed" if had else "guaranteed"
    reason = reason if had else Reason("It was in line, and a guarantee became free.")
    node.history.events.note(kind, claim.gpu, claim.user, claim.id, reason, size)
    news = "has given up its guarantee" if had else "now has a guarantee"
    log.info("Share %s of %r %s of %s", claim.id, claim.user, news, format_size(size))
    at_work = (p for p in claim.processes if now - p.worked_at < AT_WORK_FOR or p.woken_at)
    for link in () if had else filter(None, (process.link for process in at_work)):
        link.order(f"say your guarantee of {format_size(size)} is now yours. You no longer borrow.")


def carry_out(node: Node, actions: Iterable[StandingAction], reason: Reason) -> None:
    """Make these changes, in order. `reason` says why others have to make way."""
    for action in actions:
        claim = node.store.claims[action.claim]
        if isinstance(action, Relocate):
            _relocate(node, claim, action, reason)
        else:
            _change_standing(node, claim, action, reason)


def _note_who_draws_on_bookings(node: Node) -> None:
    for uuid, watch in node.gpus.items():
        for claim in node.store.claims_on(uuid) if watch.booked_parts else ():
            is_owner = any(part.is_for(claim.user, claim.groups) for part in watch.booked_parts)
            if is_owner and claim.guarantee and not claim.booked:
                node.store.update(claim, booked=True)


def _carry_out_review(node: Node, actions: list[StandingAction]) -> None:
    """Those who make way come just before the one who gets a guarantee by it."""
    for number, action in enumerate(actions):
        gainer = next((each for each in actions[number:] if isinstance(each, Guarantee)), None)
        reason = Reason("A job with a guarantee needed the room.")
        if node.store.claims[action.claim].booked and isinstance(action, Lapse):
            reason = Reason("Its booking ended.")
        elif gainer:
            user = node.store.claims[gainer.claim].user
            reason = Reason("It made way for a server that was in line.", for_user=user)
        carry_out(node, [action], reason)


def review(node: Node) -> State:
    """Make the changes that are due, and return the node as it then is."""
    _note_who_draws_on_bookings(node)
    state = node.snapshot()
    if node.passive or node.options.rescue:
        return state
    if actions := standing.review(state, time.monotonic()):
        _carry_out_review(node, actions)
        state = node.snapshot()
    positions = {claim.id: n for n, claim in enumerate(standing.line_for_guarantees(state), 1)}
    for claim in node.store.claims.values():
        if claim.position != positions.get(claim.id):
            node.store.update(claim, position=positions.get(claim.id))
    return state


def at_first_call(node: Node, claim: ClaimRecord) -> None:
    """Choose the GPU of a claim whose only process has just begun to use CUDA."""
    if node.passive or node.options.rescue or not node.state_of(claim).floats:
        return
    node.store.update(claim, worked_at=time.monotonic())
    if len(node.gpus) > 1 and (node.options.spreads or not claim.guarantee):
        state = review(node)
        known = next(each for each in state.claims if each.id == claim.id)
        reason = Reason("A GPU was chosen at a server's first CUDA call.", for_user=claim.user)
        carry_out(node, place_at_first_call(state, known, time.monotonic()), reason)


def follow_its_process(node: Node, claim: ClaimRecord, uuids: list[str]) -> bool:
    """Put a claim on the GPUs that its process turns out to be on, and say whether it could be.

    That is needed if a broker died before it had stored a relocation.
    """
    state, known = node.snapshot(), node.state_of(claim)
    family = open_gpus(
        changed(state, gpus=tuple(changed(g, drained=False) for g in state.gpus)), known
    )
    there = [gpu for gpu in family if gpu.uuid in uuids]
    if not (known.floats and len(there) == len(uuids) == known.count):
        return False
    by_borrowing: list[StandingAction] = [Lapse(claim.id), JoinLine(claim.id)]
    by_borrowing.append(Relocate(claim.id, tuple(uuids)))
    actions = find_home(state, known, there, time.monotonic()) or by_borrowing
    carry_out(node, actions, Reason("A process was found there after the broker had restarted."))
    return True
