"""Keeps each process's record in step with what its gate reports."""

import asyncio
import secrets
import time
from dataclasses import replace
from typing import NamedTuple

from tornado.iostream import IOStream

from ...common import environment
from ...common.text import printable
from ...gpu.host import SPARE_RAM, ram_available_to
from ...policy.memory.budget import owed_ram
from ...policy.memory.estimates import reach
from ...policy.model.share import Compute
from ...policy.model.state import NEVER, Phase
from .. import maintenance
from ..claims import leftovers
from ..claims.admission import admit_login
from ..claims.callers import Caller
from ..devices import footprints
from ..node import Node
from ..store.records import ClaimRecord, ProcessRecord
from ..store.snapshot import claim_state, review_turns, snapshot
from ..system import procfs
from .link import Link, Report
from .time_slicer import UNHEARD_AFTER

BACK_AT_WORK_AFTER = 2.0  # the loop may be resting, and should now watch NVML more closely
# In a claim with more processes, each is told what the others use only when it asks.
FEW_PROCESSES = 4
NO_CLAIM = "the GPU share of this process has ended. Restart your server, or submit the job again."


class Past(NamedTuple):
    """What a gate remembers of its claim."""

    gpu: str
    limit: int
    others: int


async def serve(node: Node, stream: IOStream, caller: Caller, past: Past, version: int) -> None:
    """Follow one gate until its link ends."""
    link = Link(stream, version)
    stream.write(b"HTTP/1.1 101 Switching Protocols\r\n\r\n")
    if not await link.read():
        return
    news = ""
    if caller.login:  # another of its processes may have come or gone meanwhile
        claim = node.claim_by_secret(environment.LOGIN, caller.uid)
        if past.gpu:
            claim = claim if claim and claim.visible == past.gpu else None
        elif claim is None:
            claim, news = admit_login(node, caller)
        caller = replace(caller, claim=claim)
    process = _attach(node, link, caller, past)
    if process and news:
        link.order(f"say {printable(news)[:400]}")
    if process is None:
        while node.passive and node.guards:  # it will go on with no gate, and could not be held
            await node.until(lambda: not node.guards, 1)
        link.order(f"deny {news or NO_CLAIM}")
        await link.read()
        link.close()
        return
    before, heard_before = Report(), link.heard_at
    while node.tracks(process) and process.link is link:
        _take_report(node, process, link, before, heard_before)
        before, heard_before, trims = link.report, link.heard_at, link.trims_done
        if not await link.read():
            break
        if link.trims_done > trims:
            node.wake()
    if process.link is link:
        process.link, process.checked_at = None, time.monotonic()
        _keep_time(node, process)
        # One that is running has exited or exec'd. Any other is kept until it is seen to be dead.
        if process.phase is Phase.RUNNING:
            node.drop_process(process)
        node.wake()


def _orphan(node: Node, report: Report, caller: Caller, past: Past) -> ClaimRecord | None:
    """For a process whose claim went with a lost ledger. It goes on as a borrower."""
    uuids = list(dict.fromkeys(past.gpu.split(",")))
    watches = [node.cards[uuid] for uuid in uuids if uuid in node.cards]
    seen = report.closed or footprints.is_on_gpu(caller.pid, watches)
    if not (len(watches) == len(uuids) and report.used and seen):
        return None
    usable, several = watches[0].card.usable, len(uuids) > 1
    claim = node.new_claim(
        id=f"nb-{secrets.token_hex(4)}",
        kind="notebook",
        user=caller.user,
        uid=caller.uid,
        gpu=uuids[0],
        gang=uuids * several,
        guarantee=0,
        limit=min(past.limit, usable * len(uuids)),
        reservation=usable * several,
        reserved=several and not report.closed,
        created=time.time(),
        ended=True,
    )
    node.log.warning("Process %d is not in the ledger, and goes on as a borrower", caller.pid)
    return claim


def _attach(node: Node, link: Link, caller: Caller, past: Past) -> ProcessRecord | None:
    identity, process, report = (
        procfs.identity(caller.pid),
        node.processes.get(caller.pid),
        link.report,
    )
    claim, orphaned = caller.claim, False
    if process and past.gpu and (caller.login or not claim):
        claim = node.claims[process.claim]  # an orphan, whose secret is not its new claim's
    if process:
        started_over = process.left_by or (process.phase is not Phase.RUNNING and not report.closed)
        if started_over or process.id != identity or not claim or process.claim != claim.id:
            node.drop_process(process)
            process = None
    if process is None:
        if identity and claim is None:
            orphaned = bool(claim := _orphan(node, report, caller, past))
        if not (identity and claim and claim.id in node.claims and claim.gpu in node.cards):
            return None
        on_card = orphaned or footprints.is_on_gpu(caller.pid, node.cards_of(claim))
        if not on_card and (claim.ended or report.grant or report.pinned):
            return None
        process = node.add_process(identity, claim)
        if orphaned and report.closed:
            process.counted, process.excess = report.used, min(past.others, claim.limit)
            node.orphans.append(process)
    if report.grant > node.claims[process.claim].most.limit and not process.unbound:
        node.drop_process(process)
        return None
    if process.link:
        process.link.close()
    process.link, process.escaped = link, False
    link.order(f"mark {leftovers.mark_of(process.id)}")
    maintenance.tell_gate(node, process)
    gpu = node.claims[process.claim].gpu
    has_turns = any(each.compute != Compute() for each in node.claims_on(gpu))
    if has_turns and gpu in node.cards:
        review_turns(node, gpu)  # before its first launch
    if process.phase is Phase.RUNNING and process not in node.orphans:
        link.open_gate()  # a broker may have died between closing the gate and the park
    elif process.phase is Phase.PARKED:
        link.order("parked")
    elif process.phase is Phase.LOST:
        link.order("lost")
    if past.gpu or has_turns or node.claims[process.claim].slot:
        node.wake()  # otherwise no plan changes until it asks for memory
    return process


