"""Takes in what a server reports about its kernels."""

import asyncio
import time

from ...clients.wire_requests import KernelReport
from ...errors import TooMuch
from ...policy.model.state import NEVER, Activity, Phase
from ..node import Node
from ..store.records import ClaimRecord
from ..system import clock, procfs

MOST_KERNELS = 1000


def _activity(report: KernelReport) -> Activity:
    last_at, cell_at = report["last_at"], report["cell_at"]
    return Activity(
        last_at=NEVER if last_at is None else clock.monotonic_at(last_at),
        cell_at=NEVER if cell_at is None else clock.monotonic_at(cell_at),
        busy=report["busy"],
    )


async def take_report(
    node: Node, claim: ClaimRecord, server_pid: int, reports: list[KernelReport]
) -> None:
    """Record the kernels' activity. A first report also confirms that the server has started."""
    activities = {report["pid"]: _activity(report) for report in reports}
    if len(activities) > MOST_KERNELS:
        raise TooMuch(f"A server can have {MOST_KERNELS} kernels at most. Shut some down.")
    server = procfs.identity(server_pid)
    if not server or claim.login:
        return
    node.store.confirm_claim(claim, server)
    # A server speaks only for what it started. Any other pid could be a neighbour's.
    our_pids = {claim.inner_pids.get(pid, pid): pid for pid in claim.kernels.get(server, ())}
    new = activities.keys() - our_pids.keys()
    if new:
        our_pids |= await asyncio.to_thread(procfs.descendants_known_as, server_pid, new)
    own = {our_pids[pid]: activity for pid, activity in activities.items() if pid in our_pids}
    kernels = claim.kernels | {server: own}
    known_as = claim.inner_pids | {ours: theirs for theirs, ours in our_pids.items()}
    inner_pids = {pid: known_as[pid] for of_server in kernels.values() for pid in of_server}
    node.store.update(claim, kernels=kernels, inner_pids=inner_pids)


def last_work(node: Node, claim: ClaimRecord, server_pid: int) -> float | None:
    """Return when a server last used the GPU, so that the hub does not stop it too soon.

    A wait for the GPU counts, and so does `gpufrac run`, which would end with the server.
    """
    for job in node.jobs.queue.watched.values():
        runner = job.runner if job.foreground else None
        if runner and server_pid in procfs.lineage(procfs.pid_of(runner)):
            return time.time()
    for process in claim.processes:
        asks = process.link and (process.link.want or process.link.wants_slice)
        if asks or process.woken_at is not None or process.phase is Phase.RESUMING:
            return time.time()
    return max((clock.time_of_day_at(p.worked_at) for p in claim.processes), default=None)
