"""Finds the forked children that keep a dead process's GPU memory, and ends what may be ended.

Such a child has no CUDA context, so NVML does not list it and the driver cannot park it. It is
known by a mapping that its parent's gate made, and is charged to the parent's claim.
"""

import asyncio
import secrets
import signal
import time

from ...common.children import RESTART_GRACE
from ...common.units import format_size
from ...policy.model.state import NEVER
from ..node import Departed, Node
from ..store.records import ClaimRecord, ProcessRecord
from ..system import procfs

LOOK_AFTER = 0.3  # the driver usually has the memory back by then
GRACE = 2.0


def mark_of(identity: str) -> str:
    return f"gpufrac-{identity}"


def _has_mark(pid: int, identity: str) -> bool:
    return bool(procfs.has_loaded(pid, f"memfd:{mark_of(identity)}"))


def _children_of(identity: str, uid: int | None) -> list[str]:
    own = (pid for pid in procfs.all_pids() if procfs.uid_of(pid) == uid or uid is None)
    marked = (pid for pid in own if pid != procfs.pid_of(identity) and _has_mark(pid, identity))
    return [child for pid in marked if (child := procfs.identity(pid))]


def _claim_for(node: Node, gone: ClaimRecord) -> ClaimRecord:
    """If the claim went with its last process, what is left gets one that only borrows."""
    if node.claims.get(gone.id) is gone:
        return gone
    claim = node.new_claim(
        id=f"left-{secrets.token_hex(4)}",
        kind=gone.kind,
        user=gone.user,
        uid=gone.uid,
        gpu=gone.gpu,
        gang=gone.gang,
        guarantee=0,
        limit=gone.limit,
        reservation=gone.reservation,
        reserved=bool(gone.reservation),
        created=time.time(),
        ended=True,
        slot=gone.slot,
        device=gone.device,
    )
    node.ledger.save(claim)
    return claim


async def _look_for_children(node: Node, departed: Departed) -> None:
    watches = node.cards_of(departed.claim)
    if not any(watch.gpu.draining or departed.unseen or watch.instances for watch in watches):
        return
    children = await asyncio.to_thread(_children_of, departed.identity, departed.claim.uid)
    untracked = [child for child in children if procfs.pid_of(child) not in node.processes]
    unknown = sum(watch.unknown for watch in watches)
    size = min(unknown, departed.claim.limit if departed.unseen else departed.size)
    if not (untracked and size):
        return
    process = node.add_process(untracked[0], _claim_for(node, departed.claim))
    process.left_by, process.counted = departed.identity, size
    node.ledger.save(process)
    for watch in watches:
        watch.account(node.claims_on(watch.card.uuid))
    node.log.warning(
        "Process %d of claim %s keeps %s of GPU memory from process %d, which has ended",
        *(process.pid, process.claim, format_size(size), procfs.pid_of(departed.identity)),
    )


def _has_let_go(node: Node, process: ProcessRecord) -> bool:
    """It has run another program, or closed the driver's files."""
    samples = [watch.sample for watch in node.cards_of(node.claims[process.claim])]
    listed = sum(n for s in samples for pid, n in s.processes.items() if pid in node.processes)
    unlisted = sum(sample.used for sample in samples) - listed
    return unlisted < process.used / 2 or not _has_mark(process.pid, process.left_by)


async def review(node: Node) -> None:
    """Call this with fresh samples of the GPUs."""
    now = time.monotonic()
    for process in list(node.processes.values()):
        if process.left_by and _has_let_go(node, process):
            node.drop_process(process)
        elif NEVER < process.kill_at < now:
            node.spawn(_signal(node, process, signal.SIGKILL))
    while node.departed and now - node.departed[0].at >= LOOK_AFTER:
        try:
            await _look_for_children(node, node.departed[0])
        finally:
            node.departed.popleft()


async def _signal(node: Node, process: ProcessRecord, number: int) -> None:
    targets = [process.id]
    if process.left_by and (claim := node.claims.get(process.claim)):
        targets = await asyncio.to_thread(_children_of, process.left_by, claim.uid)
    for target in targets:
        procfs.send(target, number)


def stop(node: Node, process: ProcessRecord) -> None:
    """End what a dead program has left on borrowed memory, because its owner needs that."""
    process.kill_at = time.monotonic() + (GRACE if process.left_by else RESTART_GRACE)
    claim = node.claims[process.claim]
    node.log.warning(
        "Process %d of claim %s is ended: it cannot be parked, the program that started it has "
        "gone, and an owner needs its memory",
        *(process.pid, claim.id),
    )
    node.spawn(_signal(node, process, signal.SIGTERM))
    node.wake(claim.user)
