"""`gpufrac disable`: nothing more is lent, what is parked comes back as it fits, and gates open.

Open gates stay linked and go on counting, so a later restore can still hold its neighbours, and
the admin can change their mind. For the same reason, new processes link while anything is parked.
"""

import asyncio
import os
import time
from pathlib import Path

from ..clients.http import off_marker
from ..common.units import format_size
from ..errors import GPUFracError
from ..policy.memory.estimates import parting_grants
from ..policy.model.state import Phase
from .gate import sessions
from .node import Node
from .store.records import ProcessRecord
from .store.snapshot import snapshot

SETTLED_AFTER = 1.5  # with no move, which is longer than a plan waits for a gate or to try again


def _has_parked(node: Node) -> bool:
    return any(p.phase not in (Phase.RUNNING, Phase.LOST) for p in node.processes.values())


def review(node: Node) -> None:
    if node.record.disabled and node.restores_ahead != _has_parked(node):
        mark(node, passive=True)


def mark(node: Node, passive: bool) -> None:
    """New processes, and the hub, go by this file even once the broker has gone."""
    marker = Path(off_marker(node.options.socket))
    try:
        if passive:
            marker.touch(0o644)
            # A gate that finds this file empty does not link. A file with a hole needs no disk.
            os.truncate(marker, _has_parked(node))
        else:
            marker.unlink(missing_ok=True)
        node.restores_ahead = passive and _has_parked(node)
    except OSError as error:
        raise GPUFracError(f"Cannot change {marker} ({error.strerror}). Mend that first.") from None


def tell_gate(node: Node, process: ProcessRecord) -> None:
    """On MIG the instance is the limit, so there a gate is always open."""
    is_open = node.passive or bool(node.claims[process.claim].slot)
    if is_open and not process.unbound:
        process.unbound = True
        node.ledger.save(process)
    for guard in node.guards if process.unbound else ():
        guard.before_unbinding(process)
    if process.link and process.unbound:
        process.link.unbind(is_open)


def apply(node: Node) -> None:
    for watch in node.cards.values():
        watch.lends = not node.passive
    for process in node.processes.values():
        tell_gate(node, process)
    for user in list(node.changes):
        node.tell(user)
    node.wake()


async def switch(node: Node, disabled: bool) -> None:
    if disabled == node.record.disabled:
        return
    mark(node, disabled)
    node.record.disabled = disabled
    if not await node.ledger.save(node.record):  # on a full disk, the way out must still be open
        node.log.error(
            "The next broker will not know of this change, for the ledger is not written"
        )
    for watch in () if disabled else node.cards.values():
        watch.record.managed_since = time.time()
        node.ledger.save(watch.record)
    node.log.warning("gpufrac is %s on this node", "DISABLED" if disabled else "enabled again")
    apply(node)


async def settled(node: Node, patience: float) -> bool:
    quiet_since = began = time.monotonic()
    while (now := time.monotonic()) - quiet_since < SETTLED_AFTER:
        if now - began > patience:
            return False
        if any(p.phase in (Phase.PARKING, Phase.RESUMING) for p in node.processes.values()):
            quiet_since = now
        await asyncio.sleep(0.02)
    return True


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
    await sessions.refresh(list(node.claims.values()))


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
