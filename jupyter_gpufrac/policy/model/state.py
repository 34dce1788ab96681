"""What the policy knows. Sizes are bytes, and times are seconds on any steady clock."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import TypeVar

from .costs import MoveCosts
from .mig_layout import GpuSlot, Layout, Slot
from .share import Compute, Share

T = TypeVar("T")
NEVER = -math.inf
DEFAULT_POOL = "default"
# An active owner's cushion is this part of its guarantee, up to this size. See `Claim.cushion`.
CUSHION_PART, LARGEST_CUSHION = 1 / 8, 2**30
# A cell that is going to use the GPU usually begins to within this many seconds.
CELL_PATIENCE = 2.0


def changed(value: T, **changes: object) -> T:
    """Do what `dataclasses.replace` does, which is too slow for the inside of a plan."""
    fresh, known = object.__new__(type(value)), vars(value)
    vars(fresh).update(
        {name: known[name] for name in vars(type(value))["__dataclass_fields__"]}, **changes
    )
    return fresh


class Phase(Enum):
    """Where a process's GPU memory is. `transitions` has the table of what can follow what."""

    RUNNING = "running"
    PARKING = "parking"
    PARKED = "parked"
    RESUMING = "resuming"
    LOST = "lost"


@dataclass(frozen=True)
class Settings:
    """The administrator's settings that the policy uses.

    docs/reference/reference.md explains them.
    """

    min_stay: float
    max_wait: float
    ageing: float = 3600.0
    # For a slow loan, owners must have been idle this many times as long as for others. Someone
    # who has been away for longer is likelier to stay away.
    slow_loan_factor: float = 1.5

    @property
    def grace_run(self) -> float:
        """How long a parked burster keeps the GPU once it has waited `max_wait` for it."""
        return self.max_wait / 10


@dataclass(frozen=True)
class Protection:
    """What keeps borrowers from taking too much of the time of a GPU's owners. See `grace`."""

    grace_for: tuple[str, int | None] | None = None  # the claim and process whose grace run is on
    began: float = NEVER
    expected: float = 0  # the seconds that it should cost the owners
    counts_from: float = NEVER  # owners' time from then on counts towards the next grace run
    unlent_until: float = NEVER  # until then, no part of a busy owner's guarantee is lent


@dataclass(frozen=True)
class BookedPart:
    """Memory of one GPU that is guaranteed to nobody but one user, or the members of one group."""

    size: int
    user: str = ""
    group: str = ""
    has_begun: bool = True

    def is_for(self, user: str, groups: Collection[str]) -> bool:
        return user == self.user if self.user else self.group in groups


@dataclass(frozen=True)
class Gpu:
    """One GPU, apart from the claims on it."""

    uuid: str
    usable: int
    context: int
    foreign: int = 0  # held by no claim
    draining: int = 0  # the part of that which processes that just ended are still giving back
    drained: bool = False  # it takes no new claim or job
    readable: bool = True  # or else it counts as drained, which may be for a moment only
    handoff: bool = True  # processes may be moved on it
    parks: bool = True  # or else they may only be resumed
    lends: bool = True  # or else no job starts, and all that is parked comes back as it fits
    name: str = ""
    pool: str = DEFAULT_POOL
    overcommit: float = 1.0
    by_name: bool = False  # it takes only shares that name its pool, or whose group has booked it
    booked_for: tuple[str, ...] = ()  # groups, from the one whose booking is on or comes next
    booking_on: bool = False
    booked_parts: tuple[BookedPart, ...] = ()
    mig: Layout | None = None
    costs: MoveCosts = field(default_factory=MoveCosts)
    protection: Protection = Protection()

    @property
    def may_park(self) -> bool:
        return self.handoff and self.parks

    @property
    def promisable(self) -> int:
        """What its guarantees may add up to. Owners can take turns only by being parked."""
        return int(self.usable * self.overcommit) if self.may_park else self.usable


@dataclass(frozen=True)
class Activity:
    """When a kernel, a process outside any kernel, or a whole claim was last at work."""

    last_at: float = NEVER  # the last cell or GPU work
    cell_at: float = NEVER  # when the last cell began
    busy: bool = False  # that cell still runs
    # The last GPU work. It is None where a call could be blocked without the broker's knowing, so
    # that any cell has to be taken for GPU work.
    worked_at: float | None = None
    rests: bool = False  # its owner has parked it, or it waits for a job; it has not worked since

    def idle_from(self, idle_after: float) -> float:
        """Return when its memory may be lent, if nothing more happens."""
        if self.rests and idle_after < math.inf:
            return NEVER
        if self.worked_at is None:
            return math.inf if self.busy else self.last_at + idle_after
        return max(self.worked_at + idle_after, self.cell_at + min(idle_after, CELL_PATIENCE))

    def idle(self, idle_after: float, now: float) -> bool:
        if self.worked_at is None and not self.rests:
            return self.quiet(idle_after, now)
        return now >= self.idle_from(idle_after)

    def quiet(self, seconds: float, now: float) -> bool:
        """Say whether it has run no cell and no GPU work for so long."""
        return not self.busy and now - self.last_at >= seconds

    @property
    def may_be_blocked(self) -> bool:
        """Whether its cell could be waiting in a call that nobody can see."""
        return self.busy and self.worked_at is None and not self.rests


