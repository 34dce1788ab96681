"""Measures how each GPU's time and memory are shared, for people to see."""

import asyncio
import time
from collections import Counter

from ...common.units import MiB
from ...gpu.nvml import Work
from ...policy.memory.accounting import holdings
from ...policy.model.state import Phase, State
from ..devices.gpus import GpuWatch
from ..node import Node
from ..system import clock

AT_WORK_FOR = 1.5  # where NVML does not say who computes, the gates' reports do


def _read(watch: GpuWatch) -> tuple[dict[int, Work] | None, float | None]:
    uuid = watch.device.uuid
    return watch.nvml.computing(uuid), watch.nvml.utilization(uuid)


def _samples(node: Node, uuid: str, worked: dict[int, Work] | None) -> Counter[str]:
    """Put each sample down to a claim, or else to its process."""
    samples: Counter[str] = Counter()
    for pid, work in (worked or {}).items():
        process = node.store.processes.get(pid)
        samples[process.claim if process else f"process {pid}"] += work.percent
    recently = time.monotonic() - AT_WORK_FOR
    for claim in node.store.claims_on(uuid) if worked is None else ():
        if any(p.phase is Phase.RUNNING and p.worked_at > recently for p in claim.processes):
            samples[claim.id] = 1
    return samples


async def measure_compute(node: Node) -> None:
    """Read who has computed. A long kernel is work too, though no call passes the gate."""
    for uuid, watch in node.gpus.items():
        worked: dict[int, Work] | None = {}
        busy = None if watch.instances else 0.0
        if watch.sample.processes or any(c.processes for c in node.store.claims_on(uuid)):
            worked, busy = await asyncio.to_thread(_read, watch)
        for pid, work in (worked or {}).items():
            if process := node.store.processes.get(pid):
                at = max(process.worked_at, clock.monotonic_at(work.at))
                node.store.update(process, worked_at=at)
        node.watchdog.outsiders.note_work(uuid, worked, busy)
        watch.use.add(busy, _samples(node, uuid, worked), knows_users=worked is not None)
    busy_users = {uuid: watch.use.busy_users for uuid, watch in node.gpus.items()}
    quiet = {uuid for uuid, watch in node.gpus.items() if watch.use.is_quiet}
    for claim in node.store.claims.values():
        if (claim.busy, claim.sharing_with) == (0, 0) and quiet.issuperset(claim.gpus):
            continue
        parts = [watch.use.busy_for(claim.id) for watch in node.gpus.of(claim)]
        known = [part for part in parts if part is not None]
        others = {user for uuid in claim.gpus for user in busy_users.get(uuid, ())} - {claim.id}
        node.store.update(
            claim,
            busy=round(sum(known) / len(known), 2) if known else None,
            sharing_with=0 if claim.slot else len(others),  # MIG instances share no time
        )


def measure_lending(node: Node, state: State) -> None:
    """Note how much of each guarantee is being used by others."""
    lent: Counter[str] = Counter()
    for gpu in state.gpus:
        claims = state.claims_on(gpu)
        if any(max(claim.shown, claim.reserved_now) > claim.guarantee for claim in claims):
            for claim, holding in zip(claims, holdings(gpu, claims), strict=True):
                lent[claim.id] += holding.lent // MiB * MiB
    for record in node.store.claims.values():
        size = record.guarantee if record.lent else lent[record.id]
        if record.lent_size != size:
            node.store.update(record, lent_size=size)
