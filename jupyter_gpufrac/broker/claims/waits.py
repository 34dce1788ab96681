"""Follows who is waiting and who shares a GPU's time, so that this can be told afterwards."""

import time
from collections.abc import Hashable, Iterator

from ...policy.jobs.life_cycle import Stage
from ...policy.model.state import Phase
from ..history.events import Span
from ..node import Node
from ..store.records import ClaimRecord, ProcessRecord, Reason
from .explanations import wait_of
from .job_reasons import explain_jobs

EXPLAIN_EVERY = 3.0  # a plan for the queue, while nobody asks
_NOT_WAITS = ("LENT", "RESUMING", "CLEARING")
Spans = Iterator[tuple[Hashable, Span]]


def _may_wait(process: ProcessRecord) -> bool:
    link = process.link
    return process.phase is not Phase.RUNNING or bool(link and (link.want or link.wants_slice))


def _of_processes(node: Node, record: ClaimRecord, now: float) -> Spans:
    if not (record.slot or any(map(_may_wait, record.processes))):
        return
    claim = node.state_of(record)
    if claim.job and claim.paused:
        return  # the job's own reason covers that
    for kept, process in zip(record.processes, claim.processes, strict=True):
        wait = wait_of(node, kept, claim, process, now)
        if wait and wait.words:
            reason = Reason(f"{wait.words[0].upper()}{wait.words[1:]}.", wait.cause)
            yield record.id, Span("waited", record.gpu, record.user, record.id, wait.since, reason)
            return


def _of_sharing(node: Node, record: ClaimRecord, now: float) -> Spans:
    watch = node.gpus.get(record.gpu)
    if record.sharing_with and watch and record.id in watch.use.busy_users:
        others = f"{record.sharing_with} busy other{'s' if record.sharing_with > 1 else ''}"
        reason = Reason(f"It shared GPU {watch.device.index} with {others}.", "shared")
        yield (record.id, "shared"), Span("shared", record.gpu, record.user, record.id, now, reason)


def _of_jobs(node: Node, now: float) -> Spans:
    """The queued jobs of an array count as one."""
    explain_jobs(node, fresh_for=EXPLAIN_EVERY)
    for job in reversed(node.jobs.queue.explained):
        if job.reason.why and job.reason.cause not in _NOT_WAITS:
            claim = node.store.claims.get(job.id)
            name = job.group if job.stage is Stage.QUEUED else job.id
            is_new = job.stage is Stage.QUEUED and now - job.since < EXPLAIN_EVERY
            since = job.since if is_new else now
            gpu = claim.gpu if claim else None
            yield (name, job.stage), Span("waited", gpu, job.user, name, since, job.reason)


def follow_waits(node: Node) -> None:
    """Note the waits that are going on. This is called once a second."""
    now = time.monotonic()
    spans = dict(_of_jobs(node, now))
    for record in (record for record in node.store.claims.values() if record.processes):
        spans.update(_of_processes(node, record, now))
        spans.update(_of_sharing(node, record, now))
    node.history.events.follow(spans)
