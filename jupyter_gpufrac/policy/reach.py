"""How much more a process could allocate now. CUDA reports that as its free memory."""

from .demands import Demand, Kind, Right
from .plan import owed_ram
from .room import Draft, Room
from .state import Claim, Process, State

PAGE = 2 * 2**20


def free_to_claim(state: State, claim: Claim, now: float) -> int:
    """What a new allocation in this claim could get, within its limit and in whole pages."""
    left = claim.limit - sum(process.used for process in claim.processes)
    free = max(0, min(left, reach(state, claim, Process(pid=0), now)))
    return free - free % PAGE


def reach(state: State, claim: Claim, process: Process, now: float) -> int:
    """The most that would be granted to it. The gate applies the claim's limit by itself."""
    if claim.gang or claim.slot:
        return claim.limit
    gpu = next(gpu for gpu in state.gpus if gpu.uuid == claim.gpu)
    draft = Draft(state.settings, now, state.host_ram - owed_ram(state))
    room = Room(gpu, state.claims_on(gpu), draft)
    to_resume = 0 if process.staying else process.used
    on_card = claim.used_on_card + to_resume

    def obtainable(right: Right) -> int:
        return room.obtainable(Demand(Kind.GROW, right, now, claim.id, process.pid)) - to_resume

    own = max(claim.guarantee, claim.reservation) - on_card
    borrowed = obtainable(Right.BURST if claim.guarantee else Right.LOAN)
    if claim.reserved:
        borrowed += max(0, claim.reservation - claim.used_on_card)
    if not (claim.reservation or room.line):
        own = min(own, obtainable(Right.GUARANTEE))
    # Whoever borrows must be able to be parked, in the host RAM that there is.
    ram = min(process.host_ram - on_card, draft.spare_ram + claim.to_take_back - on_card)
    if claim.borrows and not claim.restartable:
        own = int(min(own, process.host_ram - on_card))
    may_borrow = gpu.may_park and (claim.restartable or not process.pinned)
    return int(max(0, own, min(borrowed, ram) if may_borrow else 0))
