"""What the broker keeps about claims, processes and jobs.

The ledger stores the fields that the constructors take: a new one needs a default, and
any other change to them is a new format. Fields
marked `live` start afresh in each broker. Live times are monotonic. Stored ones are times of day,
and those that decide when something is stopped are read from `clock`.
"""

import math
import time
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import lru_cache
from typing import Any, TypeVar

from ...policy.admission.bookings import Booking
from ...policy.admission.resize import Sizes
from ...policy.model.mig_layout import Slot
from ...policy.model.share import Compute, Share, parse_share
from ...policy.model.state import NEVER, Activity, Claim, Phase, Process
from ..gate.link import Link
from ..system import clock, procfs

T = TypeVar("T")
ON_THE_GPU = (Phase.RUNNING, Phase.PARKING)


def live(default: T) -> T:
    return field(default=default, init=False)


_CLOCK_OFFSET = time.time() - time.monotonic()


def time_of_day_at(monotonic: float) -> float:
    """The same answer each time, so that a view that holds it does not seem to change."""
    return monotonic + _CLOCK_OFFSET


def from_stored(kind: type[T], value: T | dict[str, Any]) -> T:
    """Keys that a later release has added are left out, so that an upgrade can be rolled back."""
    if not isinstance(value, dict):
        return value
    known = vars(kind)["__dataclass_fields__"]
    return kind(**{key: each for key, each in value.items() if key in known and known[key].init})


def monotonic_at(time_of_day: float) -> float:
    return time.monotonic() - max(0.0, time.time() - time_of_day)


@dataclass(eq=False)
class ProcessRecord:
    id: str  # a procfs identity
    claim: str
    phase: Phase = Phase.RUNNING
    counted: int = 0  # by its gate; without one, by NVML
    excess: int = 0  # what NVML sees on top of that
    helper: str | None = None  # which helper has a checkpoint call in flight for it
    escaped: bool = False  # its claim is gated, but it is not
    footprints: dict[str, int] = field(default_factory=dict)  # when parked off several GPUs
    unbound: bool = False  # its gate was opened by `gpufrac disable`, so it may be past its limit
    # The dead process from which it was forked, and whose memory it keeps. See `leftovers`.
    left_by: str = field(default="", metadata={"stored only if set": True})

    handle: procfs.Handle | None = live(None)  # while the broker tracks it
    link: Link | None = live(None)
    queued_move: object = live(None)  # the order for a move that can still be called off
    closing_since: float = live(NEVER)  # the first try of its park
    holdup: str = live("")  # why that park is taking long
    kill_at: float = live(NEVER)  # it is being ended
    checked_at: float = live(NEVER)  # when it lost its link, or the driver was last asked about it
    worked_at: float = live(NEVER)
    woken_at: float | None = live(None)
    resume_asked: bool = live(False)
    park_asked: bool = live(False)
    parked_at: float = live(NEVER)
    moving_since: float = live(NEVER)
    moved_at: float = live(NEVER)
    stuck_until: float = live(NEVER)
    turn_until: float = live(NEVER)
    rest_until: float = live(NEVER)
    served_at: float = live(NEVER)
    place: int | None = live(None)  # in its GPU's line
    failed_parks: int = live(0)  # in a row
    host_ram: float = live(math.inf)
    explained: bool = live(False)  # it has been told why it waits
    problem: str = live("")  # why its last move failed
    pid: int = field(init=False)
    lineage: tuple[int, ...] = field(init=False)

    def __post_init__(self) -> None:
        self.phase = Phase(self.phase)
        self.pid = procfs.pid_of(self.id)
        self.lineage = procfs.lineage(self.pid)
        self.worked_at = self.moving_since = self.checked_at = time.monotonic()

    @property
    def alive(self) -> bool:
        return self.handle is not None and self.handle.alive()

    @property
    def used(self) -> int:
        return 0 if self.phase is Phase.LOST else self.counted + self.excess


