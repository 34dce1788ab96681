"""Turns the broker's records into the frozen state that the policy reads."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from ...policy.model.state import NEVER, Activity, Claim, Phase, Process
from ..settings import Options
from ..system import clock, procfs
from .records import ClaimRecord, ProcessRecord


def _together(activities: Iterable[Activity]) -> Activity:
    last_at, cell_at, busy = NEVER, NEVER, False
    for activity in activities:
        if activity.last_at > last_at:
            last_at = activity.last_at
        if activity.cell_at > cell_at:
            cell_at = activity.cell_at
        busy |= activity.busy
    return Activity(last_at, cell_at, busy)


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
    if claim.kind == "job" or not _lendable(claim, options) or ungated:
        return math.inf
    return options.idle_after if claim.idle_after is None else claim.idle_after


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
            families[pid].append(activity)
    kernel_of = {}
    for process in claim.processes if families else ():
        if kernel := next(filter(families.__contains__, process.lineage), None):
            kernel_of[process.pid] = kernel
            families[kernel].append(Activity(process.worked_at))
    return {kernel: _together(members) for kernel, members in families.items()}, kernel_of


def _claim_state(claim: ClaimRecord, options: Options, of_processes: list[object]) -> Claim:
    """When one process of a hundred changes, the others' last states are used again."""
    activities, kernel_of = _kernels_activities(claim)
    for record, own in zip(claim.processes, of_processes, strict=True):
        shared = activities.get(kernel_of.get(record.pid, 0))
        version = own, shared, claim.version
        if record.snapshot.version != version:
            activity = shared or Activity(record.worked_at)
            record.snapshot.keep(version, _process(record, claim, options, activity))
    processes = tuple(record.snapshot.value for record in claim.processes)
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
        activity=_together([*activities.values(), *(process.activity for process in processes)]),
        processes=processes,
        compute=claim.compute,
        restartable=claim.restartable and not claim.ended,
        stopping=claim.stop_by is not None,
        kept_until=time.monotonic() + claim.kept_until - time.time() if claim.kept_until else NEVER,
    )


def on_each_gpu(claim: Claim) -> Iterable[Claim]:
    """Return a claim once for each of its GPUs, as the policy expects."""
    return (replace(claim, gpu=uuid) for uuid in claim.gang) if claim.gang else (claim,)
