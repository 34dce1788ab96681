"""Measures a process's footprint as it is parked: the GPU memory that its restore will need.

A restore into too little memory destroys the process, while a footprint that is too large only
makes it wait. So wherever two figures disagree, the larger one is kept.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from ...errors import Unavailable
from ...gpu.nvml import Sample
from ..devices.gpus import GpuWatch
from ..devices.unlisted import most_held_by
from ..store.records import ProcessRecord
from ..store.store import Store

RELEASE_TIME = 1.0  # for the driver to give the memory back after a checkpoint


class Footprint:
    """Measures during one park of a process that is locked, and so holds still."""

    def __init__(self, store: Store, process: ProcessRecord, watches: list[GpuWatch]) -> None:
        self._store = store
        self._process = process
        self._watches = {watch.device.uuid: watch for watch in watches}

    async def read_from_list(self) -> bool:
        """Take the footprint from NVML's list of processes. False if the process is not there."""
        samples = await self._read()
        sizes = {uuid: on.processes.get(self._process.pid, 0) for uuid, on in samples.items()}
        if self._process.counted and not any(sizes.values()):
            return False
        await self._note(sizes)
        return True

    @asynccontextmanager
    async def measuring_the_fall(self) -> AsyncIterator[None]:
        """Take the footprint from how far the used memory falls during the checkpoint.

        The neighbours must be held meanwhile. Until the fall is known, the ledger has the most that
        the process can hold, for a broker that takes over in the middle.
        """
        process, before = self._process, await self._read()
        most = {}
        for uuid, sample in before.items():
            claims = self._store.claims_on(uuid)
            if not sample.has_pids:
                self._watches[uuid].unlisted.divide(sample, claims)
            most[uuid] = most_held_by(process, sample, claims)
        estimate = process.used
        if not await self._note(most):
            raise Unavailable("the broker cannot write its ledger")
        yield
        with suppress(Unavailable):
            fall = await self._fall_from(before)
            # An outsider that frees memory meanwhile adds to the fall, and one that allocates hides
            # a part of it. A fall that is plainly too small is not used at all.
            if self._is_plausible(fall):
                sizes = {uuid: min(fall[uuid], most[uuid]) for uuid in fall}
                await self._note(sizes, at_least=estimate)

    def _is_plausible(self, fall: dict[str, int]) -> bool:
        margin = sum(watch.device.headroom // 2 for watch in self._watches.values())
        return sum(fall.values()) >= self._process.counted - margin

    async def _fall_from(self, before: dict[str, Sample]) -> dict[str, int]:
        deadline = time.monotonic() + RELEASE_TIME
        while True:
            after = await self._read()
            fall = {uuid: max(0, on.for_cuda - after[uuid].for_cuda) for uuid, on in before.items()}
            if self._is_plausible(fall) or time.monotonic() > deadline:
                return fall
            await asyncio.sleep(0.02)

    async def _read(self) -> dict[str, Sample]:
        return {uuid: await asyncio.to_thread(watch.read) for uuid, watch in self._watches.items()}

    async def _note(self, sizes: dict[str, int], at_least: int = 0) -> bool:
        process = self._process
        excess = max(0, max(sum(sizes.values()), at_least) - process.counted)
        self._store.update(process, excess=excess, footprints=sizes if len(sizes) > 1 else {})
        return self._store.tracks(process) and await self._store.save(process)
