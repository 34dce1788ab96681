"""What a plan does that needs no room: parks that were asked for, pins, and trims."""

import math

from ..units import format_size
from .actions import (
    Park,
    Pin,
    Refuse,
    Unreserve,
)
from .admission import unpromised
from .room import Room
from .state import Claim, Phase
from .victims import parkable

_TAKES_TURNS = (
    "managed or shared GPU memory cannot be parked, and notebooks on this GPU take turns by being "
    "parked. Do without it, or ask your admin for a share on another GPU."
)


def _is_untidy(claim: Claim) -> bool:
    return any(p.park_asked or p.pinning or p.grant > p.used for p in claim.processes)


def tidy(room: Room) -> None:
    for claim in room.led_from_here(_is_untidy):
        _tidy(room, claim)


def _tidy(room: Room, claim: Claim) -> None:
    asked = [p for p in claim.processes if p.park_asked and room.gpu.may_park]
    if asked and claim.reservation:
        room.act(claim.id, Unreserve(claim.id))
    for process in claim.processes if asked and claim.reservation else asked:
        if parkable(process, room.now):
            room.act(claim.id, Park(process.pid))
    for pid in [p.pid for p in claim.processes if p.pinning and p.phase is Phase.RUNNING]:
        _decide_pin(room, room.claims[claim.id], pid)
    slack = [p for p in room.claims[claim.id].processes if p.grant > p.used]
    if slack and (claim.charge > claim.limit or claim.paused or room.free < 0):
        room.trim_stale(claim, slack, -math.inf)


def only_guaranteed_room(claim: Claim) -> str:
    cause = "managed or shared GPU memory cannot be parked, so it must fit in a guarantee"
    if claim.borrows:
        return f"{cause}, and this job only borrows. Submit it with --restartable or --guaranteed."
    return f"{cause}, and yours is {format_size(claim.guarantee)}. Use less, or a larger share."


def _decide_pin(room: Room, claim: Claim, pid: int) -> None:
    process = claim.process(pid)
    if process.phase is not Phase.RUNNING or (claim.restartable and claim.paused):
        return
    pinned = [p for p in claim.processes if p.pinned or p is process]
    fits = claim.guarantee and (claim.gang or sum(p.charge for p in pinned) <= claim.guarantee)
    others = [other for other in room.claims.values() if other is not claim]
    shared = room.line and claim.guarantee > unpromised(room.gpu, others, fixed=True)
    if fits and not claim.fixed and (shared or len(room.gpu.booked_for) > 1):
        room.act(claim.id, Refuse(pid, _TAKES_TURNS))
    elif fits or claim.restartable:
        room.act(claim.id, Pin(pid))
    elif not room.trim_stale(claim, pinned, process.asked_at):
        room.act(claim.id, Refuse(pid, only_guaranteed_room(claim)))
