"""The order of the queue: by priority, which grows with age, and then by fair share."""

import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..model.actions import QueueAction, ReserveGpus
from ..model.mig_layout import GpuSlot
from ..model.state import QueuedJob, ReservedGpus, State

HALF_LIFE = 24 * 3600.0  # of a user's past use
HELD_COUNTS_FOR = 1.0  # hours: what a user holds, or is about to, counts as so much use
FIRST, SMALLEST, SHORTEST = 8, 3, 3


def _position(job: QueuedJob) -> tuple[Any, ...]:
    return -job.share.compute.priority, job.since, job.id


def _size(job: QueuedJob) -> tuple[Any, ...]:
    return job.share.size.count, job.share.size.size or job.share.size.part, _position(job)


def _time(job: QueuedJob) -> tuple[Any, ...]:
    return job.time_limit, _position(job)


_ORDERS: dict[Callable[[QueuedJob], tuple[Any, ...]], int] = {
    _position: FIRST,
    _size: SMALLEST,
    _time: SHORTEST,
}


@dataclass
class _Own:
    """One user's jobs, for MIG or not. Those of one kind can be compared by size."""

    kinds: dict[object, list[list[QueuedJob]]] = field(default_factory=dict)
    first: tuple[str, float] = ("", math.inf)
    window: list[QueuedJob] = field(default_factory=list)


def _owner(job: QueuedJob) -> tuple[str, bool]:
    return job.user, job.share.isolated


class Backlog:
    """All queued jobs, and the GPUs and MIG slots that are kept for some of them.

    A plan sees only the `window`: each user's first, smallest and shortest jobs.
    """

    def __init__(self) -> None:
        self.reserved_gpus: ReservedGpus | None = None
        self.awaited_slots: Mapping[str, GpuSlot] = {}
        self._jobs: dict[str, QueuedJob] = {}
        self._users: dict[tuple[str, bool], _Own] = defaultdict(_Own)
        self._window: tuple[QueuedJob, ...] | None = ()

    def __len__(self) -> int:
        return len(self._jobs)

    def _lists(self, job: QueuedJob) -> list[list[QueuedJob]]:
        kind = job.share.model, job.guaranteed, bool(job.share.size.size), job.share.compute.share
        return self._users[_owner(job)].kinds.setdefault(kind, [[] for _ in _ORDERS])

    def add(self, job: QueuedJob, now: float) -> bool:
        """Whether it is among those that a plan looks at."""
        self._jobs[job.id] = job
        for jobs, key in zip(self._lists(job), _ORDERS, strict=True):
            insort(jobs, job, key=key)
        return any(shown.id == job.id for shown in self._review(_owner(job), now))

    def remove(self, job_id: str, now: float) -> QueuedJob | None:
        """Take a job out of the queue, and return it if it was there."""
        if job := self._jobs.pop(job_id, None):
            for jobs, key in zip(self._lists(job), _ORDERS, strict=True):
                del jobs[bisect_left(jobs, key(job), key=key)]
            self._review(_owner(job), now)
        return job

    def carry_out(self, action: QueueAction) -> None:
        """Remember what a plan has kept for a waiting job, so that the next plan sees it."""
        if isinstance(action, ReserveGpus):
            self.reserved_gpus = action.reserved_gpus
        else:
            self.awaited_slots = action.awaited_slots

    def _review(self, user: tuple[str, bool], now: float) -> list[QueuedJob]:
        own, self._window = self._users[user], None
        own.kinds = {kind: lists for kind, lists in own.kinds.items() if lists[0]}
        heads = (zip(lists, _ORDERS.values(), strict=True) for lists in own.kinds.values())
        found = {job.id: job for pairs in heads for jobs, most in pairs for job in jobs[:most]}
        own.window = sorted(found.values(), key=_position)
        if not own.window:
            del self._users[user]
            return []
        if own.first[0] != own.window[0].id:
            own.first = own.window[0].id, now
        own.window[0] = replace(own.window[0], first_since=own.first[1])
        return own.window

    @property
    def window(self) -> tuple[QueuedJob, ...]:
        if self._window is None:
            self._window = tuple(job for own in self._users.values() for job in own.window)
        return self._window


def faded(hours: float, seconds_ago: float) -> float:
    """Return what GPU-hours that were used so long ago count for now."""
    return hours * float(0.5 ** (seconds_ago / HALF_LIFE))


def age_of(job: QueuedJob, state: State, now: float) -> int:
    """Return how many periods of `ageing` a job has waited for.

    Only a user's first job ages, or whoever had queued a thousand would come to own the node.
    """
    return int(max(0, now - job.first_since) // state.settings.ageing)


def in_order(jobs: list[QueuedJob], state: State, now: float) -> list[QueuedJob]:
    """Sort jobs into the order in which they are offered a start."""
    usable = max(gpu.usable for gpu in state.gpus)
    use = defaultdict(float, state.use)
    for claim in state.claims:
        if claim.job:
            use[claim.user] += HELD_COUNTS_FOR * max(claim.guarantee, claim.reservation) / usable
    keys = {}
    for job in sorted(jobs, key=_position):
        priority = job.share.compute.priority + (job.first_since < now and age_of(job, state, now))
        keys[job.id] = -priority, use[job.user], job.since
        use[job.user] += HELD_COUNTS_FOR * job.share.size.count * job.share.size.of(usable) / usable
    return sorted(jobs, key=lambda job: keys[job.id])
