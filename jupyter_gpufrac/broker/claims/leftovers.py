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
KEEP_LOOKING = 10.0  # one reading of a busy GPU can miss what a child keeps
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


def _claim_for(node: Node, departed: Departed) -> ClaimRecord:
    """If the claim has ended or moved to another GPU, what is left gets one that only borrows."""
    gone = departed.claim
    if node.store.tracks(gone) and gone.gpus == departed.gpus:
        return gone
    claim = node.store.add_claim(
        gated=node.options.use_gate,
        id=f"left-{secrets.token_hex(4)}",
        kind=gone.kind,
        user=gone.user,
        uid=gone.uid,
        gpu=departed.gpus[0],
        gang=departed.gpus if gone.gang else [],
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


async def _look_for_children(node: Node, departed: Departed) -> bool:
    """Charge for what its children keep. Return False if the GPU shows nothing to look for.

    A search reads the mappings of all the user's processes, so it is not made without cause.
    """
    watches = [node.gpus[uuid] for uuid in departed.gpus if uuid in node.gpus]
    in_doubt = departed.unseen or departed.moving
    if not any(w.unknown and (in_doubt or w.instances or w.gpu.foreign) for w in watches):
        return False
    children = await asyncio.to_thread(_children_of, departed.identity, departed.claim.uid)
    untracked = [child for child in children if procfs.pid_of(child) not in node.store.processes]
    if not untracked:
        return True
    unknown = sum(watch.unknown for watch in watches)
    size = min(unknown, departed.claim.limit if departed.unseen else departed.size)
    if not size:
        return False
    claim = _claim_for(node, departed)
    process = node.store.add_process(untracked[0], claim, left_by=departed.identity, counted=size)
    for watch in watches:
        watch.account(node.store.claims_on(watch.device.uuid))
    log.warning(
        "Process %d of share %s keeps %s of GPU memory from process %d, which has ended",
        *(process.pid, process.claim, format_size(size), procfs.pid_of(departed.identity)),
    )
    return True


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
    earlier, node.store.unsearched = node.store.unsearched, []
    for until, departed in earlier:
        if now < until and not await _look_for_children(node, departed):
            node.store.unsearched.append((until, departed))
    while node.store.departed and sampled_from - node.store.departed[0].at >= LOOK_AFTER:
        try:
            if not await _look_for_children(node, departed := node.store.departed[0]):
                node.store.unsearched.append((now + KEEP_LOOKING, departed))
        finally:
            node.store.forget_first_departed()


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
