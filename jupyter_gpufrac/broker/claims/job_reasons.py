"""Says why each job waits: the one cause, its figures, and what the job's owner can do."""

import time
from collections.abc import Iterator

from ...common.units import MiB, format_duration, format_size
from ...policy.admission.bookings import show, upcoming
from ...policy.admission.rearrange import wants_the_gpu
from ...policy.jobs.diagnosis import Diagnoser, Diagnosis, Why
from ...policy.jobs.life_cycle import Stage
from ...policy.jobs.placement import Cause
from ...policy.jobs.schedule import Obstacle
from ...policy.model.state import Claim, QueuedJob, State
from ...policy.plan import waits
from ..devices.gpus import GpuWatch
from ..jobs.meter import is_paused
from ..node import Node
from ..store.records import NO_REASON, JobRecord, Reason

FRESH_FOR = 1.0
SUGGESTED_IN = 16 * MiB  # steps, so that the advice does not change with every allocation
ASK = "Ask your administrator."
BEHIND = "Your earlier jobs start first."
PAUSED = "Others need its memory. It goes on by itself when there is room."
LENT = "It is idle, so its memory is lent. The memory comes back when it next uses the GPU."
OFF = f"gpufrac is turned off on this node, so no job starts. {ASK}"
DISK_FULL = f"The broker's disk is full, so no job starts until there is free space. {ASK}"
_PLAIN = {
    Cause.CLEARING: "Room is being made for it, and it starts in a moment.",
    Cause.RESERVED: (
        "The free memory is kept for a job that has waited longer. "
        "A job with a short --time may start before that one."
    ),
    Cause.INSTANCE: (
        "No MIG instance of its size is free, and there is no room to make one. "
        "A smaller --gpu may start sooner."
    ),
    Cause.NEXT: "It is next. The room for its MIG instance is kept for it while others finish.",
}


def _why_closed(node: Node, watch: GpuWatch) -> str:
    gpu = f"GPU {watch.device.index}"
    if watch.is_out_of_order:
        return f"It could run on {gpu}, which has failed. {ASK}"
    if watch.record.drained:
        undo = f"`gpufrac drain --undo {watch.device.index}`"
        return f"It could run on {gpu}, which is drained. An administrator can run {undo}."
    zone = node.options.zone
    for _, end, booking in upcoming(node.store.bookings.values(), time.time(), zone):
        if watch.booking_on and booking.pool == watch.pool.name:
            return f"It could run on {gpu}, which is booked until {show(end, zone)}."
    return f"No job starts on {gpu}, since the driver was upgraded while it was in use. {ASK}"


def _to_fit(job: JobRecord, found: Diagnosis) -> str:
    """Return a sentence about the size that would start now, if there is a useful one."""
    size = int(found.available) // SUGGESTED_IN * SUGGESTED_IN
    is_useful = found.gpu and size >= max(2 * found.gpu.context, found.needed / 4)
    if job.stage is not Stage.QUEUED or job.share.size.count > 1 or not is_useful:
        return ""
    return f" If less is enough, run `gpufrac resize {job.group} --gpu {size // MiB}MiB`."


def _keep_left(node: Node, user: str) -> str:
    ends = (claim.kept_until or 0 for claim in node.store.claims.values() if claim.user == user)
    left = max(ends, default=0) - time.time()
    return format_duration(max(120, left))


