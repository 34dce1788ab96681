"""What the broker keeps about claims, processes, jobs and GPUs.

Records are read everywhere, but they are frozen: every change goes through `Store`. The ledger
keeps the fields that the constructors take. A new one is declared with `added`, and any other
change to them is a new format. Fields marked `live` start afresh in each broker.

Live times are monotonic. Stored ones are times of day, and those that decide when something is
stopped are read from `clock`.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from ...clients.wire import ClaimKind, Job, JobKind
from ...common.share_fields import ShareRequest
from ...policy.admission.resize import Sizes
from ...policy.jobs.life_cycle import NEXT_STAGES, Stage
from ...policy.model.actions import Park, Resume
from ...policy.model.mig_layout import Slot
from ...policy.model.share import Compute, Share, parse_share
from ...policy.model.state import NEVER, Activity, Claim, Phase, Process
from ..system import clock, procfs
from .fields import Cached, Record, added, from_stored, live, live_from, saved_with_moves

if TYPE_CHECKING:
    from ..gate.link import Link

ON_THE_GPU = (Phase.RUNNING, Phase.PARKING)
MOVING = (Phase.PARKING, Phase.RESUMING)


class Reason(NamedTuple):
    """Why something waits or has happened. Reasons with one `cause` differ only in figures."""

    why: str = ""
    cause: str = ""
    for_user: str | None = None


NO_REASON = Reason()


@dataclass(frozen=True, eq=False)
class ProcessRecord(Record):
    """A process that uses CUDA under a claim."""

    id: str  # a procfs identity
    claim: str
    phase: Phase = saved_with_moves(lambda: Phase.RUNNING, plans=True)
    counted: int = saved_with_moves(int)  # by its gate; without one, by NVML
    excess: int = saved_with_moves(int)  # what NVML sees on top of that
    # The helper process that has a checkpoint call in flight for it.
    helper: str | None = saved_with_moves(lambda: None)
    escaped: bool = False  # its claim is gated, but it is not
    footprints: dict[str, int] = saved_with_moves(dict)  # when parked off several GPUs
    unbound: bool = False  # its gate was opened by `gpufrac disable`, so it may be past its limit
    # The dead process from which it was forked, and whose memory it keeps. See `leftovers`.
    left_by: str = added("")

    handle: procfs.Handle | None = live(None)  # while the broker tracks it
    link: "Link | None" = live(None)
    queued_move: Park | Resume | None = live(None)  # an order that can still be called off
    closing_since: float = live(NEVER)  # the first try of its park
    delay_cause: str = live("")  # why that park is taking long
    kill_at: float = live(NEVER, plans=True)  # it is being ended
    # When it lost its link, or when the driver was last asked about it.
    checked_at: float = live_from(time.monotonic)
    worked_at: float = live_from(time.monotonic)
    watched: bool = live(False)  # see `blocked_calls`
    rests_since: float = live(NEVER, plans=True)  # see `Activity.rests`
    first_limit: int = live(0)  # its claim's limit when it began, if its framework goes by that
    woken_at: float | None = live(None)
    resume_asked: bool = live(False, plans=True)
    park_asked: bool = live(False, plans=True)
    parked_at: float = live(NEVER)
    moving_since: float = live_from(time.monotonic)
    moved_at: float = live(NEVER)
    stuck_until: float = live(NEVER)
    grace_until: float = live(NEVER)
    rest_until: float = live(NEVER)
    served_at: float = live(NEVER)
    keeps_turn: bool = live(False)
    position: int | None = live(None)  # in its GPU's line
    failed_parks: int = live(0)  # in a row
    host_ram: float = live(math.inf)
    explained: bool = live(False)  # it has been told why it waits
    problem: str = live("")  # why its last move failed
    move_reason: Reason = live(NO_REASON)  # why its last move was ordered
    told_notice: str = live("")  # the last notice about its GPU that its gate has printed
    pid: int = field(init=False)
    lineage: tuple[int, ...] = field(init=False)
    snapshot: Cached[Process] = live_from(Cached)

    def __post_init__(self) -> None:
        pid = procfs.pid_of(self.id)
        vars(self).update(phase=Phase(self.phase), pid=pid, lineage=procfs.lineage(pid))

    @property
    def alive(self) -> bool:
        return self.handle is not None and self.handle.alive()

    @property
    def used(self) -> int:
        return 0 if self.phase is Phase.LOST else self.counted + self.excess


class ClaimState(Enum):
    """Where a claim is in its life. Being paused or deferred does not change that."""

    STARTING = auto()  # its server has not started yet, and it ends if that takes too long
    ACTIVE = auto()
    STOPPING = auto()  # its job has been told to end, and is killed if it does not
    ENDED = auto()  # it has no guarantee, and stays until its last process has gone


NEXT_CLAIM_STATES = {
    ClaimState.STARTING: {ClaimState.ACTIVE, ClaimState.ENDED},
    ClaimState.ACTIVE: {ClaimState.STOPPING, ClaimState.ENDED},
    ClaimState.STOPPING: {ClaimState.ENDED},
    ClaimState.ENDED: set(),
}


@dataclass(frozen=True, eq=False)
class ClaimRecord(Record):
    """A share that has been admitted, for a notebook server, a user's logins or a job."""

    id: str
    kind: ClaimKind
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
    ended: bool = False
    compute: Compute = Compute()
    ceiling: Sizes | None = None  # the most that it has been, or began with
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
    slot: Slot | None = None  # on a GPU in MIG mode
    instance_uuid: str = ""  # the UUID of its instance there, once that has been made
    external: str = ""  # what Slurm or Kubernetes calls it; it then ends only on their word
    # Whether it may be relocated while it has no process. None until its server has been seen.
    floats: bool | None = added(False)
    awaited: int = added(0)  # these four are explained in the policy's `Claim`
    release_after: float | None = added(None)
    booked: bool = added(False)
    needs_booking: bool = added(False)
    profiles: Sequence[ShareRequest] = added(())  # those that its user may choose on the hub

    lent: bool = live(False)  # a job is on its slot
    clear_by: float = live(NEVER)  # its processes wait for its instance, until then at the latest
    moved_at: float = live(NEVER, plans=True)
    worked_at: float = live_from(time.monotonic, plans=True)  # apart from its present processes
    standing_since: float = live_from(time.monotonic)
    position: int | None = live(None)  # in the line for guarantees
    busy: float | None = live(0)  # these three are only shown; see `claims/sharing.py`
    sharing_with: int = live(0)
    lent_size: int = live(0)
    since: float = field(init=False)
    processes: list[ProcessRecord] = live_from(list)
    # By server, then by kernel pid: a terminal can start a second server under one claim.
    kernels: dict[str, dict[int, Activity]] = live_from(dict, plans=True)
    # Kernels' pids as their server knows them, where that has a pid namespace of its own.
    inner_pids: dict[int, int] = live_from(dict)
    snapshot: Cached[Claim] = live_from(Cached)
    view: Cached[str] = live_from(Cached)

    def __post_init__(self) -> None:
        ceiling = self.ceiling and from_stored(Sizes, self.ceiling)
        vars(self).update(
            since=clock.monotonic_at(self.created),
            compute=from_stored(Compute, self.compute),
            slot=self.slot and from_stored(Slot, self.slot),
            ceiling=ceiling and replace(ceiling, compute=from_stored(Compute, ceiling.compute)),
        )

    @property
    def state(self) -> ClaimState:
        """The ledger keeps the state as these three fields."""
        if self.ended:
            return ClaimState.ENDED
        if self.stop_by is not None:
            return ClaimState.STOPPING
        return ClaimState.ACTIVE if self.expires is None else ClaimState.STARTING

    @property
    def is_server(self) -> bool:
        return self.kind == "notebook" and not (self.ended or self.login)

    @property
    def server_name(self) -> str | None:
        """The name of a hub's named server. The spawner's key ends with `USER/NAME`."""
        return self.key.partition(f" {self.user}/")[2] or None

    @property
    def gpus(self) -> list[str]:
        return self.gang or [self.gpu]

    @property
    def visible(self) -> str:
        """As CUDA_VISIBLE_DEVICES."""
        return self.instance_uuid if self.slot else ",".join(self.gpus)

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


