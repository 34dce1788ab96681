"""What a person is told about a process: why it cannot be parked, or why it waits."""

from dataclasses import dataclass

from ..policy.demands import Demand, Kind, Right, demands_of
from ..policy.state import Claim, Phase, Process, Settings
from ..units import format_size
from .records import ProcessRecord
from .watchdog import EXPLANATIONS

# Shorter waits for room and for GPU time are the ordinary run of things.
NOTICEABLE, LONG_FOR_A_TURN = 0.1, 2.0

_MAKING_ROOM = "it waits while room is made for it"
_LENT = "it waits for its MIG instance; a job that had borrowed it is being stopped"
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
        return _MAKING_ROOM
    left = demand.since + settings.max_wait - now
    return (
        f"it is parked because you hold {format_size(sum(p.used for p in claim.processes))}, above "
        f"your guarantee of {format_size(claim.guarantee)}, and others need their room. It goes on "
        f"when there is room, or else gets a turn of {settings.turn:.3g} s "
        f"{f'in {left:.0f} s' if left >= 0.5 else 'next'}; free memory then to stay"
    )


@dataclass(frozen=True)
class Wait:
    cause: str  # docs/json.md lists them
    since: float
    words: str = ""


def wait_of(
    record: ProcessRecord, claim: Claim, process: Process, settings: Settings, now: float
) -> Wait | None:
    link = record.link
    if claim.slot and link and not link.has_view:
        return Wait("room", record.moving_since, _LENT)
    if process.phase is Phase.RESUMING:
        return Wait("resume", record.moving_since)
    demand = waiting_demand(claim, process, settings, now)
    if record.place and (demand or (process.want and now - process.asked_at > NOTICEABLE)):
        words = f"notebooks take turns on this GPU, and it is number {record.place} in line"
        return Wait("line", demand.since if demand else process.asked_at, words)
    if demand:
        cause = {Right.GUARANTEE: "room", Right.LOAN: "loan"}.get(demand.right, "turn")
        return Wait(cause, demand.since, why_it_waits(claim, demand, settings, now))
    if process.want and now - process.asked_at > NOTICEABLE:
        return Wait("room", process.asked_at, _MAKING_ROOM)
    if link and link.wants_turn and now - link.turn_wanted_at > LONG_FOR_A_TURN:
        limit = claim.compute.limit
        cause = f"its compute limit is {limit:.3g}" if limit < 1 else "others have a prior claim"
        return Wait("time", link.turn_wanted_at, f"it waits for GPU time: {cause}")
    return None


def note_on(record: ProcessRecord, wait: Wait | None, card_problem: str, on_mig: bool) -> str:
    if record.phase is Phase.LOST:
        return "the driver lost its GPU state. Save your work, and restart it"
    if record.phase is Phase.PARKED and card_problem:
        return "it is safe in host RAM, but handoff is off on its GPU. Tell your admin"
    if record.escaped:
        return f"it {EXPLANATIONS['escaped']}"
    if record.problem or (wait and wait.words):
        return record.problem or (wait.words if wait else "")
    if record.link and record.link.pinned and not on_mig:
        return f"it cannot be parked: {_PINS.get(record.link.pinned, _PINS[2])}"
    return ""