def _in_words(node: Node, job: JobRecord, found: Diagnosis) -> str:
    goes = "starts" if job.stage is Stage.QUEUED else "goes on"
    if found.why is Why.NO_GPU:
        return f"This node no longer has a GPU that suits it. {ASK}"
    if found.why is Why.PAUSED_FIRST:
        return "A job that was paused gets the free memory first."
    stay = format_duration(node.options.policy.min_stay)
    if found.why is Why.RESTING:
        return f"It had to make way just after it got the GPU, so it stays paused for {stay}."
    if found.why is Why.JUST_BACK:
        return (
            f"It needs idle memory that has only just come back to the GPU, where memory stays for "
            f"at least {stay}. The job {goes} after that."
        )
    if found.gpu is None:
        return f"The memory that it needs has only just become free. It {goes} if that lasts."
    watch = node.gpus[found.gpu.uuid]
    gpu, held = f"GPU {watch.device.index}", format_size(found.held)
    needed, available = (format_size(int(n) // MiB * MiB) for n in (found.needed, found.available))
    each = f" on each of {job.share.size.count} GPUs" if job.share.size.count > 1 else ""
    short = f"It needs {needed}{each}, and {available} can be borrowed on {gpu}."
    match found.why:
        case Why.CLOSED:
            return _why_closed(node, watch)
        case Why.HALTED:
            return f"Parking has stopped on {gpu}, so no memory can be lent there. {ASK}"
        case Why.OWN_KEEP:
            return (
                f"{short} You have asked to keep {held} there for up to "
                f"{_keep_left(node, job.user)} more. Run `gpufrac keep off` to lend it."
            )
        case Why.OWN_KERNEL:
            return (
                f"{short} Your own notebook has {held} there. The job {goes} when the notebook "
                "is idle, or when you run `gpufrac park`."
            )
        case Why.OWN_JOBS:
            return f"{short} Your other jobs have {held} there. It {goes} as they end."
        case Why.OUTSIDE:
            return f"{short} Programs that were started outside gpufrac have {held} there. {ASK}"
        case Why.HOST_RAM:
            return (
                f"Pausing this job later would need {needed} of free RAM, and {available} is "
                "free. Use a smaller --gpu, or --guaranteed."
            )
        case Why.MEMORY_LIMIT:
            return (
                f"Pausing this job later would need {needed} of RAM, and your memory limit has "
                f"{available} left. Use `gpufrac submit`, --restartable or --guaranteed."
            )
        case Why.GUARANTEES:
            return (
                f"It needs a guarantee of {needed}{each}, and {available} is left to guarantee on "
                f"{gpu}. Without --guaranteed it could borrow.{_to_fit(job, found)}"
            )
        case Why.COMPUTE:
            return (
                f"It needs {found.needed:.0%} of a GPU's time, and {found.available:.0%} is left "
                f"to guarantee on {gpu}. Use a smaller --compute."
            )
    users = "one server or job" if found.holders == 1 else f"{found.holders} servers and jobs"
    return f"{short} The rest is used by {users}.{_to_fit(job, found)}"


def _diagnosed(node: Node, job: JobRecord, found: Diagnosis) -> Reason:
    return Reason(_in_words(node, job, found), found.why.name)


def _of_queued(node: Node, doctor: Diagnoser, job: QueuedJob, wait: Obstacle) -> Reason:
    if node.passive:
        return Reason(OFF, "OFF")
    if wait.cause in _PLAIN and not wait.reserved:
        return Reason(_PLAIN[wait.cause], wait.cause.name)
    if job.share.isolated:
        closed = (w for w in node.gpus.values() if w.instances and w.gpu.drained)
        watch = next(closed, None)
        found = Diagnosis(Why.CLOSED, watch.gpu) if watch else Diagnosis(Why.NO_GPU)
    else:
        found = doctor.of_queued(job, wait.cause)
    if wait.reserved and found.why not in (Why.OWN_KEEP, Why.OWN_KERNEL, Why.HALTED):
        which = " and ".join(str(node.gpus[uuid].device.index) for uuid in wait.reserved)
        return Reason(f"It is next. GPU {which} is kept for it while others finish.", "NEXT")
    return _diagnosed(node, node.store.jobs[job.id], found)


def _of_paused(node: Node, doctor: Diagnoser, job: JobRecord, claim: Claim) -> Reason:
    if claim.may_lend_all(time.monotonic()) and not wants_the_gpu(claim):
        return Reason(LENT, "LENT")
    if not claim.paused:
        return Reason("Its memory is on its way back to the GPU.", "RESUMING")
    return _diagnosed(node, job, doctor.of_paused(claim))


def _paused(node: Node) -> Iterator[JobRecord]:
    for job in node.jobs.queue.watched.values():
        claim = node.store.claims.get(job.id)
        if job.stage is Stage.RUNNING and claim and is_paused(claim):
            yield job


def explain_jobs(node: Node, state: State | None = None, fresh_for: float = FRESH_FOR) -> None:
    """Give each paused job its reason, and each queued job that may be next.

    That takes a plan, so it is not done again while the last reasons are fresh.
    """
    queue, now, paused = node.jobs.queue, time.monotonic(), list(_paused(node))
    is_fresh = now - queue.explained_at < fresh_for and all(job.reason.why for job in paused)
    if is_fresh or not (paused or len(queue.backlog) or queue.explained):
        return
    state = state or node.snapshot()
    found, doctor = waits(state, now) if state.queue else {}, Diagnoser(state, now)
    reasons = dict.fromkeys(queue.explained, NO_REASON)
    for job in state.queue:
        wait = found.get(job.id, Obstacle(Cause.CLEARING))
        reasons[node.store.jobs[job.id]] = _of_queued(node, doctor, job, wait)
    for job in queue.backlog.window if node.jobs.is_disk_full else ():
        reasons[node.store.jobs[job.id]] = Reason(DISK_FULL, "DISK_FULL")
    for record in paused:
        claim = node.state_of(node.store.claims[record.id])
        reasons[record] = _of_paused(node, doctor, record, claim)
    queue.explained = [record for record, reason in reasons.items() if reason.why]
    queue.explained_at = now
    for record, reason in reasons.items():
        node.store.update(record, reason=reason)
