"""Keeps each process's record in step with what its gate reports."""

import asyncio
import secrets
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from tornado.iostream import IOStream, StreamClosedError

from ...common import environment
from ...common.text import printable
from ...gpu.host import SPARE_RAM, ram_available_to
from ...policy.admission.guarantees import owed_ram
from ...policy.memory.estimates import reach
from ...policy.model.share import Compute
from ...policy.model.state import Phase
from ..devices import footprints
from ..gate.link import Link, Report
from ..gate.time_slicer import UNHEARD_AFTER
from ..gate.views import FEW_PROCESSES, refresh, show_views
from ..jobs import meter
from ..node import Node
from ..parking.blocked_calls import can_be_watched
from ..store.records import ClaimRecord, ProcessRecord
from ..system import procfs
from ..system.log import log
from ..system.tasks import spawn
from . import leftovers, standing
from .callers import Caller
from .logins import admit_login

BACK_AT_WORK_AFTER = 2.0  # the loop may be resting, and should now watch NVML more closely
NO_CLAIM = "the GPU share of this process has ended. Restart your server, or submit the job again."


class Past(NamedTuple):
    """What a gate remembers of its claim."""

    gpu: str
    limit: int
    others: int


async def serve(
    node: Node, stream: IOStream, caller: Caller, past: Past, version: int, release: str
) -> None:
    """Follow one gate until its link ends."""
    link = Link(stream, version, release)
    with suppress(StreamClosedError):  # its process has just ended
        stream.write(b"HTTP/1.1 101 Switching Protocols\r\n\r\n")
    if not await link.read():
        return
    news = ""
    if caller.login:  # another of its processes may have come or gone meanwhile
        claim = node.store.claim_by_secret(environment.LOGIN, caller.uid)
        if past.gpu:
            claim = claim if claim and claim.visible == past.gpu else None
        elif claim is None:
            claim, news = admit_login(node, caller)
        caller = replace(caller, claim=claim)
    caller = replace(caller, claim=_on_the_right_gpu(node, caller.claim, past))
    process = _attach(node, link, caller, past)
    if process and news:
        link.order(f"say {printable(news)[:400]}")
    if process is None:
        while (
            node.passive and node.mover.guards
        ):  # it will go on with no gate, and could not be held
            await node.signals.until(lambda: not node.mover.guards, 1)
        link.order(f"deny {news or NO_CLAIM}")
        await link.read()
        link.close()
        return
    before, heard_before = Report(), link.heard_at
    while node.store.tracks(process) and process.link is link:
        _take_report(node, process, link, before, heard_before)
        before, heard_before, trims = link.report, link.heard_at, link.trims_done
        if not await link.read():
            break
        if link.trims_done > trims:
            node.signals.wake()
    if process.link is link:
        node.store.update(process, link=None, checked_at=time.monotonic())
        _keep_time(node, process)
        # One that is running has exited or exec'd. Any other is kept until it is seen to be dead.
        if process.phase is Phase.RUNNING:
            node.store.drop_process(process)
        node.signals.wake()


def _on_the_right_gpu(node: Node, claim: ClaimRecord | None, past: Past) -> ClaimRecord | None:
    """Choose the GPU for a new process's claim, or check it for a process that links again."""
    if not (claim and claim.floats and node.store.tracks(claim)):
        return claim
    uuids = past.gpu.split(",")
    if not past.gpu:
        standing.at_first_call(node, claim)
    elif set(uuids) != set(claim.gpus) and not standing.follow_its_process(node, claim, uuids):
        return None
    return claim


def _orphan(node: Node, report: Report, caller: Caller, past: Past) -> ClaimRecord | None:
    """For a process whose claim went with a lost ledger. It goes on as a borrower."""
    uuids = list(dict.fromkeys(past.gpu.split(",")))
    watches = [node.gpus[uuid] for uuid in uuids if uuid in node.gpus]
    seen = report.closed or footprints.is_on_gpu(caller.pid, watches)
    if not (len(watches) == len(uuids) and report.used and seen):
        return None
    usable, several = watches[0].device.usable, len(uuids) > 1
    # It is not saved yet. If this broker dies too, the next one must find an orphan again.
    claim = node.store.add_claim(
        save=False,
        gated=node.options.use_gate,
        id=f"nb-{secrets.token_hex(4)}",
        kind="notebook",
        user=caller.user,
        uid=caller.uid,
        gpu=uuids[0],
        gang=uuids if several else [],
        guarantee=0,
        limit=min(past.limit, usable * len(uuids)),
        reservation=usable if several else 0,
        reserved=several and not report.closed,
        created=time.time(),
        ended=True,
    )
    log.warning(
        "Process %d is not in the broker's records, so it goes on with borrowed memory", caller.pid
    )
    return claim


