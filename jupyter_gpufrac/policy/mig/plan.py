"""Which jobs start, move or leave on MIG cards, and which instances are made and destroyed.

A job is first given a place, and starts once an instance stands empty there. One that does not fit
lets later ones pass until it has aged; then the slot with the fewest jobs on it is held for it.
"""

import math
from collections.abc import Iterator

from ..jobs.placement import Cause
from ..jobs.queue import in_order
from ..model.actions import Action, Create, Destroy, GiveUp, Requeue, SetPlaces, Start, Stop
from ..model.mig_layout import Layout, Place
from ..model.share import Compute
from ..model.state import Claim, QueuedJob, State
from .admission import places_for
from .board import Board, Choices, Method, Way


def overlapping(state: State, place: Place) -> list[Claim]:
    there = (claim for claim in state.claims if claim.gpu == place.gpu)
    return [claim for claim in there if claim.slot and claim.slot.mask & place.slot.mask]


def _lends(owner: Claim, now: float) -> bool:
    settled = now - owner.since >= owner.idle_after and owner.may_lend(owner.activity, now)
    return settled and bool(owner.guarantee) and not (owner.job or owner.processes)


def _claim_for(job: QueuedJob, place: Place, now: float) -> Claim:
    """Only a job that can be stopped borrows. Any other has its instance until it ends."""
    size, borrows = place.slot.size, job.restartable and not job.guaranteed
    return Claim(
        id=job.id,
        gpu=place.gpu,
        guarantee=0 if borrows else size,
        limit=size,
        job=True,
        reservation=size if borrows else 0,
        reserved=borrows,
        since=job.since,
        compute=Compute(),
        restartable=borrows,
        movable=job.restartable,
        user=job.user,
        model=job.share.model,
        time_limit=job.time_limit,
        running_since=now,
        in_line_since=now,
        slot=place.slot,
    )