@dataclass(frozen=True)
class Process:
    """One CUDA process of a claim."""

    pid: int
    phase: Phase = Phase.RUNNING
    used: int = 0
    grant: int = 0
    want: int = 0  # what it would use if the allocation that waits were let through
    pinning: bool = False  # a call waits that would make it impossible to park
    asked_at: float = NEVER  # since when either has waited
    pinned: bool = False
    expendable: bool = False  # it cannot be parked, but it may be ended for a guarantee
    stopping: bool = False  # it is being ended
    queued: bool = False  # its park or resume has not touched it yet, and can be called off
    suspended: bool = False  # as by Ctrl-Z: to be parked, it has to be let run for a moment
    activity: Activity = Activity()
    woken_at: float | None = None  # parked, and since then a call or its owner has waited for it
    park_asked: bool = False
    closing: bool = False  # it is being parked, and its gate has yet to close
    capturing: bool = False  # the gate cannot close, because a graph capture is still open
    parked_at: float = NEVER  # when its last park began
    moved_at: float = NEVER  # when its last park or resume ended
    trimmed_at: float = NEVER  # when its grant last was exactly what it used
    stuck_until: float = NEVER  # a move failed, and is not tried again before this
    grace_until: float = NEVER
    host_ram: float = math.inf  # what it could take more, to be parked
    served_at: float = NEVER  # when its turn in the line began, less what it has waited since
    keeps_turn: bool = False  # its last resume went on with its turn in the line
    rest_until: float = NEVER  # it had to go as soon as it came, and stays off the GPU till then

    @cached_property
    def charge(self) -> int:
        """Against the claim's limit, on the GPU or off it."""
        return 0 if self.phase is Phase.LOST else max(self.used, self.grant)

    @cached_property
    def held(self) -> int:
        """On the GPU."""
        return 0 if self.phase is Phase.PARKED else self.charge

    @cached_property
    def staying(self) -> bool:
        return self.phase in (Phase.RUNNING, Phase.RESUMING) and not self.stopping