def _attach(node: Node, link: Link, caller: Caller, past: Past) -> ProcessRecord | None:
    identity = procfs.identity(caller.pid)
    process = node.store.processes.get(caller.pid)
    report = link.report
    claim, orphaned = caller.claim, False
    if process and past.gpu and (caller.login or not claim):
        claim = node.store.claims[process.claim]  # an orphan, whose secret is not its new claim's
    if process:
        started_over = process.left_by or (process.phase is not Phase.RUNNING and not report.closed)
        if started_over or process.id != identity or not claim or process.claim != claim.id:
            node.store.drop_process(process)
            process = None
    if process is None:
        if identity and claim is None:
            claim = _orphan(node, report, caller, past)
            orphaned = claim is not None
        if not (identity and claim and claim.id in node.store.claims and claim.gpu in node.gpus):
            return None
        on_gpu = orphaned or footprints.is_on_gpu(caller.pid, node.gpus.of(claim))
        if not on_gpu and (claim.ended or report.grant or report.pinned):
            return None
        process = node.store.add_process(identity, claim)
        if orphaned and report.closed:
            node.store.update(process, counted=report.used, excess=min(past.others, claim.limit))
            node.mover.orphans.append(process)
    if report.grant > node.store.claims[process.claim].most.limit and not process.unbound:
        node.store.drop_process(process)
        return None
    if process.link:
        process.link.close()
    node.store.update(process, link=link, escaped=False)
    node.store.update(process, watched=can_be_watched(process.pid, node.gpus))
    link.order(f"mark {leftovers.mark_of(process.id)}")
    open_if_unenforced(node, process)
    gpu = node.store.claims[process.claim].gpu
    has_time_slices = any(each.compute != Compute() for each in node.store.claims_on(gpu))
    if has_time_slices and gpu in node.gpus:
        node.review_time_slices(gpu)  # before its first launch
    if process.phase is Phase.RUNNING and process not in node.mover.orphans:
        link.open_gate()  # a broker may have died between closing the gate and the park
    elif process.phase is Phase.PARKED:
        link.order("parked")
    elif process.phase is Phase.LOST:
        link.order("lost")
    if past.gpu or has_time_slices or node.store.claims[process.claim].slot:
        node.signals.wake()  # otherwise no plan changes until it asks for memory
    return process


def open_if_unenforced(node: Node, process: ProcessRecord) -> None:
    """Open a gate while gpufrac is disabled, and on MIG, where the instance is the limit.

    A gate that was opened for a while is bound again once gpufrac is enabled.
    """
    if not node.store.tracks(process):
        return  # it has ended during a restore that it had to wait for
    is_open = node.passive or bool(node.store.claims[process.claim].slot)
    if is_open:
        node.store.update(process, unbound=True)
    if not process.unbound:
        return
    later = partial(open_if_unenforced, node, process)
    if is_open and any(guard.puts_off_unbinding(process, later) for guard in node.mover.guards):
        return
    if process.link:
        process.link.unbind(is_open)


def _keep_time(node: Node, process: ProcessRecord) -> None:
    claim = node.store.claims.get(process.claim)
    if claim and claim.gpu in node.time_slicers:
        node.time_slicers[claim.gpu].step()


def _take_report(
    node: Node, process: ProcessRecord, link: Link, before: Report, heard_before: float
) -> None:
    report, now, claim = link.report, time.monotonic(), node.store.claims[process.claim]
    if (report.wants_slice, report.slices_ended) != (before.wants_slice, before.slices_ended):
        _keep_time(node, process)  # first, since the GPU is idle meanwhile
    elif link.wants_slice and now - heard_before > UNHEARD_AFTER:
        _keep_time(node, process)  # it may have been stopped, and given up on
    changes: dict[str, Any] = {"counted": link.used}
    if process.unbound and not link.unbound and report.grant <= claim.most.limit:
        changes["unbound"] = False
    if report.worked and not report.waiting:
        if now - process.worked_at > BACK_AT_WORK_AFTER:
            node.signals.wake()
        changes["worked_at"] = now
    if link.comparison and link.has_done(link.comparison[0]):
        if process.phase is Phase.RUNNING:
            changes["excess"] = max(0, link.comparison[1] - link.peak)
        link.comparison = None
    if not process.resume_asked:
        changes["woken_at"] = (process.woken_at or now) if report.waiting else None
    node.store.update(process, **changes)
    meter.measure(node.store, claim)
    if report.polls > before.polls and not link.polling:
        link.polling = True
        spawn(_answer_poll(node, process, link))
    if not link.has_view or len(claim.processes) <= FEW_PROCESSES:
        show_views(node.gpus, claim, process)
    node.signals.tell(claim.user)
    if report.closed > before.closed and claim.reservation:
        node.signals.wake()  # the unused part of its reservation has just come free
    if link.want or link.pinning or report.waiting != before.waiting:
        if (report.waiting > before.waiting or report.ask != before.ask) and not claim.gang:
            node.signals.hurried.add(claim.gpu)
        node.signals.wake()


async def reach_of(node: Node, process: ProcessRecord) -> tuple[int, int]:
    """Return how much more GPU memory a process could allocate now, and how much host RAM."""
    claim = node.store.claims[process.claim]
    bursts = claim.limit > max(claim.guarantee, claim.reservation)
    await refresh(list(node.store.claims_on(claim.gpu)) if bursts else [claim])
    available = await asyncio.to_thread(ram_available_to, process.pid, node.jobs.cgroups.parents)
    if not (node.store.tracks(process) and claim.gpu in node.gpus):
        return 0, 0
    node.store.update(process, host_ram=available - SPARE_RAM)
    state, known = node.snapshot(), node.state_of(claim)
    ram = min(process.host_ram, state.host_ram - owed_ram(state))
    return reach(state, known, known.process(process.pid), time.monotonic()), int(max(0, ram))


async def _answer_poll(node: Node, process: ProcessRecord, link: Link) -> None:
    answered = 0
    while answered < link.report.polls and node.store.tracks(process):
        answered, claim = link.report.polls, node.store.claims[process.claim]
        more, ram = await reach_of(node, process)
        show_views(node.gpus, claim, process)
        link.order(f"room {process.counted + more} {ram}")
        link.order(f"polled {answered}")
    link.polling = False