class _Round:
    def __init__(self, state: State, now: float, method: Method) -> None:
        self.state, self.now, self.board = state, now, Board(state, now, method)
        self.actions: list[Action] = []
        self.places: dict[str, Place] = {}
        self.claims = {c.id: c for c in state.claims if c.gpu in self.board.gpus}
        self._started: set[Place] = set()
        self._may_move = True

    def keep_places(self) -> None:
        waiting = {job.id for job in self.state.queue}
        waiting |= {claim.id for claim in self.claims.values() if claim.stopping}
        for name, place in self.state.places.items():
            gpu = self.board.gpus.get(place.gpu)
            stands = gpu and gpu.mig and not gpu.drained and place.slot in gpu.mig.possible
            if stands and name in waiting and not self.board.in_the_way(place):
                self._give(name, Way(place))

    def _give(self, name: str, way: Way) -> None:
        self.board.take(name, way)
        self.places[name] = way.place
        for tenant, home in way.moves:
            self.actions.append(Requeue(tenant.id, move=home is not None))
            self.places |= {tenant.id: home} if home else {}

    def serve_owners(self) -> None:
        for owner in self.claims.values():
            if owner.job or owner.stopping or not owner.slot:
                continue
            layout = self.board.layouts[owner.gpu]
            if owner.guarantee and not layout.at(owner.slot) and owner.slot not in layout.possible:
                self.actions.append(GiveUp(owner.id))
                continue
            never_lends = owner.kept_until > self.now or owner.idle_after == math.inf
            wants_it = owner.processes or never_lends
            for job in overlapping(self.state, Place(owner.gpu, owner.slot)):
                if owner.guarantee and not job.guarantee and (wants_it or job.slot != owner.slot):
                    left = (p for p in job.processes if p.expendable and not p.stopping)
                    self.actions += [Stop(process.pid) for process in left]
                stop = Requeue(job.id)
                leaves = job.borrows and not job.stopping and (wants_it or job.slot != owner.slot)
                self.actions += [stop] * bool(leaves and stop not in self.actions)

    def move_off_drained(self) -> None:
        for uuid, gpu in self.board.gpus.items():
            for tenant in self.board.tenants[uuid] if gpu.drained and gpu.readable else ():
                if gpu.lends and tenant.loss < math.inf and (home := self.board.home_for(tenant)):
                    self.board.remove(tenant)
                    self._give(tenant.id, Way(home))
                    self.actions.append(Requeue(tenant.id, move=True))

    def _start(self, job: QueuedJob, place: Place) -> Cause:
        self._started.add(place)
        self.places.pop(job.id, None)
        self.actions.append(Start(_claim_for(job, place, self.now)))
        return Cause.STARTED

    def _is_empty(self, place: Place) -> bool:
        layout = self.board.layouts[place.gpu]
        return layout.is_vacant(place.slot) and place not in self._started

    def _loan(self, choices: Choices) -> Place | None:
        def is_lent(place: Place) -> bool:
            there = overlapping(self.state, place)
            return len(there) == 1 and there[0].slot == place.slot and _lends(there[0], self.now)

        offered = (place for place in choices if self._is_empty(place) and is_lent(place))
        return min(offered, key=choices.__getitem__, default=None)

    def _hold(self, job: QueuedJob, choices: Choices) -> bool:
        """The fewest in its way can only become fewer, so this never starves it."""
        blockers = {place: self.board.in_the_way(place) for place in choices}
        clearing = [p for p in choices if all(t.left < math.inf for t in blockers[p])]
        if clearing:
            place = min(clearing, key=lambda place: len(blockers[place]))
            self.board.take(job.id, Way(place), job=False)
        return bool(clearing)

    def offer(self, job: QueuedJob, aged: bool) -> Cause:
        board = self.board
        if job.id not in self.places:
            if not (choices := places_for((g for g in board.gpus.values() if g.lends), job.share)):
                return Cause.CLOSED
            way = (place := board.free_place(choices)) and Way(place)
            if not way and job.restartable and not job.guaranteed and (loan := self._loan(choices)):
                return self._start(job, loan)
            if not way and self._may_move:
                self._may_move = bool(way := board.by_moving(choices))
            if not (way := way or (board.by_evicting(choices) if job.guaranteed else None)):
                return Cause.NEXT if aged and self._hold(job, choices) else Cause.INSTANCE
            self._give(job.id, way)
        place = self.places[job.id]
        if board.gpus[place.gpu].lends and self._is_empty(place):
            return Cause.CLEARING if overlapping(self.state, place) else self._start(job, place)
        return Cause.CLEARING

    def changes(self) -> Iterator[Create | Destroy]:
        """One on each card at a time, and notebooks first."""
        owners = sorted(self.claims.values(), key=lambda claim: claim.since)
        wanted = [Place(c.gpu, c.slot) for c in owners if c.slot and c.guarantee and not c.job]
        wanted += self.places.values()
        for uuid, layout in self.board.layouts.items():
            if self.board.gpus[uuid].readable and not layout.changing:
                steps = (self._step(layout, place) for place in wanted if place.gpu == uuid)
                yield from [*filter(None, steps), *_half_made(uuid, layout)][:1]

    def _step(self, layout: Layout, place: Place) -> Create | Destroy | None:
        instance, slot = layout.at(place.slot), place.slot
        claimed = any(claim.slot != slot for claim in overlapping(self.state, place))
        if claimed or (instance and instance.ready) or slot.mask & layout.fixed:
            return None
        old = [i for i in layout.instances if i.slot.mask & slot.mask and i is not instance]
        if any(each.occupied for each in old):
            return None
        return Destroy(place.gpu, old[0].slot) if old else Create(*place)


def _half_made(uuid: str, layout: Layout) -> Iterator[Destroy]:
    """What a crash left between two calls."""
    for instance in layout.instances:
        if not (instance.ready or instance.slot.mask & layout.fixed):
            yield Destroy(uuid, instance.slot)


def plan_instances(
    state: State, now: float, method: Method | None = None
) -> tuple[list[Action], dict[str, Cause]]:
    """The actions, and why each job waits. `state.queue` has only jobs that need instances."""
    this = _Round(state, now, method := method or Method())
    this.serve_owners()
    this.keep_places()
    this.move_off_drained()
    aged_by, causes, blocked = now - state.settings.ageing, {}, False
    jobs = in_order(list(state.queue), state, now) if state.queue else []
    jobs.sort(key=lambda job: job.first_since if job.first_since <= aged_by else math.inf)
    for job in jobs:
        if job.id in this.places or not blocked:
            causes[job.id] = this.offer(job, job.first_since <= aged_by)
            blocked |= method.strict and causes[job.id] in (Cause.INSTANCE, Cause.NEXT)
    if this.places != state.places:
        this.actions.insert(0, SetPlaces(this.places))
    return [*this.actions, *this.changes()], causes
