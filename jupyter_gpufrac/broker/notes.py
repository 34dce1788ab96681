"""What a person is told about a process: why it cannot be parked, or why it waits."""

from ..policy.demands import Demand, Kind, Right, demands_of
from ..policy.state import Claim, Phase, Process, Settings
from ..units import format_size
from .records import ProcessRecord
from .watchdog import EXPLANATIONS

# By the gate's `enum pin`.
_PINS = {
    1: "it has used managed memory",
    2: "it has shared GPU memory or events with another process, as through an exported handle",
    3: "it has shared GPU memory with a graphics interface",
}


def waiting_demand(claim: Claim, process: Process, settings: Settings, now: float) -> Demand | None:
    """The demand for which a parked process waits, if someone waits for it."""
    if process.phase is not Phase.PARKED:
        return None
    demands = (d for d in demands_of(claim, settings, now) if d.pid in (None, process.pid))
    return next((d for d in demands if d.kind is not Kind.GROW and d.right is not Right.HINT), None)


def why_it_waits(claim: Claim, demand: Demand, settings: Settings, now: float) -> str:
    if demand.right is Right.LOAN:
        return "it borrows, and its room is needed by others. It goes on when there is room again"
    if demand.right is Right.GUARANTEE:
        return "it waits while room is made for it"
    left = demand.since + settings.max_wait - now
    return (
        f"it is parked because you hold {format_size(sum(p.used for p in claim.processes))}, above "
        f"your guarantee of {format_size(claim.guarantee)}, and others need their room. It goes on "
        f"when there is room, or else gets a turn of {settings.turn:.3g} s "
        f"{f'in {left:.0f} s' if left >= 0.5 else 'next'}; free memory then to stay"
    )


def note_on(
    record: ProcessRecord, claim: Claim, process: Process, settings: Settings, now: float
) -> str:
    if record.escaped:
        return f"it {EXPLANATIONS['escaped']}"
    if record.link and record.link.pinned:
        return f"it cannot be parked: {_PINS.get(record.link.pinned, _PINS[2])}"
    demand = None if record.problem else waiting_demand(claim, process, settings, now)
    return why_it_waits(claim, demand, settings, now) if demand else record.problem
