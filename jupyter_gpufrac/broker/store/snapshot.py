"""Turns the broker's records into the frozen state that the policy reads."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ...policy.model.state import NEVER, Activity, Claim, Phase, Process
from ..settings import Options
from ..system import clock, procfs
from .records import ClaimRecord, ProcessRecord


def _together(activities: Sequence[Activity]) -> Activity:
    if len(activities) < 2:
        return activities[0] if activities else Activity()
    worked = [activity.worked_at for activity in activities if activity.worked_at is not None]
    at_work = [activity for activity in activities if activity.worked_at != NEVER]
    return Activity(
        last_at=max(activity.last_at for activity in activities),
        cell_at=max(activity.cell_at for activity in activities),
        busy=any(activity.busy for activity in activities),
        worked_at=max(worked) if len(worked) == len(activities) else None,
        rests=bool(at_work) and all(activity.rests for activity in at_work),
    )


def _own_activity(process: ProcessRecord) -> Activity:
    worked_at = process.worked_at if process.watched else None
    rests = process.rests_since >= process.worked_at
    return Activity(process.worked_at, worked_at=worked_at, rests=rests)


def _lendable(claim: ClaimRecord, options: Options) -> bool:
    return claim.gated or options.park_ungated


def _process(p: ProcessRecord, claim: ClaimRecord, options: Options, activity: Activity) -> Process:
    link = p.link
    silent = claim.gated and not p.left_by and (link is None or link.silent)
    pinned = bool(link.pinned) if link else p.escaped or not _lendable(claim, options)
    suspended = bool(link) and silent and p.phase is Phase.RUNNING and procfs.suspended(p.pid)
    job_was_restartable = claim.restartable and claim.ended
    return Process(
        pid=p.pid,
        phase=p.phase,
        used=p.used,
        grant=link.grant + p.excess if link else 0,
        want=link.want + p.excess if link and link.want else 0,
        pinning=bool(link and link.pinning),
        asked_at=link.asked_at if link else NEVER,
        pinned=pinned or bool(p.left_by),
        expendable=bool(p.left_by or (job_was_restartable and (pinned or claim.slot))),
        stopping=p.kill_at > NEVER,
        queued=p.queued_move is not None,
        suspended=suspended,
        activity=activity,
        # Once its server is gone, nothing could ever speak for an ungated process.
        woken_at=p.moved_at if claim.ended and not claim.gated else p.woken_at,
        park_asked=p.park_asked,
        closing=bool(link and p.phase is Phase.PARKING and not link.report.closed),
        capturing=bool(link and p.phase is Phase.PARKING and link.capturing),
        parked_at=p.parked_at,
        moved_at=p.moved_at,
        trimmed_at=link.trimmed_at if link else math.inf,
        stuck_until=math.inf if silent and not suspended else p.stuck_until,
        grace_until=p.grace_until,
        served_at=p.served_at,
        keeps_turn=p.keeps_turn,
        rest_until=p.rest_until,
        host_ram=p.host_ram,
    )


def _idle_after(claim: ClaimRecord, options: Options) -> float:
    ungated = not claim.gated and (claim.ended or claim.slot)  # nothing could ask for it back
    if not _lendable(claim, options) or ungated:
        return math.inf
    if claim.kind == "job":
        return math.inf if claim.idle_after is None or claim.external else claim.idle_after
    return options.idle_after if claim.idle_after is None else claim.idle_after


def _release_after(claim: ClaimRecord, options: Options) -> float:
    seconds = options.release_after if claim.release_after is None else claim.release_after
    return seconds or math.inf


def _version_of(process: ProcessRecord) -> object:
    link = process.link
    if link is None:
        return process.version
    # A link has a version of its own. One that does not answer changes with the clock.
    return process.version, link.version, link.silent and time.monotonic()


def claim_state(claim: ClaimRecord, options: Options) -> Claim:
    """Return a claim as the policy sees it. That is worked out again only after a change."""
    of_processes = [_version_of(process) for process in claim.processes]
    version = claim.version, of_processes
    if claim.snapshot.version != version:
        claim.snapshot.keep(version, _claim_state(claim, options, of_processes))
    return claim.snapshot.value


def _kernels_activities(claim: ClaimRecord) -> tuple[dict[int, Activity], dict[int, int]]:
    """By kernel, its activity together with its children's. And by process, its kernel."""
    families: dict[int, list[Activity]] = defaultdict(list)
    for kernels in claim.kernels.values():
        for pid, activity in kernels.items():
            # Under the gate, cells are no GPU work. Only the kernel's processes can show that.
            families[pid].append(replace(activity, worked_at=NEVER) if claim.gated else activity)
    kernel_of = {}
    for process in claim.processes if families else ():
        if kernel := next(filter(families.__contains__, process.lineage), None):
            kernel_of[process.pid] = kernel
            families[kernel].append(_own_activity(process))
    return {kernel: _together(members) for kernel, members in families.items()}, kernel_of


def _claim_state(claim: ClaimRecord, options: Options, of_processes: list[object]) -> Claim:
    """When one process of a hundred changes, the others' last states are used again."""
    activities, kernel_of = _kernels_activities(claim)
    for record, own in zip(claim.processes, of_processes, strict=True):
        shared = activities.get(kernel_of.get(record.pid, 0))
        version = own, shared, claim.version
        if record.snapshot.version != version:
            activity = shared or _own_activity(record)
            record.snapshot.keep(version, _process(record, claim, options, activity))
    processes = tuple(record.snapshot.value for record in claim.processes)
    parts = [*activities.values(), *(process.activity for process in processes)]
    if claim.kind == "job" and not processes:  # it is not idle while it starts up
        parts.append(Activity(claim.worked_at))
    return Claim(
        id=claim.id,
        gpu=claim.gpu,
        guarantee=0 if claim.deferred else claim.guarantee,
        deferred=claim.guarantee if claim.deferred else 0,
        group=claim.group,
        gang=tuple(claim.gang),
        slot=claim.slot,
        user=claim.user,
        model=claim.model,
        movable=claim.movable and not claim.ended,
        time_limit=claim.time_limit or math.inf,
        ran=claim.ran,
        in_line_since=clock.to_monotonic(claim.in_line_since) if claim.in_line_since else math.inf,
        running_since=claim.running_since and clock.to_monotonic(claim.running_since),
        limit=claim.limit,
        idle_after=_idle_after(claim, options),
        job=claim.kind == "job" and not claim.ended,
        reservation=claim.reservation,
        reserved=claim.reserved,
        since=claim.since,
        moved_at=claim.moved_at,
        activity=_together(parts),
        server=claim.is_server and claim.gated and not claim.external,
        floats=bool(claim.floats) and not (processes or claim.ended or claim.deferred),
        awaited=claim.awaited,
        release_after=_release_after(claim, options),
        worked_at=max([claim.worked_at, *(process.worked_at for process in claim.processes)]),
        standing_since=claim.standing_since,
        groups=tuple(claim.groups),
        booked=claim.booked,
        needs_booking=claim.needs_booking,
        processes=processes,
        compute=claim.compute,
        restartable=claim.restartable and not claim.ended,
        stopping=claim.stop_by is not None,
        kept_until=time.monotonic() + claim.kept_until - time.time() if claim.kept_until else NEVER,
    )
