"""`gpufrac disable`: nothing more is lent, what is parked comes back as it fits, and gates open.

Open gates stay linked and go on counting, so a later restore can still hold its neighbours, and
the admin can change their mind. For the same reason, new processes link while anything is parked.
"""

import asyncio
import os
import time
from pathlib import Path

from ..client import off_marker
from ..errors import GPUFracError
from ..policy.state import Phase
from .node import Node
from .records import ProcessRecord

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
