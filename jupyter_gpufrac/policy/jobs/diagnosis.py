"""Finds the one thing that keeps a job waiting, with the figures that go with it.

A plan says only that a job has no room. Here each possible cause is taken away in turn, beginning
with those that the job's owner or an administrator can change. The first one whose removal would
let the job start is the cause. Nothing here affects a plan.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from ..admission.guarantees import has_time_for, owed_ram, suits, unpromised_time
from ..memory.budget import Budget, Draft
from ..model.share import Share
from ..model.state import NEVER, Claim, Gpu, Phase, QueuedJob, State, changed
from .placement import Cause


class Why(Enum):
    """What keeps a job from the GPU."""

    NO_GPU = auto()  # none that suits it is left on the node
    CLOSED = auto()  # it would fit on a GPU that is drained, booked or out of order
    HALTED = auto()  # idle memory would be enough, but nothing can be parked
    OWN_KEEP = auto()
    OWN_KERNEL = auto()
    OWN_JOBS = auto()
    OUTSIDE = auto()  # programs that were started outside gpufrac
    PAUSED_FIRST = auto()
    RESTING = auto()  # it was paused as soon as it came, and stays away for `min_stay`
    JUST_BACK = auto()  # the idle memory came back to the GPU less than `min_stay` ago
    SOON = auto()  # the memory's owners have only just gone idle
    IN_USE = auto()
    HOST_RAM = auto()
    MEMORY_LIMIT = auto()  # of the login or server in which it would run
    GUARANTEES = auto()
    COMPUTE = auto()


@dataclass(frozen=True)
class Diagnosis:
    """A cause, the GPU on which it applies, and how much is needed and is to be had there."""

    why: Why
    gpu: Gpu | None = None
    needed: float = 0
    available: float = 0
    held: int = 0  # by the cause
    holders: int = 0  # how many servers and jobs use the rest


def _coming_back(claim: Claim) -> int:
    """Return what a notebook or a guaranteed job will have, once those who wait are served."""
    if claim.borrows:
        return 0
    waiting = (p for p in claim.processes if p.want or p.woken_at or p.phase is Phase.RESUMING)
    return sum(max(p.used, p.want) for p in waiting) // claim.count


class _Room:
    """What could be lent on one GPU, and who holds the rest."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.gpu = budget.gpu
        self.own: Counter[tuple[str, Why]] = Counter()  # by user
        self.in_notebooks: Counter[str] = Counter()  # by user, without the room kept free for them
        self.holders = 0
        self.idle = 0  # what has to be parked before it can be lent
        self.just_back = 0  # the part of that which has to stay a little longer
        pinned = 0
        lendable = budget.most_to_lend()
        for claim in budget.claims.values():
            in_use = max(budget.keeps(changed(claim, kept_until=NEVER)), _coming_back(claim))
            kept = max(budget.keeps(claim), in_use)
            lendable -= kept - budget.keeps(claim)
            self.own[claim.user, Why.OWN_KEEP] += kept - in_use
            self.own[claim.user, Why.OWN_JOBS if claim.job else Why.OWN_KERNEL] += in_use
            self.in_notebooks[claim.user] += (
                0 if claim.job else max(claim.shown, _coming_back(claim))
            )
            idle = max(0, claim.used_on_gpu - kept)
            pinned += min(idle, claim.pinned)
            self.idle += max(0, idle - claim.pinned)
            recent = budget.now - budget.settings.min_stay
            if any(p.staying and p.moved_at > recent for p in claim.processes):
                self.just_back += max(0, idle - claim.pinned)
            self.holders += bool(kept or claim.pinned)
        self.lendable = max(0, lendable - pinned)
        if not self.gpu.may_park:
            self.lendable = max(0, self.lendable - self.idle)

    @property
    def is_open(self) -> bool:
        return self.gpu.lends and not (self.gpu.drained or self.gpu.booking_on)


