"""Who has a guarantee, who is in line for one, and on which GPU.

`review` comes before each plan, since the plan needs every claim to stay on its GPU. A server goes
round this cycle, and keeps its processes and their memory all the way:

    guaranteed --(unused, and someone needs it)--> lapsed --(its user returns)--> in line
        ^------------------------(a guarantee is free, or can be freed)--------------'

The line is served in order of arrival. One that does not fit yet lets later ones pass.
"""

import math
from collections.abc import Iterable, Iterator

from ..model.actions import Guarantee, JoinLine, Lapse, StandingAction
from ..model.state import Claim, Gpu, QueuedJob, State, changed
from ..model.transitions import apply_standing
from .guarantees import is_overfull, left_in_booking, sizes_on, suits
from .rearrange import (
    Rearrangement,
    best_gpus,
    could_borrow,
    find_home,
    make_room,
    open_gpus,
    wants_the_gpu,
)


def _once_each(claims: Iterable[Claim]) -> list[Claim]:
    return list({claim.id: claim for claim in claims}.values())


def _last_seen(claim: Claim) -> float:
    return max(claim.worked_at, claim.activity.cell_at)


def _has_outlasted(claim: Claim, gpu: Gpu) -> bool:
    """Whether the booking that a claim has drawn on is over."""
    own = [part for part in gpu.booked_parts if part.is_for(claim.user, claim.groups)]
    return not any(part.has_begun for part in own) if claim.needs_booking else not own


class _Review:
    """The node, as the actions so far leave it."""

    def __init__(self, state: State, now: float) -> None:
        self.state = state
        self.actions: list[StandingAction] = []
        self._now = now

    def _act(self, *actions: StandingAction) -> None:
        for action in actions:
            self.state = apply_standing(self.state, action, self._now)
        self.actions += actions

    def _current(self, claim: Claim) -> Claim:
        return next(each for each in self.state.claims if each.id == claim.id)

    def end_bookings(self) -> None:
        """Take back what was guaranteed out of a booking that is over."""
        for gpu in self.state.gpus:
            for claim in self.state.claims_on(gpu):
                if claim.needs_booking and _has_outlasted(claim, gpu):
                    self._take_back(self._current(claim), gpu)
            over = [c for c in self.state.claims_on(gpu) if c.booked and _has_outlasted(c, gpu)]
            if over and is_overfull(gpu, self.state.claims_on(gpu)):
                self._clear_for_the_next(gpu, over)

    def _take_back(self, claim: Claim, gpu: Gpu) -> None:
        never_pauses = claim.job and not claim.needs_booking
        if could_borrow(claim, gpu, self._now) and not never_pauses:
            self._act(Lapse(claim.id), *[JoinLine(claim.id)] * claim.server)

    def _clear_for_the_next(self, gpu: Gpu, over: list[Claim]) -> None:
        if way := make_room(self.state, [gpu], self._now):
            return self._act(*way.actions)
        for claim in sorted(over, key=lambda claim: claim.worked_at):
            if is_overfull(gpu, self.state.claims_on(gpu)):
                self._take_back(self._current(claim), gpu)

    def leave_drained_gpus(self) -> None:
        drained = [gpu for gpu in self.state.gpus if gpu.drained and gpu.readable]
        there = _once_each(c for gpu in drained for c in self.state.claims_on(gpu) if c.floats)
        for claim in map(self._current, there):
            self._act(*find_home(self.state, claim, open_gpus(self.state, claim), self._now) or ())

    def follow_users(self) -> None:
        """A server is in line only while its user is there."""
        for claim in _once_each(claim for claim in self.state.claims if claim.awaited):
            waits = wants_the_gpu(claim)
            if claim.in_line_since == math.inf:
                if waits or _last_seen(claim) > claim.standing_since:
                    self._act(JoinLine(claim.id))
            elif not waits and self._now >= _leaves_line_at(claim):
                self._act(Lapse(claim.id))

    def _gpus_for(self, claim: Claim) -> list[Gpu]:
        def is_open(gpu: Gpu) -> bool:
            if claim.needs_booking:
                there = self.state.claims_on(gpu)
                return left_in_booking(gpu, there, claim.user, claim.groups) >= claim.awaited
            return gpu.booked_for[:1] in ((), (claim.group,))

        return list(filter(is_open, open_gpus(self.state, claim)))

    def serve_line(self) -> None:
        refused: set[object] = set()  # those that are alike are refused alike
        has_bookings = any(gpu.booked_parts for gpu in self.state.gpus)
        for claim in map(self._current, line_for_guarantees(self.state)):
            among = self._gpus_for(claim)
            uuids = frozenset(gpu.uuid for gpu in among)
            kind = claim.awaited, claim.compute.share, claim.count, uuids, has_bookings and claim.id
            if kind in refused:
                continue
            actions = find_home(
                self.state, changed(claim, guarantee=claim.awaited), among, self._now
            )
            if actions is None:
                refused.add(kind)
            else:
                self._act(*actions, Guarantee(claim.id))

    def make_way_for(self, job: QueuedJob) -> None:
        """Free a guarantee for a queued job. The plan that follows starts it."""

        def attempt(gpus: tuple[Gpu, ...]) -> Rearrangement | None:
            new = [Claim(job.id, gpu.uuid, *sizes_on(gpu, job.share), job=True) for gpu in gpus]
            new = [changed(claim, compute=job.share.compute) for claim in new]
            return make_room(self.state, gpus, self._now, new)

        def takes_it(gpu: Gpu) -> bool:
            is_plain = gpu.overcommit == 1 and not gpu.booked_for
            return is_plain and gpu.lends and not gpu.drained and suits(gpu, job.share)

        among = list(filter(takes_it, self.state.gpus))
        if found := best_gpus(among, job.share.size.count, attempt):
            self._act(*found[1].actions)


def _leaves_line_at(claim: Claim) -> float:
    return max(_last_seen(claim), claim.in_line_since) + claim.release_after


def line_for_guarantees(state: State) -> list[Claim]:
    """Return the servers that wait for a guarantee, in order of arrival."""
    waiting = (c for c in state.claims if c.awaited and c.in_line_since < math.inf)
    return sorted(_once_each(waiting), key=lambda claim: claim.in_line_since)


def review(state: State, now: float) -> list[StandingAction]:
    """Return the relocations and changes of guarantee that are due, in the order of doing them."""
    this = _Review(state, now)
    if any(claim.booked or claim.needs_booking for claim in state.claims):
        this.end_bookings()
    this.leave_drained_gpus()
    this.follow_users()
    this.serve_line()
    guaranteed = (job for job in state.queue if job.guaranteed and not job.share.isolated)
    first = min(guaranteed, key=lambda job: job.since, default=None)
    if first and any(c.floats or c.release_after < math.inf for c in state.claims):
        this.make_way_for(first)
    return this.actions


def deadlines(state: State) -> Iterator[float]:
    """Yield the times at which a review may come out differently, with nothing else happening."""
    if line := line_for_guarantees(state):
        yield from map(_leaves_line_at, line)
        for claim in (claim for claim in state.claims if claim.guarantee):
            unused_until = max(claim.worked_at, claim.standing_since) + claim.release_after
            yield max(unused_until, claim.kept_until)
