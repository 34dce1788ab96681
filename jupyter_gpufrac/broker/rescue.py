"""`gpufrac rescue`: a broker that only brings back what is parked, as far as there is room.

It has to be a broker, since a parked process's gate opens only on a broker's word.
"""

import asyncio
import time

from ..errors import GPUFracError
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
    _grant_guarantees(node)
    await gates.refresh(list(node.claims.values()))


def _grant_guarantees(node: Node) -> None:
    """With no broker to ask, a process can allocate only within its grant."""
    state = snapshot(node)
    for gpu in state.gpus:
        claims = list(state.claims_on(gpu))
        waiting = sum(p.used for c in claims for p in c.processes if p.phase is Phase.PARKED)
        free = gpu.usable - gpu.foreign - sum(claim.held for claim in claims) - waiting
        for claim in claims:
            running = (p for p in node.claims[claim.id].processes if p.phase is Phase.RUNNING)
            links = [p.link for p in running if p.link]
            more = max(0, min(free, claim.guarantee - claim.charge)) if links else 0
            if claim.gang:  # whole GPUs are its own already
                more = (claim.limit - claim.charge) * (
                    claim.reserved and claim.gpu == claim.gang[0]
                )
            free -= 0 if claim.gang else more
            for link in links:
                link.raise_grant(link.grant + more // len(links))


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
