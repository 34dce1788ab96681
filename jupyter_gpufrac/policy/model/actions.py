"""What a plan may tell the broker to do. `transitions` says what each action changes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .mig_layout import GpuSlot, Slot
from .state import Claim, Protection, ReservedGpus


@dataclass(frozen=True)
class Grant:
    """Let a process use up to this much GPU memory without asking again."""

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
    for_claim: str = field(default="", compare=False)  # the claim or job that gets its room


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
    """Bring a parked process back to its GPU."""

    pid: int
    grace_run: bool = False
    interrupted: bool = False  # it goes on with its turn in the line, and begins no new one


@dataclass(frozen=True)
class Reserve:
    """Give a paused claim its whole reservation again."""

    claim: str


@dataclass(frozen=True)
class Unreserve:
    """Pause a claim: its reservation is free once its processes are parked."""

    claim: str


@dataclass(frozen=True)
class Requeue:
    """Stop a restartable job to run it again: it cannot be parked, or is to move to another GPU."""

    claim: str
    move: bool = False
    for_claim: str = field(default="", compare=False)  # the claim or job that gets its room


@dataclass(frozen=True)
class Start:
    """Run a queued job under this new claim."""

    claim: Claim


@dataclass(frozen=True)
class ReserveGpus:
    """Keep these GPUs for one job that waits, or with None stop doing so."""

    reserved_gpus: ReservedGpus | None


@dataclass(frozen=True)
class SetProtection:
    """Remember what borrowers have cost a GPU's owners."""

    gpu: str
    protection: Protection


@dataclass(frozen=True)
class AwaitSlots:
    """Remember the MIG slot on which each of these jobs is going to start."""

    awaited_slots: Mapping[str, GpuSlot]


@dataclass(frozen=True)
class Create:
    """Make a MIG instance, or finish one."""

    gpu: str
    slot: Slot


@dataclass(frozen=True)
class Destroy:
    """Destroy a MIG instance."""

    gpu: str
    slot: Slot


@dataclass(frozen=True)
class GiveUp:
    """End a notebook's claim, whose instance cannot be made after all."""

    claim: str


@dataclass(frozen=True)
class Relocate:
    """Put a claim that has no process on other GPUs."""

    claim: str
    gpus: tuple[str, ...]


@dataclass(frozen=True)
class Lapse:
    """Take a claim's guarantee, or its position in the line for one. It goes on as a borrower."""

    claim: str


@dataclass(frozen=True)
class JoinLine:
    """Put a borrowing server at the end of the line for guarantees."""

    claim: str


@dataclass(frozen=True)
class Guarantee:
    """Give a borrowing server the guarantee that it awaits."""

    claim: str


StandingAction = Relocate | Lapse | JoinLine | Guarantee
QueueAction = ReserveGpus | AwaitSlots
MigAction = Create | Destroy | GiveUp
ProcessAction = Grant | Pin | Refuse | Trim | Park | CallOff | Stop | Resume
ClaimAction = ProcessAction | Reserve | Unreserve | Requeue
Action = ClaimAction | MigAction | QueueAction | Start | SetProtection