@dataclass(frozen=True)
class Claim:
    """A share that has been admitted, with its processes.

    A claim with a `reservation` holds all of it or nothing, and its processes move together.

    Borrowing jobs have one. So has every claim while the gate is off, since nothing could then make
    an allocation wait; and a claim of several whole GPUs. That is one `Claim` on each of them, all
    with the same id and processes; its `limit` is for all of them, and its other sizes for one.
    """

    id: str
    gpu: str
    guarantee: int
    limit: int
    idle_after: float = math.inf
    job: bool = False
    reservation: int = 0
    reserved: bool = False
    since: float = NEVER  # when it was asked for
    moved_at: float = NEVER  # when its reservation last came back or went
    activity: Activity = Activity()
    processes: tuple[Process, ...] = ()
    compute: Compute = Compute()
    restartable: bool = False  # a borrowing job that may be stopped if it cannot be parked
    stopping: bool = False
    kept_until: float = NEVER  # its owner has asked that it not be lent
    group: str = ""  # under whose booking it was admitted
    deferred: int = 0  # the guarantee that it will have when that booking is next; it borrows now
    gang: tuple[str, ...] = ()  # all its GPUs, if it has several
    user: str = ""
    model: str = ""
    movable: bool = False  # a job that may be stopped, to start again on another GPU
    time_limit: float = math.inf
    ran: float = 0  # before `running_since`
    running_since: float | None = None
    # For a job, since it started or was the first of its user's queue. For a server, since it has
    # been in line for its `awaited` guarantee.
    in_line_since: float = math.inf
    slot: Slot | None = None  # on a GPU in MIG mode
    server: bool = False  # it is for a notebook server that still runs
    floats: bool = False  # nothing ties it to its GPU, so it may be relocated
    awaited: int = 0  # the guarantee that it does not have yet, or has given up for now
    release_after: float = math.inf
    worked_at: float = NEVER  # the last GPU work of any process that it has ever had
    standing_since: float = NEVER  # when it last gained or lost its guarantee, or left the line
    groups: tuple[str, ...] = ()  # its user's
    booked: bool = False  # it has had a part of a GPU that was booked for its user
    needs_booking: bool = False  # it is entitled to its guarantee only while that booking lasts

    def process(self, pid: int | None) -> Process:
        return next(p for p in self.processes if p.pid == pid)

    def ran_for(self, now: float) -> float:
        return self.ran + (0 if self.running_since is None else now - self.running_since)

    @property
    def reserved_now(self) -> int:
        """Its reservation, or nothing while it is paused."""
        return self.reservation if self.reserved else 0

    def _on_this_gpu(self, held: int) -> int:
        return max(self.reserved_now, self.reservation if held and self.gang else held)

    def may_lend(self, activity: Activity, now: float) -> bool:
        return now >= self.kept_until and activity.idle(self.idle_after, now)

    def may_lend_all(self, now: float) -> bool:
        """Say whether a claim that moves as one is idle."""
        return (self.serves or not self.job) and self.may_lend(self.activity, now)

    def cushion(self, held: int, now: float, whole: bool = False) -> int:
        """How much of its unused guarantee is not lent, beyond the `held` bytes that it has.

        The driver allocates by itself for modules, stacks and graphs, in calls that the gate does
        not always see. An owner who is at work must find some room free for that.
        """
        on_gpu = (p for p in self.processes if p.staying and p.used)
        if self.reservation or all(self.may_lend(p.activity, now) for p in on_gpu):
            return 0
        size = self.guarantee if whole else min(int(self.guarantee * CUSHION_PART), LARGEST_CUSHION)
        return max(0, min(self.guarantee, self.used_on_gpu + size) - held)

    @property
    def count(self) -> int:
        return len(self.gang) or 1

    @property
    def borrows(self) -> bool:
        return self.job and not self.guarantee

    @property
    def is_borrowing_server(self) -> bool:
        return self.server and not self.guarantee

    @property
    def serves(self) -> bool:
        """Whether it is a job that lends its memory between requests."""
        return self.job and self.idle_after < math.inf

    @property
    def paused(self) -> bool:
        return bool(self.reservation) and not self.reserved

    @cached_property
    def charge(self) -> int:
        return sum(p.charge for p in self.processes)

    @cached_property
    def held(self) -> int:
        held = self._on_this_gpu(sum(p.held for p in self.processes))
        # A graph capture has to end before the park, and may need the rest of the reservation.
        return max(held, self.reservation) if any(p.closing for p in self.processes) else held

    @cached_property
    def held_after_parks(self) -> int:
        if self.stopping:
            return 0
        return self._on_this_gpu(sum(p.held for p in self.processes if p.staying))

    @cached_property
    def used_on_gpu(self) -> int:
        return sum(p.used for p in self.processes if p.staying) // self.count

    @cached_property
    def shown(self) -> int:
        """What NVML shows of it."""
        return sum(p.used for p in self.processes if p.phase is not Phase.PARKED) // self.count

    @cached_property
    def pinned(self) -> int:
        """What can be neither parked nor stopped."""
        fixed = (p for p in self.processes if p.pinned and not p.expendable)
        size = 0 if self.restartable else sum(p.charge for p in fixed)
        return self.reservation if size and self.gang else size

    @cached_property
    def promised(self) -> int:
        """Memory that cannot be parked is as good as promised."""
        return max(self.guarantee, self.pinned)

    @cached_property
    def fixed(self) -> int:
        """What it may hold without ever taking turns."""
        return self.promised if self.job or self.pinned or self.gang else 0

    @cached_property
    def to_take_back(self) -> int:
        """The host RAM that it would take to end its borrowing. Processes are parked whole."""
        borrows = self.held_after_parks > self.guarantee and not self.slot
        return self.held_after_parks if borrows else 0

    @cached_property
    def owed_ram(self) -> int:
        """That, and what its parks in flight will take."""
        parking = sum(p.used for p in self.processes if p.phase is Phase.PARKING)
        return self.to_take_back + parking // self.count

    @property
    def compute_guarantee(self) -> float:
        return (self.compute.share or 0.0) if self.guarantee else 0.0


@dataclass(frozen=True)
class QueuedJob:
    """A job that is waiting to start."""

    id: str
    share: Share
    guaranteed: bool
    reserves: bool
    since: float
    restartable: bool = False
    user: str = ""
    time_limit: float = math.inf
    first_since: float = math.inf  # since when it has been the first of its user's
    restarts: int = 0
    host_ram: float = math.inf  # what the memory limit under which it will run has left
    groups: tuple[str, ...] = ()  # its user's
    idle_after: float = math.inf
    needs_booking: bool = False  # it is `guaranteed` only because its user has a booking
    gated: bool = True  # or else nothing can make it wait for memory once it runs


@dataclass(frozen=True)
class ReservedGpus:
    """GPUs on which nothing may start that would delay this job. Only one job at a time has any."""

    job: str
    gpus: tuple[str, ...]
    since: float  # when other jobs were last seen there


@dataclass(frozen=True)
class State:
    """A whole node at one moment: everything that a plan is made from."""

    settings: Settings
    gpus: tuple[Gpu, ...]
    claims: tuple[Claim, ...] = ()
    queue: tuple[QueuedJob, ...] = ()  # those that may be next; see `queue.Backlog`
    host_ram: float = math.inf  # available on the machine
    use: Mapping[str, float] = field(default_factory=dict)  # by user, in recent GPU-hours
    reserved_gpus: ReservedGpus | None = None
    awaited_slots: Mapping[str, GpuSlot] = field(default_factory=dict)  # that jobs wait to start on

    @cached_property
    def _by_gpu(self) -> dict[str, list[Claim]]:
        found: dict[str, list[Claim]] = {}
        for claim in self.claims:
            found.setdefault(claim.gpu, []).append(claim)
        return found

    def claims_on(self, gpu: Gpu) -> Sequence[Claim]:
        return self._by_gpu.get(gpu.uuid, ())
