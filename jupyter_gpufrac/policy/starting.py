"""Which queued jobs start, and where."""

from dataclasses import replace

from .admission import choose_gpu, has_time_for, sizes_on, suits, unshared
from .demands import Demand, Kind, Right
from .room import Clearance, Room
from .state import Claim, QueuedJob


def start_jobs(rooms: list[Room], queue: tuple[QueuedJob, ...]) -> None:
    """In order of arrival; a job that does not fit lets later ones pass."""
    rooms = [r for r in rooms if r.gpu.lends and not (r.gpu.drained or r.gpu.booking_on)]
    hopeless = set()
    for job in sorted(queue, key=lambda job: job.since):
        shape = job.share.size.text, job.share.limit.text, job.share.compute, job.guaranteed
        if shape not in hopeless and not _place(rooms, job):
            hopeless.add(shape)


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
    )


def _option(room: Room, job: QueuedJob) -> tuple[Claim, Clearance] | None:
    claim = _claim_for(room, job)
    right = Right.GUARANTEE if job.guaranteed else Right.LOAN
    if not claim.held or claim.held <= room.free:
        return claim, Clearance([], [])
    clearance = room.clearance(Demand(Kind.RESERVE, right, job.since, job.id), claim.held)
    return None if clearance.victims is None else (claim, clearance)


def _place(rooms: list[Room], job: QueuedJob) -> bool:
    """On the GPU where least must be parked, then where it is least likely to be paused."""
    if not job.guaranteed and job.reserves:
        rooms = [r for r in rooms if job.share.size.of(r.gpu.usable) <= r.most_to_lend()]
    unpromised_on = {room.gpu: unshared(room.gpu, room.claims.values()) for room in rooms}
    if job.guaranteed:
        fitting = {
            room.gpu: room.claims.values()
            for room in rooms
            if has_time_for(job.share, room.claims.values())
            and job.share.size.of(room.gpu.usable) <= unpromised_on[room.gpu]
        }
        gpu = choose_gpu(fitting, job.share)
        rooms = [room for room in rooms if room.gpu == gpu]
    options = []
    for room in rooms:
        if not (option := suits(room.gpu, job.share) and _option(room, job)):
            continue
        claim, clearance = option
        parked = sum(victim.size for victim in clearance.victims or ())
        # When the owner comes back, both sides of the swap are in host RAM at once.
        if claim.borrows and not (room.gpu.may_park and claim.held + parked <= room.ram.spare):
            if claim.held > unpromised_on[room.gpu]:
                continue
            # It could never be paused, so it takes only room that is promised to nobody.
            compute = replace(claim.compute, share=None)
            claim = replace(claim, guarantee=claim.held, compute=compute, restartable=False)
        waits = bool(claim.held) and claim.held > room.free
        promised = room.gpu.usable - unpromised_on[room.gpu]
        options.append(((parked, waits, promised, room.free), room, claim, clearance))
    if not options:
        return False
    (_, waits, *_), room, claim, clearance = min(options, key=lambda option: option[0])
    if waits:
        room.clear(clearance, claim.held)
    else:
        room.start(claim)
    return True
