"""What a person is told about a process: why it cannot be parked, or why it waits."""

import math
from dataclasses import dataclass

from ...clients.wire import WaitCause
from ...common.units import format_size
from ...policy.memory import grace
from ...policy.memory.requests import Kind, Request, Right, requests_of
from ...policy.model.state import Claim, Phase, Process, Settings
from ..devices.strays import EXPLANATIONS
from ..node import Node
from ..store.records import ProcessRecord
from ..system import procfs

# Shorter waits for room and for GPU time are the ordinary run of things.
NOTICEABLE, LONG_FOR_A_SLICE = 0.1, 2.0

_MAKING_ROOM = "it waits while room is made for it"
_LENT = "it waits for its MIG instance while a job that had borrowed it is stopped"
_HALTED = (
    "its memory is safe in host RAM, but cannot come back, because parking has stopped on its GPU. "
    "Tell your administrator"
)
_CAUSES: dict[Right, WaitCause] = {Right.GUARANTEE: "room", Right.LOAN: "loan"}
# By the gate's `enum pin`.
_PINS = {
    1: "it has used managed memory",
    2: "it has shared GPU memory or events with another process, as through an exported handle",
    3: "it has shared GPU memory with a graphics interface",
}


def waiting_request(
    claim: Claim, process: Process, settings: Settings, now: float
) -> Request | None:
    """Return the request for which a parked process waits, if someone waits for it."""
    if process.phase is not Phase.PARKED:
        return None
    requests = (d for d in requests_of(claim, settings, now) if d.pid in (None, process.pid))
    return next(
        (d for d in requests if d.kind is not Kind.GROW and d.right is not Right.HINT), None
    )


def _why_it_stays(record: ProcessRecord) -> str:
    """Why a process is not making way, if that is known."""
    if record.phase is Phase.PARKING:
        return record.delay_cause
    if record.phase is not Phase.RUNNING or record.left_by:
        return ""
    if procfs.stopped(record.pid) and not procfs.suspended(record.pid):
        return "it is stopped in a debugger"
    if record.link and record.link.pinned:
        return _PINS.get(record.link.pinned, _PINS[2])
    return "it has escaped the gate" if record.escaped else record.problem


def obstacles(node: Node, waiter: ProcessRecord) -> str:
    """Return a sentence that names what keeps an owner from its guarantee, or nothing."""
    gpus, found = node.store.claims[waiter.claim].gpus, {}
    for claim in (claim for gpu in gpus for claim in node.store.claims_on(gpu)):
        on_gpu = [p for p in claim.processes if p.phase is not Phase.PARKED and p is not waiter]
        borrows = sum(p.used for p in on_gpu) > claim.guarantee * len(claim.gpus)
        for p in on_gpu:
            if (borrows or p.phase is Phase.PARKING) and (why := _why_it_stays(p)):
                found[p.pid] = why
    for stray in node.watchdog.strays.values():
        if stray.gpu in gpus and stray.reason == "unclaimed":
            found[stray.pid] = "it was started outside gpufrac"
    named = "; ".join(f"process {pid} ({why})" for pid, why in list(found.items())[:2])
    return named and f"In the way: {named}"


def _making_room(node: Node, record: ProcessRecord) -> str:
    return ". ".join(filter(None, [_MAKING_ROOM, obstacles(node, record)]))


def _next_grace_run(node: Node, claim: Claim, request: Request, now: float) -> str:
    settings, watch = node.options.policy, node.gpus.get(claim.gpu)
    claims = [node.state_of(each) for each in node.store.claims_on(claim.gpu)]
    runs = grace.schedule(watch.gpu, claims, settings, now) if watch else {}
    run = runs.get((request.claim, request.pid))
    if not run or run.due == math.inf:
        return ". It cannot run before then, because what is in its way cannot be paused"
    when = f"In {run.due - now:.0f} s" if run.due - now >= 0.5 else "In a moment"
    remedy = f". Get below {format_size(claim.guarantee)} during that time to keep running"
    return f". {when} it will run for {settings.grace_run:.3g} s{remedy if claim.guarantee else ''}"


