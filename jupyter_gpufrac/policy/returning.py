"""How long the owner of a parked process would wait for it, if they needed it now."""

from .demands import Demand, Kind, Right
from .plan import owed_ram
from .room import Draft, Room
from .state import Claim, Phase, Process, State

# If the wait would be longer than this, it is begun as soon as the owner returns to the notebook.
SLOW = 8.0


def expected_wait(state: State, claim: Claim, process: Process, now: float) -> float:
    """The seconds that the parks which it needs would take, and then its own resume."""
    gpu = next(gpu for gpu in state.gpus if gpu.uuid == claim.gpu)
    room = Room(
        gpu, state.claims_on(gpu), Draft(state.settings, now, state.host_ram - owed_ram(state))
    )
    size = process.used // claim.count
    demand = Demand(Kind.RESUME, Right.GUARANTEE, now, claim.id, process.pid)
    victims = room.clearance(demand, max(size, claim.reservation)).victims or []
    return sum(gpu.costs.park.of(victim.size) for victim in victims) + gpu.costs.resume.of(size)


def is_slow_to_return(state: State, claim: Claim, process: Process, now: float) -> bool:
    within_guarantee = claim.gang or claim.used_on_card + process.used <= claim.guarantee
    if process.phase is not Phase.PARKED or not within_guarantee:
        return False
    return expected_wait(state, claim, process, now) > SLOW
