"""Where one queued job goes: where the parks are quickest, it is least likely to be paused, and it
adds least waste, in that order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

from ..admission.guarantees import alike, choose_gpu, has_time_for, sizes_on, suits
from ..admission.packing import added_waste, mix_on
from ..memory.budget import Clearance, Room
from ..memory.requests import Demand, Kind, Right
from ..model.state import Claim, QueuedJob

MIX_FROM = 32  # so many queued jobs stand for the usual ones


class Cause(Enum):
    STARTED = "started"
    CLEARING = "clearing"  # room is being made
    ROOM = "room"
    RAM = "ram"  # it could not be paused again
    PROMISED = "promised"  # no card has that much left to guarantee
    HELD = "held"  # for another job
    CLOSED = "closed"  # no card that suits it takes jobs
    INSTANCE = "instance"  # on MIG, none is free and none can be made
    NEXT = "next"  # likewise, and a slot is held for it


@dataclass(frozen=True)
class _Option:
    room: Room
    claim: Claim
    clearance: Clearance
    waits: bool  # for memory that is not free yet


def _claim_for(room: Room, job: QueuedJob) -> Claim:
    size, limit = sizes_on(room.gpu, job.share)
    return Claim(
        id=job.id,
        gpu=room.gpu.uuid,
        guarantee=size if job.guaranteed else 0,
        limit=limit,
        job=True,
        reservation=size if job.reserves else 0,
        reserved=job.reserves,
        since=job.since,
        compute=job.share.compute,
        restartable=job.restartable and not job.guaranteed,
        user=job.user,
        model=job.share.model,
        time_limit=job.time_limit,
        running_since=room.now,
        in_line_since=min(room.now, job.first_since),
    )


def _option(room: Room, job: QueuedJob, demand: Demand) -> _Option | None:
    claim = _claim_for(room, job)
    if not claim.held or claim.held <= room.free_for(demand):
        return _Option(room, claim, Clearance(demand, [], []), waits=False)
    clearance = room.clearance(demand, claim.held)
    return None if clearance.victims is None else _Option(room, claim, clearance, waits=True)


def _can_promise(rooms: list[Room], job: QueuedJob) -> list[Room]:
    rooms = [room for room in rooms if has_time_for(job.share, room.claims.values())]
    rooms = [room for room in rooms if job.share.size.of(room.gpu.usable) <= room.unshared]
    if job.share.size.count > 1:
        return rooms
    gpu = choose_gpu({room.gpu: room.claims.values() for room in rooms}, job.share)
    return [room for room in rooms if room.gpu == gpu]


def _pausable(options: Sequence[_Option], job: QueuedJob) -> bool:
    """When the owner comes back, both sides of the swap are in host RAM at once."""
    ram = sum(option.claim.held + option.clearance.new_ram for option in options)
    spare = options[0].room.draft.spare_ram
    own = sum(option.claim.held for option in options)
    within_its_limit = own <= job.host_ram or job.restartable
    return ram <= spare and within_its_limit and all(option.room.gpu.may_park for option in options)


def _without_borrowing(options: Sequence[_Option]) -> list[_Option]:
    """One that could never be paused takes only room that is promised to nobody."""
    if any(option.claim.held > option.room.unshared for option in options):
        return []
    claim = options[0].claim
    compute = replace(claim.compute, share=None)
    firm = replace(claim, guarantee=claim.held, compute=compute, restartable=False)
    return [replace(option, claim=replace(firm, gpu=option.claim.gpu)) for option in options]


def place(rooms: list[Room], job: QueuedJob, queue: Sequence[QueuedJob], aged: bool) -> Cause:
    """Start it, or begin to make room for it, or say why not."""
    size, right = job.share.size, Right.GUARANTEE if job.guaranteed else Right.LOAN
    demand = Demand(
        Kind.RESERVE, right, job.since, job.id, None, job.first_since if aged else math.inf
    )
    rooms = [room for room in rooms if suits(room.gpu, job.share)]
    if job.guaranteed:
        if len(rooms := _can_promise(rooms, job)) < size.count:
            return Cause.PROMISED
    else:
        rooms = [room for room in rooms if size.of(room.gpu.usable) <= room.most_for(demand)]
        rooms = [r for r in rooms if not r.is_too_soon_for(demand, size.of(r.gpu.usable))]

    def cost(option: _Option) -> tuple[float, ...]:
        room, usable = option.room, option.room.gpu.usable
        if usable not in (mixes := room.draft.mixes):
            usual = queue[:: len(queue) // MIX_FROM + 1]
            mixes[usable] = mix_on(usable, (each.share.size.of(usable) for each in usual))
        waste = added_waste(mixes[usable], usable, room.most_to_lend(), option.claim.held)
        promised = room.gpu.usable - room.unshared
        parks = sum(room.gpu.costs.park.of(v.size) for v in option.clearance.victims or ())
        return parks, option.waits, promised, waste, room.free

    if size.count == 1 and not job.guaranteed:  # where nobody need be parked comes first anyway
        roomy = [room for room in rooms if size.of(room.gpu.usable) <= room.free_for(demand)]
        rooms = roomy if roomy and all(room.gpu.may_park for room in roomy) else rooms
    options = [option for room in rooms if (option := _option(room, job, demand))]
    if len(options) > 1:
        options.sort(key=cost)
    choices = [[option] for option in options]
    if size.count > 1:
        gang = alike((option.room.gpu for option in options), size.count)
        by_uuid = {option.room.gpu.uuid: option for option in options}
        choices = [[by_uuid[gpu.uuid] for gpu in gang]] if gang else []
    for chosen in choices:
        if job.guaranteed or _pausable(chosen, job) or (chosen := _without_borrowing(chosen)):
            return _take(chosen)
    return Cause.RAM if choices else Cause.ROOM


def _take(options: list[_Option]) -> Cause:
    if any(option.waits for option in options):
        for option in options:
            option.room.clear(option.clearance, option.claim.held)
        return Cause.CLEARING
    gang = tuple(option.room.gpu.uuid for option in options) if len(options) > 1 else ()
    options[0].room.start(replace(options[0].claim, gang=gang))
    return Cause.STARTED
