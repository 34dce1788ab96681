"""Lets a graph capture finish in a process that is about to be parked.

A park would spoil an open capture, so it waits for the capture to end. PyTorch allocates inside
nearly every capture, so that allocation must be answered first, or each would wait for the other.
"""

from .actions import Grant, Refuse, apply
from .demands import Demand, Kind, Right
from .room import Room
from .serving import may_grow
from .state import Claim, Process


def _allocates_in_a_capture(process: Process) -> bool:
    return process.capturing and process.want > process.grant


def let_captures_finish(room: Room) -> None:
    for claim in room.led_from_here(lambda c: any(map(_allocates_in_a_capture, c.processes))):
        for process in filter(_allocates_in_a_capture, claim.processes):
            _answer(room, room.claims[claim.id], process)


def _answer(room: Room, claim: Claim, process: Process) -> None:
    if not may_grow(room, claim, process):
        return
    grant = Grant(process.pid, process.want)
    need = apply(claim, grant).held - claim.held
    if need <= max(0, room.free):
        room.act(claim.id, grant)
    elif claim.held + need <= claim.guarantee:
        # What this process holds counts as free soon, but it will not be until the capture ends.
        demand = Demand(Kind.GROW, Right.GUARANTEE, process.asked_at, claim.id, process.pid)
        room.clear(room.clearance(demand, need + process.held), need)
    else:
        trimming = [
            room.trim_stale(other, other.processes, process.asked_at)
            for other in list(room.claims.values())
        ]
        if not any(trimming):
            room.act(claim.id, Refuse(process.pid))
