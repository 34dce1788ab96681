"""What an owner may ask for: to park a notebook server, resume it, keep it, or end its wait."""

import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from ...clients.http import LONG_POLL
from ...errors import BadInput, Unavailable
from ...policy.admission.quotas import keep_for
from ...policy.memory.estimates import is_slow_to_return
from ...policy.model.state import NEVER, Phase
from ..gate.views import refresh
from ..node import Node
from ..store.records import MOVING, ClaimRecord, ProcessRecord
from ..system import procfs
from .explanations import note_on


async def processes_to_move(claim: ClaimRecord, kernel: int | None) -> list[ProcessRecord]:
    """Return the claim's processes that have GPU memory, or only those of one kernel."""
    if claim.kind == "job":
        raise BadInput(
            "A job cannot be parked or resumed by hand: gpufrac does that when it needs to. To "
            "stop the job, cancel it."
        )
    await refresh([claim])
    processes = [p for p in claim.processes if p.used or p.phase is Phase.LOST]
    return [p for p in processes if not kernel or kernel in p.lineage]


def _check_not_lost(chosen: list[ProcessRecord]) -> None:
    for process in chosen:
        if process.phase is Phase.LOST:
            raise Unavailable(
                f"The driver lost the GPU state of process {process.pid}. Restart it."
            )


def check_may_park(node: Node, claim: ClaimRecord) -> None:
    """Refuse if nothing of this claim could be parked."""
    node.require_managing()
    if claim.slot:
        raise Unavailable(
            "A process on a MIG instance cannot be parked. To free the instance, shut down "
            "the kernels that use it."
        )
    if not (claim.gated or node.options.park_ungated):
        raise Unavailable(
            "Parking needs the gate, which is off on this node. Ask your administrator."
        )
    if claim.gpu in node.gpus and node.gpus[claim.gpu].problem:
        raise Unavailable(f"Parking has stopped on this GPU: {node.gpus[claim.gpu].problem}.")


def _ask_to_park(node: Node, process: ProcessRecord) -> None:
    if process.phase is Phase.RUNNING:
        node.store.update(process, park_asked=True, stuck_until=NEVER, grace_until=NEVER)
    elif process.phase in MOVING:
        node.store.update(process, park_asked=True, resume_asked=False)
    elif process.phase is Phase.PARKED:  # the cell that asks is no reason to resume
        now = time.monotonic()
        node.store.update(process, parked_at=now, rests_since=now if process.watched else NEVER)


async def park(node: Node, chosen: list[ProcessRecord], patience: float) -> bool:
    """Ask for these processes to be parked. Return whether that has ended within `patience`."""
    for process in chosen:
        pinned = process.escaped or (process.link and process.link.pinned)
        if pinned or process.stuck_until == math.inf:
            why = note_on(process, None, "", on_mig=False)
            raise Unavailable(f"Process {process.pid} stays on the GPU: {why}.")

    def none_resumes() -> bool:
        return all(process.phase is not Phase.RESUMING for process in chosen)

    def settled() -> bool:
        return not any(p.park_asked or p.phase in MOVING for p in chosen if node.store.tracks(p))

    await node.signals.until(none_resumes, LONG_POLL / 2)
    for process in chosen:
        _ask_to_park(node, process)
    done = await node.signals.until(settled, patience / 2)
    for process in chosen:
        if done and process.phase is Phase.RUNNING and process.problem:
            raise Unavailable(f"Process {process.pid} stays on the GPU: {process.problem}.")
    _check_not_lost(chosen)
    if done and patience and chosen and node.store.tracks(chosen[0]):
        await node.signals.replanned(node.store.claims[chosen[0].claim].gpu)  # so jobs have started
    return done


def _ask_back(node: Node, processes: list[ProcessRecord]) -> None:
    for process in processes:
        node.store.update(process, park_asked=False, rests_since=NEVER)
        if process.phase in (Phase.PARKED, *MOVING):
            woken_at = process.woken_at or time.monotonic()
            node.store.update(process, resume_asked=True, woken_at=woken_at)


def slow_to_return(
    node: Node, claim: ClaimRecord, chosen: list[ProcessRecord]
) -> list[ProcessRecord]:
    """Return those of the processes whose owner would wait long for them."""
    if claim.gpu not in node.gpus:
        return chosen
    state, known, now = node.snapshot(), node.state_of(claim), time.monotonic()
    return [p for p in chosen if is_slow_to_return(state, known, known.process(p.pid), now)]


async def resume(node: Node, chosen: list[ProcessRecord], patience: float) -> bool:
    """Ask for these processes to come back. Return whether they have within `patience`."""
    _ask_back(node, chosen)
    done = await node.signals.until(
        lambda: not any(p.resume_asked and node.store.tracks(p) for p in chosen), patience
    )
    _check_not_lost(chosen)
    return done


def max_keep(node: Node, claim: ClaimRecord) -> float:
    """Return the most seconds for which this claim can be kept."""
    return node.options.max_keep if claim.max_keep is None else claim.max_keep


async def keep(node: Node, claim: ClaimRecord, seconds: float) -> None:
    """Lend nothing of a claim for so long, and bring back what is parked. 0 ends that."""
    if claim.kind == "job" or seconds < 0:
        raise BadInput(
            "`keep` works only for a notebook server, and needs a time of 0 seconds or more."
        )
    kept_until = None
    if seconds:
        kept_until = time.time() + keep_for(seconds, max_keep(node, claim))
        _ask_back(node, claim.processes)
    await node.store.update(claim, kept_until=kept_until)


def interrupt(claim: ClaimRecord, kernel: int) -> None:
    """Tell the gates of an interrupted kernel, which end their waits where that is safe."""
    for process in claim.processes:
        if process.link and kernel in process.lineage:
            process.link.order("interrupt")


def _waiting_with(claim: ClaimRecord | None, pid: int) -> list[ProcessRecord]:
    if not (claim and claim.is_server and claim.processes):
        return []
    lineage = procfs.lineage(pid)
    kernel = claim.kernel_in(lineage)
    return [p for p in claim.processes if p.pid in lineage or kernel in p.lineage]


def stop_lending(node: Node, claim: ClaimRecord | None, pid: int) -> None:
    """Note that a process no longer waits for a job."""
    for process in _waiting_with(claim, pid):
        if not (process.watched and process.phase is not Phase.RUNNING):
            node.store.update(process, rests_since=NEVER)


@asynccontextmanager
async def lending_while_it_waits(
    node: Node, claim: ClaimRecord | None, pid: int, goes_on: Callable[[], bool], quiet: float = 0
) -> AsyncIterator[None]:
    """Let the memory of a process that waits for a job be lent at once, and that of its kernel.

    That is only if it has done no GPU work for `quiet` seconds. `goes_on` says afterwards whether
    the process is going to ask again.
    """
    waiting = _waiting_with(claim, pid)
    if claim and waiting:
        await refresh([claim])  # so that all its work so far is known
    now = time.monotonic()
    for process in waiting:
        if process.rests_since < process.worked_at <= now - quiet:
            node.store.update(process, rests_since=now)
    try:
        yield
    finally:
        if not goes_on():
            stop_lending(node, claim, pid)
