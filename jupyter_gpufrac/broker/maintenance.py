"""Two ways to get everyone's memory back: `gpufrac disable`, and `gpufrac rescue`.

Disabling lends nothing more, restores what is parked as it fits, and opens the gates. Open gates
stay linked and go on counting, so a later restore can still suspend its neighbours' calls, and the
administrator can change their mind. So new processes also link while anything is parked.

A rescue is a broker that only restores what is parked, as far as there is room. It has to be a
broker, since a parked process's gate opens only on a broker's word.
"""

import asyncio
import os
import time
from pathlib import Path

from ..clients.http import off_marker
from ..common.units import format_size
from ..errors import GPUFracError, Unavailable
from ..policy.memory.estimates import parting_grants
from ..policy.model.state import Phase
from .claims.sessions import open_if_unenforced
from .gate.views import refresh
from .node import Node
from .system.log import log

SETTLED_AFTER = 1.5  # with no move, which is longer than a plan waits for a gate or to try again
RESCUED_AFTER = 2.5  # likewise, with time for gates to link


def _has_parked(node: Node) -> bool:
    return any(p.phase not in (Phase.RUNNING, Phase.LOST) for p in node.store.processes.values())


def review(node: Node) -> None:
    """Keep the marker's size true as processes come back."""
    if not node.store.node.disabled:
        return
    marker = Path(off_marker(node.options.socket))
    if not marker.exists() or bool(marker.stat().st_size) != _has_parked(node):
        mark(node, passive=True)


def mark(node: Node, passive: bool) -> None:
    """Write or remove the file by which processes and the hub know that gpufrac is off."""
    marker = Path(off_marker(node.options.socket))
    try:
        if passive:
            marker.touch(0o644)
            # A gate that finds this file empty does not link. A file with a hole needs no disk.
            os.truncate(marker, 1 if _has_parked(node) else 0)
        else:
            marker.unlink(missing_ok=True)
    except OSError as error:
        raise GPUFracError(
            f"Cannot change {marker} ({error.strerror}). Check the folder's permissions and free "
            "space."
        ) from None


def apply(node: Node) -> None:
    """Bring the GPUs and the gates in line with the node's mode."""
    for watch in node.gpus.values():
        watch.lends = not node.passive
    for process in node.store.processes.values():
        open_if_unenforced(node, process)
    node.signals.wake()


async def switch(node: Node, disabled: bool) -> None:
    """Disable gpufrac on this node, or enable it again."""
    if node.options.observes:
        raise Unavailable("This broker only observes, so it can simply be stopped.")
    if disabled == node.store.node.disabled:
        return
    mark(node, disabled)
    # On a full disk, the way out must still be open.
    if not await node.store.update(node.store.node, disabled=disabled):
        log.error(
            "The broker cannot write its ledger, so it may forget this change when it restarts"
        )
    if not disabled:
        for watch in node.gpus.values():
            node.store.update(watch.record, managed_since=time.time())
    log.warning("gpufrac is %s on this node", "DISABLED" if disabled else "enabled again")
    apply(node)


async def settled(node: Node, patience: float) -> bool:
    """Wait until nothing has moved for a while. Return False if `patience` runs out first."""
    quiet_since = began = time.monotonic()
    while (now := time.monotonic()) - quiet_since < SETTLED_AFTER:
        if now - began > patience:
            return False
        if any(p.phase in (Phase.PARKING, Phase.RESUMING) for p in node.store.processes.values()):
            quiet_since = now
        await asyncio.sleep(0.02)
    return True


async def bring_all_back(node: Node) -> None:
    """Resume all that fits, and leave each process a grant to go on with."""
    for watch in node.gpus.values():
        watch.ignores_halt = True  # the admin has looked
    quiet_since = time.monotonic()
    while time.monotonic() - quiet_since < RESCUED_AFTER:
        for process in node.store.processes.values():
            if process.phase is Phase.PARKED and not process.resume_asked:
                node.store.update(process, resume_asked=True, woken_at=time.monotonic())
            if process.phase in (Phase.PARKING, Phase.RESUMING):
                quiet_since = time.monotonic()
        await asyncio.sleep(0.02)
    links = {pid: process.link for pid, process in node.store.processes.items() if process.link}
    for pid, more in parting_grants(node.snapshot(), links):
        links[pid].raise_grant(links[pid].grant + more)
    await refresh(list(node.store.claims.values()))


def report(node: Node) -> None:
    """Say how a rescue has ended, and fail if anything is still parked."""
    left = [p for p in node.store.processes.values() if p.phase is not Phase.RUNNING]
    for process in left:
        why = process.problem or "there is no room for it"
        why = "the driver lost it" if process.phase is Phase.LOST else why
        user, size = node.store.claims[process.claim].user, format_size(process.used)
        log.warning("Process %d of %r (%s) is not back: %s", process.pid, user, size, why)
    if any(process.phase is not Phase.LOST for process in left):
        raise GPUFracError("Some processes are still parked. Make room, and run this again.")
    log.info("Nothing is parked.")
