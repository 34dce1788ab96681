"""Keeps the room for one restore from being taken, since that would destroy the process.

Gates keep their processes within their grants, but the driver also allocates behind them, as for a
module or a stack. So the neighbours' CUDA calls are held when little would be left over. A program
outside gpufrac cannot be held. It is watched, so that it can be named if it causes a loss.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress

from ...common.units import format_size
from ...errors import Unavailable
from ...policy.model.costs import TIGHT_BELOW
from ..devices.gpus import GpuWatch
from ..gate.link import Link
from ..store.records import ON_THE_GPU, ProcessRecord
from ..store.store import Store
from ..system import procfs

# A neighbour that is not held may try for this part of the GPU without asking, to grow a pool.
MOST_UNASKED = 1 / 32
LOOK_EVERY = 0.05
# An outsider whose memory is still changing is given so long to come to rest.
OUTSIDER_PATIENCE = 2.0


def neighbours_of(store: Store, process: ProcessRecord, watch: GpuWatch) -> list[ProcessRecord]:
    """Return the other processes that are on this GPU."""
    on_gpu = (p for claim in store.claims_on(watch.device.uuid) for p in claim.processes)
    return [p for p in on_gpu if p.phase in ON_THE_GPU and p is not process]


class RestoreGuard:
    """Stands guard over the memory for one restore."""

    def __init__(self, store: Store, process: ProcessRecord, watches: list[GpuWatch]) -> None:
        self._store = store
        self._process = process
        self._samples = {watch: watch.sample for watch in watches}
        self._suspended: set[Link] = set()
        self._warned: set[Link] = set()
        self._put_off: list[Callable[[], None]] = []
        self._outsiders_before: dict[tuple[GpuWatch, int], int] = {}
        self._intruders: dict[int, str] = {}

    @asynccontextmanager
    async def standing_among(self, guards: set["RestoreGuard"]) -> AsyncIterator[None]:
        guards.add(self)
        try:
            yield
        finally:
            guards.discard(self)
            self._store.signals.wake()
            for unbind in self._put_off:
                unbind()
            for link in self._suspended:
                link.order("release")
            for link in self._warned:
                link.order("wary 0")

    def _needed(self, watch: GpuWatch) -> int:
        device, process = watch.device, self._process
        # On whole GPUs the driver is the only limit, so it may have taken the headroom too.
        size = process.footprints.get(device.uuid, process.used)
        return min(size + device.headroom // 2, device.total - device.reserved)

    def _left_over(self, watch: GpuWatch, with_grants: bool) -> int:
        """Once the process is back, and its neighbours have what they are allocating, or may."""
        sample = self._samples[watch]
        left = sample.free - self._needed(watch) + sample.processes.get(self._process.pid, 0)
        for p in neighbours_of(self._store, self._process, watch):
            if p.link and not self._store.claims[p.claim].gang:
                coming = p.excess + (p.link.grant if with_grants else p.link.used)
                there = sample.processes.get(p.pid, 0) if sample.has_pids else p.used
                left -= max(0, coming - there)
        return left

    def _is_tight(self, watch: GpuWatch, more: int = 0) -> bool:
        return self._left_over(watch, with_grants=True) - more < watch.device.total * TIGHT_BELOW

    def review(self, more: int = 0) -> list[Link]:
        """Hold the neighbours that could take the room, once `more` bytes have been granted.

        Returns the gates that were told.
        """
        told = []
        for watch in self._samples:
            tight = self._is_tight(watch, more)
            for link in (p.link for p in neighbours_of(self._store, self._process, watch)):
                if link is None or link in self._suspended:
                    continue
                if tight or link.unbound or link.gate_version < 2:
                    self._suspended.add(link)
                    link.order("hold")
                    told.append(link)
                elif link not in self._warned:
                    self._warned.add(link)
                    link.order(f"wary {int(watch.device.total * MOST_UNASKED)}")
                    told.append(link)
        return told

    def _shared_with(self, other: ProcessRecord) -> list[GpuWatch]:
        uuids = self._store.claims[other.claim].gpus
        return [watch for watch in self._samples if watch.device.uuid in uuids]

    def prepare_for_grant(self, asker: ProcessRecord, more: int) -> bool:
        """Say whether the restore can spare `more` bytes, and hold the neighbours if it just can.

        A call that waits for a grant is past the gate, so a hold does not stop it. The hold must
        arrive before the grant, so that it stops the next call.
        """
        shared = self._shared_with(asker)
        if any(self._left_over(watch, with_grants=True) < more for watch in shared):
            return False
        if shared:
            self.review(more)
        return True

    def puts_off_unbinding(self, process: ProcessRecord, unbind: Callable[[], None]) -> bool:
        """If this is a neighbour, hold its gate, and call `unbind` once the restore is over.

        A hold is not enough for an old gate, which would let through a call that waits for a grant.
        """
        if not (process.link and self._shared_with(process)) or process is self._process:
            return False
        self._suspended.add(process.link)
        process.link.order("hold")
        self._put_off.append(unbind)
        return True

    async def _read(self) -> None:
        for watch in self._samples:
            self._samples[watch] = await asyncio.to_thread(watch.read)

    def _outsiders(self) -> dict[tuple[GpuWatch, int], int]:
        gated = {pid for pid, process in self._store.processes.items() if process.link}
        return {
            (watch, pid): size
            for watch, sample in self._samples.items()
            for pid, size in sample.processes.items()
            if pid not in gated and pid != self._process.pid
        }

    async def _let_outsiders_settle(self) -> None:
        deadline = time.monotonic() + OUTSIDER_PATIENCE
        before: object = {}
        while (now := self._outsiders()) != before and time.monotonic() < deadline:
            if not any(map(self._is_tight, self._samples)):
                return
            before = now
            await asyncio.sleep(2 * LOOK_EVERY)
            await self._read()

    async def confirm_free_memory(self) -> None:
        """The last step before the Restore call. Raises `Unavailable` if that would not be safe."""
        told = self.review()
        while True:
            await asyncio.gather(*(link.caught_up() for link in told))
            await self._read()
            await self._let_outsiders_settle()
            told = self.review()
            if not told:
                break
        for watch, sample in self._samples.items():
            if sample.mode:
                raise Unavailable(
                    f"GPU {watch.device.index} cannot be shared: {sample.mode.problem}"
                )
            if self._left_over(watch, with_grants=False) < 0:
                raise Unavailable("a program that was started outside gpufrac has taken its room")
        self._outsiders_before = self._outsiders()

    async def look(self) -> None:
        with suppress(Unavailable):
            await self._read()
        self.review()
        for (watch, pid), size in self._outsiders().items():
            growth = size - self._outsiders_before.get((watch, pid), 0)
            if growth > 0:
                self._intruders[pid] = f"{procfs.describe(pid)} took {format_size(growth)}"

    async def keep_looking(self) -> None:
        while True:
            await asyncio.sleep(LOOK_EVERY)
            await self.look()

    def culprits(self) -> Iterator[str]:
        for words in self._intruders.values():
            yield f"{words} during the restore, from outside gpufrac"