class Diagnoser:
    """Explains any number of jobs, against one state of the node."""

    def __init__(self, state: State, now: float) -> None:
        self._now = now
        self._spare_ram = state.host_ram - owed_ram(state)
        draft = Draft(state.settings, now, self._spare_ram)
        self._rooms = [_Room(Budget(g, state.claims_on(g), draft)) for g in state.gpus if not g.mig]

    def of_queued(self, job: QueuedJob, cause: Cause) -> Diagnosis:
        """Say what lies behind the cause that a plan gave."""
        share = job.share
        suited = [room for room in self._rooms if suits(room.gpu, share)]
        if len(suited) < share.size.count:
            return Diagnosis(Why.NO_GPU)
        opened = [room for room in suited if room.is_open]
        closed = [room for room in suited if not room.is_open]

        def needs(room: _Room) -> int:
            return share.size.of(room.gpu.usable)

        def offers(room: _Room) -> int:
            return room.budget.unshared if cause is Cause.PROMISED else room.lendable

        fitting = [room for room in opened if needs(room) <= offers(room)]
        would_fit = [room for room in closed if needs(room) <= offers(room)]
        if len(opened) < share.size.count:
            return Diagnosis(Why.CLOSED, (would_fit or closed)[0].gpu)
        otherwise = None
        if len(fitting) < share.size.count <= len(fitting) + len(would_fit):
            otherwise = Diagnosis(Why.CLOSED, would_fit[0].gpu)
        if cause is Cause.PROMISED:
            return otherwise or _of_guarantee(opened, share)
        if cause is Cause.RAM and len(fitting) >= share.size.count:
            return self._of_ram(fitting[0], needs(fitting[0]) * share.size.count, job)
        found = _of_room(opened, needs, share.size.count, job.user)
        is_own = found.why in (Why.OWN_KEEP, Why.OWN_KERNEL)
        return found if is_own or not otherwise else otherwise

    def of_paused(self, claim: Claim) -> Diagnosis:
        """Say why a paused job does not go on."""
        rooms = [room for room in self._rooms if room.gpu.uuid in (claim.gang or [claim.gpu])]
        if len(rooms) < claim.count:
            return Diagnosis(Why.NO_GPU)
        for room in rooms:
            if not room.gpu.handoff:
                return Diagnosis(Why.HALTED, room.gpu)
        found = _of_room(rooms, lambda _: claim.reservation, claim.count, claim.user)
        if found.why not in (Why.PAUSED_FIRST, Why.SOON):
            return found
        rests = any(process.rest_until > self._now for process in claim.processes)
        return Diagnosis(Why.RESTING if rests else Why.SOON)

    def _of_ram(self, room: _Room, size: int, job: QueuedJob) -> Diagnosis:
        if not room.gpu.may_park:
            return Diagnosis(Why.HALTED, room.gpu)
        if size > job.host_ram and not job.restartable:
            return Diagnosis(Why.MEMORY_LIMIT, room.gpu, size, max(0, job.host_ram))
        to_park = max(0, size - max(0, room.budget.free) * job.share.size.count)
        return Diagnosis(Why.HOST_RAM, room.gpu, size + to_park, max(0, self._spare_ram))


def _of_guarantee(rooms: Sequence[_Room], share: Share) -> Diagnosis:
    fitting = [r for r in rooms if share.size.of(r.gpu.usable) <= r.budget.unshared]
    late = [room for room in fitting if not has_time_for(share, room.budget.claims.values())]
    if late and len(fitting) >= share.size.count:
        left = unpromised_time(late[0].budget.claims.values())
        return Diagnosis(Why.COMPUTE, late[0].gpu, share.compute.share or 0, left)
    best = sorted(rooms, key=lambda room: -room.budget.unshared)[share.size.count - 1]
    return Diagnosis(Why.GUARANTEES, best.gpu, share.size.of(best.gpu.usable), best.budget.unshared)


def _of_room(
    rooms: Sequence[_Room], needs: Callable[[_Room], int], count: int, user: str
) -> Diagnosis:
    short = [room for room in rooms if needs(room) > room.lendable]
    missing = count - (len(rooms) - len(short))
    if missing <= 0:
        if sum(needs(room) <= room.lendable - room.just_back for room in rooms) < count:
            return Diagnosis(Why.JUST_BACK)
        claims = (claim for r in rooms if r not in short for claim in r.budget.claims.values())
        others_wait = any(claim.borrows and claim.paused for claim in claims)
        return Diagnosis(Why.PAUSED_FIRST if others_wait else Why.SOON)
    holds: dict[Why, Callable[[_Room], int]] = {
        Why.OWN_KEEP: lambda room: room.own[user, Why.OWN_KEEP],
        Why.OWN_KERNEL: lambda r: r.own[user, Why.OWN_KERNEL] + r.own[user, Why.OWN_KEEP],
        Why.HALTED: lambda room: 0 if room.gpu.may_park else room.idle,
        Why.OWN_JOBS: lambda room: room.own[user, Why.OWN_JOBS],
        Why.OUTSIDE: lambda room: room.gpu.foreign - room.gpu.draining,
    }
    for why, held in holds.items():
        helped = [room for room in short if needs(room) <= room.lendable + held(room)]
        if len(helped) >= missing:
            room = helped[0]
            size = min(held(room), room.in_notebooks[user]) if why is Why.OWN_KERNEL else held(room)
            return Diagnosis(why, room.gpu, needs(room), room.lendable, size)
    best = sorted(short, key=lambda room: needs(room) - room.lendable)[missing - 1]
    return Diagnosis(Why.IN_USE, best.gpu, needs(best), best.lendable, holders=best.holders)