@dataclass(frozen=True, eq=False)
class JobRecord(Record):
    """A job, from when it is submitted until long after it has ended."""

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
    runner: str | None = None  # the submitter then, or else its runner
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
    groups: Sequence[str] = added(())  # its user's
    idle_after: float | None = added(None)
    kind: JobKind = added("command")
    once: bool = added(False)  # its files are deleted when it ends, so it cannot be rerun
    array: str = added("")
    index: int | None = added(None)
    at_once: int = added(0)  # of its array; 0 is any number
    after: Sequence[str] = added(())
    parameters: Sequence[tuple[str, str]] = added(())  # names and values, for people
    output: str = added("")
    rerun_of: str = added("")
    rerun_as: str = added("", plans=False)
    never_started: str = added("")  # why it failed while it was queued
    started: float | None = added(None)
    ended_at: float | None = added(None)
    gpu_indices: Sequence[int] = added(())
    time_paused: float = added(0, plans=False)
    paused_since: float | None = added(None, plans=False)
    peak_memory: int = added(0, plans=False)
    unannounced: bool = added(False, plans=False)  # `Broker.job_end_command` has yet to get it
    host_ram: int | None = added(None)  # what its runner's memory limit had left, in the foreground

    view: Cached[bytes] = live_from(Cached)
    shown: Cached[Job] = live_from(Cached)
    reason: Reason = live(NO_REASON)  # why it is queued or paused, if anyone has looked
    stop_reason: Reason = live(NO_REASON)  # why it has been told to make way
    since: float = field(init=False)
    share: Share = field(init=False)
    rounded: Share | None = live(None)  # its share, if that needs a MIG instance

    def __post_init__(self) -> None:
        compute = from_stored(Compute, self.compute)
        vars(self).update(
            stage=Stage(self.stage),
            since=clock.monotonic_at(self.created),
            compute=compute,
            share=_share(self.size, self.limit, compute, self.model, self.isolated),
        )

    @property
    def group(self) -> str:
        """The id of its array, or else its own."""
        return self.array or self.id

    @property
    def granted(self) -> Share:
        return self.rounded or self.share

    @property
    def ended(self) -> bool:
        return not NEXT_STAGES[self.stage]


@dataclass(frozen=True, eq=False)
class GpuRecord(Record):
    """What is remembered about a GPU from one broker to the next."""

    id: str  # its UUID
    context: int  # the measured size of one
    drained: bool = False
    halted: str = ""  # why handoff has stopped until an admin has looked
    name: str = ""  # these two are for a replay
    usable: int = 0
    managed_since: float | None = None  # older processes are never stopped as strays
    made: list[str] = field(default_factory=list)  # our MIG instances; see `partitioner`
    sees_blocked_calls: bool = added(False)  # according to the last trial; see `blocked_calls`


@dataclass(frozen=True, eq=False)
class TicketRecord(Record):
    """A server that has started with no GPU. If it takes a share, its claim gets this secret."""

    id: str  # the hub's key for the server
    secret: str
    user: str
    groups: list[str]
    profiles: list[ShareRequest]


@dataclass(frozen=True, eq=False)
class NodeRecord(Record):
    """What is remembered about the whole node."""

    id: str
    disabled: bool = False
