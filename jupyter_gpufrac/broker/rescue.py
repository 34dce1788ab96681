"""`gpufrac rescue`: a broker that only brings back what is parked, as far as there is room.

It has to be a broker, since a parked process's gate opens only on a broker's word.
"""

import asyncio
import time

from ..errors import GPUFracError
from ..policy.rescue import parting_grants
from ..policy.state import Phase
from ..units import format_size
from . import gates
from .node import Node
from .snapshot import snapshot

# For gates to link, and for a resume that has room to begin.
SETTLED_AFTER = 2.5


async def bring_all_back(node: Node) -> None:
    for watch in node.cards.values():
        watch.ignores_halt = True  # the admin has looked
    quiet_since = time.monotonic()
    while time.monotonic() - quiet_since < SETTLED_AFTER:
        for process in node.processes.values():
            if process.phase is Phase.PARKED and not process.resume_asked:
                process.resume_asked, process.woken_at = True, time.monotonic()
                node.wake()
            if process.phase in (Phase.PARKING, Phase.RESUMING):
                quiet_since = time.monotonic()
        await asyncio.sleep(0.02)
    links = {pid: process.link for pid, process in node.processes.items() if process.link}
    for pid, more in parting_grants(snapshot(node), links):
        links[pid].raise_grant(links[pid].grant + more)
    await gates.refresh(list(node.claims.values()))


def report(node: Node) -> None:
    left = [p for p in node.processes.values() if p.phase is not Phase.RUNNING]
    for process in left:
        why = process.problem or "there is no room for it"
        why = "the driver lost it" if process.phase is Phase.LOST else why
        user, size = node.claims[process.claim].user, format_size(process.used)
        node.log.warning("Process %d of %r (%s) is not back: %s", process.pid, user, size, why)
    if any(process.phase is not Phase.LOST for process in left):
        raise GPUFracError("Some processes are still parked. Make room, and run this again.")
    node.log.info("Nothing is parked.")