def _why_it_waits(
    node: Node, record: ProcessRecord, claim: Claim, request: Request, now: float
) -> str:
    if any(watch.standstill for watch in node.gpus.of(node.store.claims[claim.id])):
        return _HALTED
    if request.right is Right.LOAN:
        return "it was borrowing memory that others now need. It goes on when there is room again"
    if request.right is Right.GUARANTEE or claim.borrows:
        return _making_room(node, record)
    if claim.is_borrowing_server:
        return (
            "your server has no guarantee now, so it borrows, and others are using the memory. "
            f"It goes on when there is room{_next_grace_run(node, claim, request, now)}"
        )
    return (
        f"it is paused because you are using {format_size(sum(p.used for p in claim.processes))}, "
        f"above your guarantee of {format_size(claim.guarantee)}, and others need their memory. "
        f"It goes on when there is room{_next_grace_run(node, claim, request, now)}"
    )


@dataclass(frozen=True)
class Wait:
    """Why a process waits, and since when."""

    cause: WaitCause
    since: float
    words: str = ""


def wait_of(
    node: Node, record: ProcessRecord, claim: Claim, process: Process, now: float
) -> Wait | None:
    """Return what a process is waiting for, if that is worth telling."""
    link, settings = record.link, node.options.policy
    if claim.slot and link and not link.has_view:
        return Wait("room", record.moving_since, _LENT)
    if process.phase is Phase.RESUMING:
        return Wait("resume", record.moving_since)
    request = waiting_request(claim, process, settings, now)
    if record.position and (request or (process.want and now - process.asked_at > NOTICEABLE)):
        words = f"notebooks take turns on this GPU, and it is number {record.position} in line"
        return Wait("line", request.since if request else process.asked_at, words)
    if request:
        words = _why_it_waits(node, record, claim, request, now)
        return Wait(
            "room"
            if claim.borrows and request.right is Right.BURST
            else _CAUSES.get(request.right, "turn"),
            request.since,
            words,
        )
    if process.want and now - process.asked_at > NOTICEABLE:
        return Wait("room", process.asked_at, _making_room(node, record))
    if link and link.wants_slice and now - link.slice_wanted_at > LONG_FOR_A_SLICE:
        limit = claim.compute.limit
        cause = "others on its GPU have a higher priority or more guaranteed time"
        if limit < 1:
            cause = f"it may use at most {100 * limit:.3g}% of the GPU's time"
        return Wait("time", link.slice_wanted_at, f"it waits for GPU time, because {cause}")
    return None


def note_on(record: ProcessRecord, wait: Wait | None, gpu_problem: str, on_mig: bool) -> str:
    """Return the one thing that its owner most needs to know about a process, or nothing."""
    if record.phase is Phase.LOST:
        cause = record.problem and f" ({record.problem})"
        return f"the driver lost its GPU state{cause}. Save your work, and restart it"
    if record.left_by:
        return (
            f"it was forked from process {procfs.pid_of(record.left_by)}, which has ended, and it "
            f"keeps that process's GPU memory. End it with `kill {record.pid}`"
        )
    if record.phase is Phase.PARKED and gpu_problem:
        return _HALTED
    if record.escaped:
        return f"it {EXPLANATIONS['escaped']}"
    if record.problem or (wait and wait.words):
        return record.problem or (wait.words if wait else "")
    if record.link and record.link.pinned and not on_mig:
        return f"it cannot be parked: {_PINS.get(record.link.pinned, _PINS[2])}"
    if record.first_limit:
        return (
            f"JAX or TensorFlow in it started with a limit of {format_size(record.first_limit)}, "
            "and will use no more. Restart it to use your larger share"
        )
    return ""
