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
from ..node import Node
from ..store.records import ClaimRecord, ProcessRecord
from ..store.store import Departed
from ..system import procfs
from ..system.log import log
from ..system.tasks import spawn

LOOK_AFTER = 0.3  # the driver usually has the memory back by then
GRACE = 2.0


def mark_of(identity: str) -> str:
    """Return the name of the mapping that this process's children inherit."""
    return f"gpufrac-{identity}"


def _has_mark(pid: int, identity: str) -> bool:
    return bool(procfs.has_loaded(pid, f"memfd:{mark_of(identity)}"))


def _children_of(identity: str, uid: int | None) -> list[str]:
    own = (pid for pid in procfs.all_pids() if procfs.uid_of(pid) == uid or uid is None)
    marked = (pid for pid in own if pid != procfs.pid_of(identity) and _has_mark(pid, identity))
    return [child for pid in marked if (child := procfs.identity(pid))]


def _claim_for(node: Node, gone: ClaimRecord) -> ClaimRecord:
    """If the claim went with its last process, what is left gets one that only borrows."""
    if node.store.claims.get(gone.id) is gone:
        return gone
    claim = node.store.add_claim(
        gated=node.options.use_gate,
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
        instance_uuid=gone.instance_uuid,
    )
    return claim


async def _look_for_children(node: Node, departed: Departed) -> None:
    watches = node.gpus.of(departed.claim)
    in_doubt = departed.unseen or departed.moving
    if not any(watch.gpu.draining or in_doubt or watch.instances for watch in watches):
        return
    children = await asyncio.to_thread(_children_of, departed.identity, departed.claim.uid)
    untracked = [child for child in children if procfs.pid_of(child) not in node.store.processes]
    unknown = sum(watch.unknown for watch in watches)
    size = min(unknown, departed.claim.limit if departed.unseen else departed.size)
    if not (untracked and size):
        return
    claim = _claim_for(node, departed.claim)
    process = node.store.add_process(untracked[0], claim, left_by=departed.identity, counted=size)
    for watch in watches:
        watch.account(node.store.claims_on(watch.device.uuid))
    log.warning(
        "Process %d of share %s keeps %s of GPU memory from process %d, which has ended",
        *(process.pid, process.claim, format_size(size), procfs.pid_of(departed.identity)),
    )


def _has_let_go(node: Node, process: ProcessRecord) -> bool:
    """It has run another program, or closed the driver's files."""
    samples = [watch.sample for watch in node.gpus.of(node.store.claims[process.claim])]
    listed = sum(
        n for s in samples for pid, n in s.processes.items() if pid in node.store.processes
    )
    unlisted = sum(sample.used for sample in samples) - listed
    return unlisted < process.used / 2 or not _has_mark(process.pid, process.left_by)


async def review(node: Node, sampled_from: float) -> None:
    """Call this with fresh samples of the GPUs, and the time at which their reading began."""
    now = time.monotonic()
    for process in list(node.store.processes.values()):
        if process.left_by and _has_let_go(node, process):
            node.store.drop_process(process)
        elif NEVER < process.kill_at < now:
            spawn(_signal(node, process, signal.SIGKILL))
    while node.store.departed and sampled_from - node.store.departed[0].at >= LOOK_AFTER:
        try:
            await _look_for_children(node, node.store.departed[0])
        finally:
            node.store.departed.popleft()


async def _signal(node: Node, process: ProcessRecord, number: int) -> None:
    targets = [process.id]
    if process.left_by and (claim := node.store.claims.get(process.claim)):
        targets = await asyncio.to_thread(_children_of, process.left_by, claim.uid)
    for target in targets:
        procfs.send(target, number)


def stop(node: Node, process: ProcessRecord) -> None:
    """End what a dead program has left on borrowed memory, because its owner needs that."""
    grace = GRACE if process.left_by else RESTART_GRACE
    node.store.update(process, kill_at=time.monotonic() + grace)
    claim = node.store.claims[process.claim]
    log.warning(
        "Ending process %d of share %s. It cannot be parked, the program that started it has "
        "ended, and its memory is guaranteed to someone else",
        *(process.pid, claim.id),
    )
    spawn(_signal(node, process, signal.SIGTERM))