@dataclass(eq=False)
class ClaimRecord:
    id: str
    kind: str  # "notebook" or "job"
    user: str
    uid: int | None  # for a hub's claim, of whoever first shows the secret
    secret: str
    gpu: str
    guarantee: int
    limit: int
    created: float
    key: str = ""  # its maker's name for it; a new claim with the same key takes its place
    idle_after: float | None = None
    gated: bool = True
    reservation: int = 0
    reserved: bool = False
    owner: str | None = None  # the process whose death ends it
    expires: float | None = None  # unless its server has started by then
    ended: bool = False  # it stays, with no guarantee, until its last process is gone
    compute: Compute = Compute()
    ceiling: Sizes | None = None  # how far it may be resized, if not just to what it is
    restartable: bool = False
    stop_by: float | None = None  # its job is to be queued again; what is left then is killed
    kept_until: float | None = None
    self_made: bool = False  # by its user, out of their quota
    max_keep: float | None = None  # if not the broker's
    login: bool = False  # it is for its account's logins, and ends with its last process
    groups: list[str] = field(default_factory=list)  # its user's
    group: str = ""  # whose booking it falls under
    deferred: bool = False  # another group's booking comes first, and it only borrows
    gang: list[str] = field(default_factory=list)  # all its GPUs, if several; see policy's `Claim`
    model: str = ""
    movable: bool = False
    time_limit: float | None = None
    ran: float = 0  # a job's seconds before it last paused
    running_since: float | None = None
    in_line_since: float | None = None
    slot: Slot | None = None  # on a card in MIG mode
    device: str = ""  # the UUID of its instance there, once that has been made
    placed: str = ""  # what Slurm or Kubernetes calls it; it then ends only on their word

    lent: bool = live(False)  # a job is on its slot
    clear_by: float = live(NEVER)  # its processes wait for its instance, until then at the latest
    moved_at: float = live(NEVER)
    known: tuple[object, Claim] | None = live(None)  # see `snapshot.claim_state`
    view: tuple[object, str] | None = live(None)  # see `views.claim_json`
    since: float = field(init=False)
    known_processes: dict[int, tuple[object, Process]] = field(init=False, default_factory=dict)
    # Kernels' pids as their server knows them, where that has a pid namespace of its own.
    inner_pids: dict[int, int] = field(init=False, default_factory=dict)
    processes: list[ProcessRecord] = field(init=False, default_factory=list)
    # By server, then by kernel pid: a terminal can start a second server under one claim.
    kernels: dict[str, dict[int, Activity]] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self.since = monotonic_at(self.created)
        self.compute = from_stored(Compute, self.compute)
        self.slot = self.slot and from_stored(Slot, self.slot)
        if ceiling := self.ceiling and from_stored(Sizes, self.ceiling):
            self.ceiling = replace(ceiling, compute=from_stored(Compute, ceiling.compute))

    @property
    def gpus(self) -> list[str]:
        return self.gang or [self.gpu]

    @property
    def visible(self) -> str:
        """As CUDA_VISIBLE_DEVICES."""
        return self.device if self.slot else ",".join(self.gpus)

    @property
    def ran_for(self) -> float:
        return self.ran + (0 if self.running_since is None else clock.now() - self.running_since)

    @property
    def most(self) -> Sizes:
        return self.ceiling or Sizes(self.guarantee or self.reservation, self.limit, self.compute)

    def kernel_in(self, lineage: tuple[int, ...]) -> int | None:
        return next(
            (pid for pid in lineage if any(pid in ks for ks in self.kernels.values())), None
        )


@lru_cache(1024)
def _share(size: str, limit: str, compute: Compute, model: str, isolated: bool) -> Share:
    return replace(parse_share(size, limit, isolated=isolated), compute=compute, model=model)


RESTARTS = 3


class Stage(Enum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


NEXT_STAGES = {
    Stage.QUEUED: {Stage.RUNNING, Stage.CANCELLED, Stage.FAILED},
    Stage.RUNNING: {Stage.QUEUED, Stage.DONE, Stage.FAILED, Stage.CANCELLED},
    Stage.DONE: set(),
    Stage.FAILED: set(),
    Stage.CANCELLED: set(),
}


@dataclass(eq=False)
class JobRecord:
    id: str
    user: str
    uid: int
    gid: int
    size: str
    limit: str
    guaranteed: bool
    command: list[str]
    created: float
    # Its folder, umask and environment. That holds tokens, so it is dropped after its last start.
    setting: dict[str, Any] | None = None
    foreground: bool = False  # its submitter runs it
    runner: str | None = None  # the submitter then, or else its shepherd
    stage: Stage = Stage.QUEUED
    cancelling: bool = False
    exit_code: int | None = None
    compute: Compute = Compute()
    restartable: bool = False
    restarts: int = 0
    name: str = ""  # for people, where its command says little
    model: str = ""
    time_limit: float | None = None
    timed_out: bool = False
    interrupted: bool = False  # it failed because its machine went down, or it was cut off
    isolated: bool = False

    host_ram: float = live(math.inf)  # what its runner's memory limit had left, in the foreground
    view: bytes | None = live(None)  # as JSON, unless it is running
    reason: str = live("")  # why it is queued, if a plan has looked at it
    since: float = field(init=False)
    share: Share = field(init=False)
    granted: Share = field(init=False)  # rounded up, if it needs a MIG instance

    def __post_init__(self) -> None:
        self.stage = Stage(self.stage)
        self.since = monotonic_at(self.created)
        self.compute = from_stored(Compute, self.compute)
        self.share = _share(self.size, self.limit, self.compute, self.model, self.isolated)
        self.granted = self.share

    @property
    def ended(self) -> bool:
        return not NEXT_STAGES[self.stage]


@dataclass(eq=False)
class GpuRecord:
    id: str  # its UUID
    context: int  # the measured size of one
    drained: bool = False
    halted: str = ""  # why handoff has stopped until an admin has looked
    name: str = ""  # these two are for a replay
    usable: int = 0
    managed_since: float | None = None  # older processes are never stopped as strays
    made: list[str] = field(default_factory=list)  # our MIG instances; see `partitioner`


@dataclass(eq=False)
class NodeRecord:
    id: str
    disabled: bool = False


@dataclass(frozen=True)
class Stray:
    """A process that the watchdog has found. It is not stored."""

    pid: int
    gpu: str
    used: int
    reason: str
    claim: ClaimRecord | None


@dataclass
class Outsider:
    """A process with no claim, as its use is metered. It is not stored."""

    user: str
    used: int
    worked_at: float
    seen_at: float  # first, as a time of day


Record = ProcessRecord | ClaimRecord | JobRecord | GpuRecord | NodeRecord | Booking
