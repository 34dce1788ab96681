"""What a plan may tell the broker to do, and what each action does to a claim at once."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .mig_layout import Place, Slot
from .state import Claim, Hold, Phase, Protection, changed


@dataclass(frozen=True)
class Grant:
    pid: int
    size: int
    served_at: float | None = None  # where there is a line


@dataclass(frozen=True)
class Pin:
    """Let the process do what makes it impossible to park."""

    pid: int


@dataclass(frozen=True)
class Refuse:
    """Fail the call that waits. `reason` is shown, unless the error says it all."""

    pid: int
    reason: str = ""
    obstructed: bool = False  # it is within a guarantee, so the user is told what is in the way


@dataclass(frozen=True)
class Trim:
    """Ask the gate to give back the part of its grant that it does not use."""

    pid: int


@dataclass(frozen=True)
class Park:
    """Move a process off its GPU. If its resume is still queued, that is called off instead."""

    pid: int
    if_idle: bool = False  # call it off if the process turns out to have worked since
    if_quiet: bool = False  # likewise, for an owner that makes way in a line
    rest: bool = False  # it has only just come: keep it off for `min_stay`
    urgent: bool = field(default=False, compare=False)  # an owner waits for its room


@dataclass(frozen=True)
class CallOff:
    """Drop a park that is still queued, because nobody needs its room any more."""

    pid: int


@dataclass(frozen=True)
class Stop:
    """End a process that is `expendable`."""

    pid: int


@dataclass(frozen=True)
class Resume:
    pid: int
    turn: bool = False
    interrupted: bool = False  # it goes on with its turn in the line, and begins no new one


@dataclass(frozen=True)
class Reserve:
    claim: str


@dataclass(frozen=True)
class Unreserve:
    claim: str


@dataclass(frozen=True)
class Requeue:
    """Stop a restartable job to run it again: it cannot be parked, or is to move to another GPU."""

    claim: str
    move: bool = False


@dataclass(frozen=True)
class Start:
    """Run a queued job under this new claim."""

    claim: Claim


@dataclass(frozen=True)
class SetHold:
    hold: Hold | None


@dataclass(frozen=True)
class SetProtection:
    gpu: str
    protection: Protection


@dataclass(frozen=True)
class SetPlaces:
    places: Mapping[str, Place]


@dataclass(frozen=True)
class Create:
    """Make a MIG instance, or finish one."""

    gpu: str
    slot: Slot


@dataclass(frozen=True)
class Destroy:
    gpu: str
    slot: Slot


@dataclass(frozen=True)
class GiveUp:
    """End a notebook's claim, whose instance cannot be made after all."""

    claim: str


MigAction = SetPlaces | Create | Destroy | GiveUp
ProcessAction = Grant | Pin | Refuse | Trim | Park | CallOff | Stop | Resume
ClaimAction = ProcessAction | Reserve | Unreserve | Requeue
Action = ClaimAction | MigAction | Start | SetHold | SetProtection


def apply(claim: Claim, action: ClaimAction) -> Claim:
    if isinstance(action, Reserve | Unreserve):
        return changed(claim, reserved=isinstance(action, Reserve))
    if isinstance(action, Requeue):
        return changed(claim, stopping=True)
    changes: dict[str, Any] = {}
    process = claim.process(action.pid)
    match action:
        case Grant(size=size, served_at=served_at):
            changes = {"grant": size, "used": process.want, "want": 0}
            changes |= {} if served_at is None else {"served_at": served_at}
        case Pin():
            changes = {"pinned": True, "pinning": False}
        case Refuse():
            changes = {"want": 0, "pinning": False}
        case Park():
            changes = {"phase": Phase.PARKING, "queued": False}
        case CallOff():
            changes = {"phase": Phase.RUNNING, "queued": False}
        case Stop():
            changes = {"stopping": True}
        case Resume():
            changes = {"phase": Phase.RESUMING}
    after = changed(process, **changes)
    return changed(claim, processes=tuple(after if p is process else p for p in claim.processes))
