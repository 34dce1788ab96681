"""Making room beyond parking: holding GPUs for a job that has aged, and moving restartable jobs."""

import math
from dataclasses import replace

from ..admission.guarantees import alike, suits
from ..memory.budget import Draft, Room
from ..model.actions import Requeue, SetHold
from ..model.share import is_model
from ..model.state import Claim, Hold, QueuedJob, State

RESTART_COST = 60.0  # seconds, beside the work that is done again


def _jobs(room: Room) -> list[Claim]:
    return [claim for claim in room.claims.values() if claim.job]


def _size(claim: Claim) -> int:
    return max(claim.reservation, claim.guarantee)


def _has_homes(jobs: list[Claim], rooms: list[Room]) -> bool:
    """Whether each could start on one of these at once."""
    left = {room: room.most_to_lend() for room in rooms}
    for job in sorted(jobs, key=_size, reverse=True):
        homes = [r for r in left if _size(job) <= left[r] and is_model(r.gpu.name, job.model)]
        if job.guarantee:
            homes = [r for r in homes if _size(job) <= r.unshared]
        if len(homes) < job.count:
            return False
        for room in sorted(homes, key=left.__getitem__)[: job.count]:
            left[room] -= _size(job)
    return True


def move_off_drained(every: list[Room], open_rooms: list[Room]) -> None:
    """A job with nowhere to go runs on."""
    drained = [room for room in every if room.gpu.drained and room.gpu.readable and room.gpu.lends]
    leaving = {c.id: c for room in drained for c in room.claims.values() if c.stopping}
    for room in drained:
        for job in [
            claim for claim in room.claims.values() if claim.movable and not claim.stopping
        ]:
            if _has_homes([*leaving.values(), job], open_rooms):
                room.act(job.id, Requeue(job.id, move=True))
                leaving[job.id] = job


def _left(job: Claim, now: float) -> float:
    """With no time limit to go by, a job is taken to be half way."""
    ran = job.ran_for(now)
    return 0 if job.stopping else max(0, job.time_limit - ran) if job.time_limit < math.inf else ran


def clear_in(draft: Draft, hold: Hold) -> float:
    """How long until the jobs on the held GPUs must have ended, if their time limits say."""
    rooms = [draft.rooms[uuid] for uuid in hold.gpus if uuid in draft.rooms]
    ends = (job.time_limit - job.ran_for(draft.now) for room in rooms for job in _jobs(room))
    return max(ends, default=0)


def review_hold(draft: Draft, state: State, open_rooms: list[Room]) -> Hold | None:
    """It ends with its job's wait, or once owners alone have been in the way for `ageing`."""
    if (hold := state.hold) is None:
        return None
    rooms = [room for room in open_rooms if room.gpu.uuid in hold.gpus]
    has_jobs, waited = any(map(_jobs, rooms)), draft.now - hold.since
    stands = len(rooms) == len(hold.gpus) and any(job.id == hold.job for job in state.queue)
    if not stands or (not has_jobs and waited > state.settings.ageing):
        hold = None
    elif has_jobs and waited > state.settings.ageing / 10:
        hold = replace(hold, since=draft.now)
    if hold is not state.hold:
        draft.actions.append(SetHold(hold))
    return hold


def _could_be_paused(room: Room, size: int, spare_ram: float) -> bool:
    """Were all jobs gone."""
    idle_to_park = max(0, size - room.free - sum(job.held for job in _jobs(room)))
    firm = room.unshared + sum(job.promised for job in _jobs(room))
    return size <= firm or (room.gpu.may_park and size + idle_to_park <= spare_ram)


def _in_the_way(room: Room, job: QueuedJob, spare_ram: float) -> list[Claim] | None:
    """The jobs that would have to go, those that end soonest; None if that would not be enough."""
    size = job.share.size.of(room.gpu.usable)
    if room.gpu.booked_for if job.guaranteed else not _could_be_paused(room, size, spare_ram):
        return None
    short, found = size - (room.unshared if job.guaranteed else room.most_to_lend()), []
    for other in sorted(_jobs(room), key=lambda other: _left(other, room.now)):
        frees = other.promised if job.guaranteed else other.held_after_parks
        if short > 0 and (frees or (other.paused and not job.guaranteed)):
            found.append(other)
            short -= frees
    return found if short <= 0 else None


def _is_worth_moving(jobs: list[Claim], job: QueuedJob, usable: int, now: float) -> bool:
    """The gain is the big job's wait, and the loss their work, each by the memory that it takes."""
    size = job.share.size.count * job.share.size.of(usable)
    if not jobs or not all(
        other.movable and not other.stopping and _size(other) * other.count < size for other in jobs
    ):
        return False
    loss = sum(_size(other) * other.count * (other.ran_for(now) + RESTART_COST) for other in jobs)
    return size * max(_left(other, now) for other in jobs) > loss


def make_room(
    draft: Draft, rooms: list[Room], job: QueuedJob, aged: bool, spare_ram: float
) -> Hold | None:
    """Among GPUs where only jobs are in its way: those that can be cleared at once, or soonest.

    `spare_ram` is what there would be with no jobs.
    """
    suited = (room for room in rooms if suits(room.gpu, job.share))
    blockers = {
        room: found for room in suited if (found := _in_the_way(room, job, spare_ram)) is not None
    }

    def soonest(room: Room) -> float:
        return max((_left(other, draft.now) for other in blockers[room]), default=0)

    def cheapest(room: Room) -> tuple[bool, float]:
        lost = sum(_size(other) * other.ran_for(draft.now) for other in blockers[room])
        return not all(other.movable for other in blockers[room]), lost

    def choose(order: list[Room]) -> list[Room]:
        return [draft.rooms[g.uuid] for g in alike((r.gpu for r in order), job.share.size.count)]

    if not (chosen := choose(sorted(blockers, key=cheapest))):
        return None
    moved = {other.id: (room, other) for room in chosen for other in blockers[room]}
    others, homes = [other for _, other in moved.values()], [r for r in rooms if r not in chosen]
    if _is_worth_moving(others, job, chosen[0].gpu.usable, draft.now) and _has_homes(others, homes):
        for room, other in moved.values():
            room.act(other.id, Requeue(other.id, move=True))
    elif aged:
        chosen = choose(sorted(blockers, key=soonest))
    else:
        return None
    draft.actions.append(
        SetHold(hold := Hold(job.id, tuple(r.gpu.uuid for r in chosen), draft.now))
    )
    return hold
