"""Brings a process to rest before its park: the gate closes, and the work already queued runs out.

Both can take long. The gate stays closed meanwhile, or a program that never synchronises would
refill its queue. Each try is short, so that the GPU's other moves can go in between.
"""

import time

from ..store.records import ProcessRecord

ONE_TRY = 1.0
UNGATED_LOCK_TIMEOUT = 10.0  # with no gate, only the Lock itself keeps new work out
# A park waits for a graph capture that is idle for the first of these times. If an owner waits for
# the park, a capture that is at work is given up to the second, and is then interrupted.
IDLE_CAPTURE, BUSY_CAPTURE = 5.0, 20.0
# Queued work may itself be waiting for a call that the gate holds back. So the gate is opened for a
# moment after this long, and after twice as long the next time. It depends on whether work is seen.
IDLE_QUEUE, BUSY_QUEUE = 10.0, 300.0


class NotNow(Exception):
    """The move was called off before it touched the process."""


class NotYet(Exception):
    """The process is still coming to rest."""


def _idle_for(process: ProcessRecord) -> float:
    return time.monotonic() - max(process.worked_at, process.closing_since)


async def close_gate(process: ProcessRecord, urgent: bool) -> None:
    """Close a process's gate. Raise `NotYet` to try again soon, or `NotNow` to give up."""
    link = process.link
    if not link:
        return
    order = link.close_gate()

    def is_closed() -> bool:
        return link.has_done(order) and bool(link.report.closed)

    if not await link.until(is_closed, ONE_TRY):
        waited = time.monotonic() - process.closing_since
        longest = BUSY_CAPTURE if urgent else IDLE_CAPTURE
        if waited < longest and _idle_for(process) < IDLE_CAPTURE and process.link is link:
            raise NotYet("it is capturing a CUDA graph")
        if urgent:
            link.order("insist")
        if not await link.until(is_closed, ONE_TRY * urgent):
            raise NotNow("it is capturing a graph, or does not answer")
    if not await link.confirm("trim"):
        raise NotNow("it does not answer")


def lock_timeout(process: ProcessRecord) -> float:
    """Return how long one try at locking this process may take."""
    return ONE_TRY if process.link else UNGATED_LOCK_TIMEOUT


def wait_for_queued_work(process: ProcessRecord) -> None:
    """After a Lock has timed out, raises `NotYet` if it is worth keeping the gate closed."""
    factor = 2 ** min(process.failed_parks, 10)
    waited = time.monotonic() - process.closing_since
    if process.link and waited < BUSY_QUEUE * factor and _idle_for(process) < IDLE_QUEUE * factor:
        raise NotYet("the work that it has queued on the GPU is still running")