def _keep_time(node: Node, process: ProcessRecord) -> None:
    claim = node.claims.get(process.claim)
    if claim and claim.gpu in node.timekeepers:
        node.timekeepers[claim.gpu].step()


def _take_report(
    node: Node, process: ProcessRecord, link: Link, before: Report, heard_before: float
) -> None:
    report, now, claim = link.report, time.monotonic(), node.claims[process.claim]
    if (report.wants_turn, report.turns_ended) != (before.wants_turn, before.turns_ended):
        _keep_time(node, process)  # first, since the card is idle meanwhile
    elif link.wants_turn and now - heard_before > UNHEARD_AFTER:
        _keep_time(node, process)  # it may have been stopped, and given up on
    process.counted = link.used
    if process.unbound and not link.unbound and report.grant <= claim.most.limit:
        process.unbound = False
        node.ledger.save(process)
    if report.worked and not report.waiting:
        if now - process.worked_at > BACK_AT_WORK_AFTER:
            node.wake()
        process.worked_at = now
    if link.comparison and link.has_done(link.comparison[0]):
        if process.phase is Phase.RUNNING:
            process.excess = max(0, link.comparison[1] - link.peak)
        link.comparison = None
    if not process.resume_asked:
        process.woken_at = (process.woken_at or now) if report.waiting else None
    if report.polls > before.polls and not link.polling:
        link.polling = True
        node.spawn(_answer_poll(node, process, link))
    if not link.has_view or len(claim.processes) <= FEW_PROCESSES:
        show_views(node, claim, process)
    node.tell(claim.user)
    if report.closed > before.closed and claim.reservation:
        node.wake()  # the unused part of its reservation has just come free
    if link.want or link.pinning or report.waiting != before.waiting:
        if (report.waiting > before.waiting or report.ask != before.ask) and not claim.gang:
            node.hurried.add(claim.gpu)
        node.wake()


def show_views(node: Node, claim: ClaimRecord, asker: ProcessRecord | None = None) -> None:
    """A process waits in cuInit for its first."""
    if claim.gpu not in node.cards or claim.clear_by > NEVER:
        return
    total, context = sum(p.used for p in claim.processes), node.cards[claim.gpu].context
    shared = int(len(claim.processes) > 1)
    guarantee = 0 if claim.deferred else claim.guarantee
    may_pin_all = (claim.restartable and not claim.ended) or (claim.gang and guarantee)
    terms = f"{max(guarantee, claim.reservation)} {claim.limit if may_pin_all else guarantee}"
    few = len(claim.processes) <= FEW_PROCESSES
    about_claim, about_process = f"{claim.visible} {claim.limit}", f"{context} {shared}"
    for p in [asker] if asker and not few else claim.processes:
        if p.link:
            others = max(0, total - p.counted)
            p.link.show(about_claim, others, about_process, terms, exact=few or p is asker)


async def refresh(claims: list[ClaimRecord]) -> None:
    """Have every gate of these claims report now."""
    await asyncio.gather(*(p.link.confirm() for claim in claims for p in claim.processes if p.link))


async def room_of(node: Node, process: ProcessRecord) -> tuple[int, int]:
    """How much more GPU memory the process could allocate now, and how much more host RAM."""
    claim = node.claims[process.claim]
    bursts = claim.limit > max(claim.guarantee, claim.reservation)
    await refresh(list(node.claims_on(claim.gpu)) if bursts else [claim])
    available = await asyncio.to_thread(ram_available_to, process.pid, node.job_groups.parents)
    if not (node.tracks(process) and claim.gpu in node.cards):
        return 0, 0
    process.host_ram = available - SPARE_RAM
    state, known = snapshot(node), claim_state(claim, node.options)
    ram = min(process.host_ram, state.host_ram - owed_ram(state))
    return reach(state, known, known.process(process.pid), time.monotonic()), int(max(0, ram))


async def _answer_poll(node: Node, process: ProcessRecord, link: Link) -> None:
    answered = 0
    while answered < link.report.polls and node.tracks(process):
        answered, claim = link.report.polls, node.claims[process.claim]
        more, ram = await room_of(node, process)
        show_views(node, claim, process)
        link.order(f"room {process.counted + more} {ram}")
        link.order(f"polled {answered}")
    link.polling = False
