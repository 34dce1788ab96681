"""What would happen if someone asked now: how much they would get, and how long they would wait."""

from collections.abc import Container, Iterator

from ..admission.guarantees import owed_ram
from ..model.state import Claim, Phase, Process, State
from .budget import Budget, Draft
from .requests import Kind, Request, Right

PAGE = 2 * 2**20


def free_to_claim(state: State, claim: Claim, now: float) -> int:
    """Return what a new allocation in this claim could get, within its limit, in whole pages."""
    left = claim.limit - sum(process.used for process in claim.processes)
    free = max(0, min(left, reach(state, claim, Process(pid=0), now)))
    return free - free % PAGE


def reach(state: State, claim: Claim, process: Process, now: float) -> int:
    """Return the most that a process would be granted. The gate applies the limit by itself."""
    if claim.gang and claim.borrows and not claim.restartable:
        parkable = process.host_ram - sum(p.used for p in claim.processes)
        return int(max(0, min(claim.limit, parkable)))
    if claim.gang or claim.slot:
        return claim.limit
    gpu = next(gpu for gpu in state.gpus if gpu.uuid == claim.gpu)
    draft = Draft(state.settings, now, state.host_ram - owed_ram(state))
    budget = Budget(gpu, state.claims_on(gpu), draft)
    to_resume = 0 if process.staying else process.used
    on_gpu = claim.used_on_gpu + to_resume

    def obtainable(right: Right) -> int:
        return budget.obtainable(Request(Kind.GROW, right, now, claim.id, process.pid)) - to_resume

    own = max(claim.guarantee, claim.reservation) - on_gpu
    borrowed = obtainable(Right.BURST if claim.guarantee or claim.server else Right.LOAN)
    if claim.reserved:
        borrowed += max(0, claim.reservation - claim.used_on_gpu)
    if not (claim.reservation or budget.line):
        own = min(own, obtainable(Right.GUARANTEE))
    # Whoever borrows must be able to be parked, in the host RAM that there is.
    ram = min(process.host_ram - on_gpu, draft.spare_ram + claim.to_take_back - on_gpu)
    if claim.borrows and not claim.restartable:
        own = int(min(own, process.host_ram - on_gpu))
    may_borrow = gpu.may_park and (claim.restartable or not process.pinned)
    return int(max(0, own, min(borrowed, ram) if may_borrow else 0))


# If the wait would be longer than this, it is begun as soon as the owner returns to the notebook.
SLOW = 8.0


def expected_wait(state: State, claim: Claim, process: Process, now: float) -> float:
    """Return the seconds that a parked process would take to come back, with others' parks."""
    gpu = next(gpu for gpu in state.gpus if gpu.uuid == claim.gpu)
    budget = Budget(
        gpu, state.claims_on(gpu), Draft(state.settings, now, state.host_ram - owed_ram(state))
    )
    size = process.used // claim.count
    request = Request(Kind.RESUME, Right.GUARANTEE, now, claim.id, process.pid)
    victims = budget.clearance(request, max(size, claim.reservation)).victims or []
    return sum(gpu.costs.park.of(victim.size) for victim in victims) + gpu.costs.resume.of(size)


def is_slow_to_return(state: State, claim: Claim, process: Process, now: float) -> bool:
    """Say whether a parked process should start to come back as soon as its owner does."""
    within_guarantee = claim.gang or claim.used_on_gpu + process.used <= claim.guarantee
    if process.phase is not Phase.PARKED or process.activity.rests or not within_guarantee:
        return False
    return expected_wait(state, claim, process, now) > SLOW


def parting_grants(state: State, linked: Container[int]) -> Iterator[tuple[int, int]]:
    """Yield pids, and how much more each may allocate when no broker will be there to ask."""
    for gpu in state.gpus:
        claims = state.claims_on(gpu)
        waiting = sum(p.used for c in claims for p in c.processes if p.phase is Phase.PARKED)
        free = gpu.usable - gpu.foreign - sum(claim.held for claim in claims) - waiting
        for claim in claims:
            pids = [p.pid for p in claim.processes if p.phase is Phase.RUNNING and p.pid in linked]
            if claim.gang:  # whole GPUs are its own already
                leads = claim.reserved and claim.gpu == claim.gang[0]
                more = claim.limit - claim.charge if leads else 0
            else:
                more = max(0, min(free, claim.guarantee - claim.charge)) if pids else 0
                free -= more
            yield from ((pid, more // len(pids)) for pid in pids)
