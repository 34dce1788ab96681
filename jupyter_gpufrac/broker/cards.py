"""What the broker has seen of each card, and how much of it is held by no claim."""

import asyncio
import logging
import time
from collections.abc import Iterable

from ..errors import BadInput, Unavailable
from ..gpu.checkpoint import START_TIMEOUT, DriverError, Helper
from ..gpu.nvml import Card, Nvml, Sample
from ..policy.state import NEVER, Gpu, Phase
from ..units import MiB, format_size
from .ledger import Ledger
from .records import ClaimRecord, GpuRecord, ProcessRecord

# A driver takes a moment to give back a dead process's memory; a forked child can keep it for good.
DRAIN_TIME = 5.0
TYPICAL_CONTEXT = 520 * MiB


class CardWatch:
    def __init__(self, nvml: Nvml, card: Card, record: GpuRecord) -> None:
        self.nvml, self.card, self.record, self.context = nvml, card, record, record.context
        self.sample = Sample(0, 0)
        self.failure = ""
        self._foreign = 0
        self._foreign_before = self._expected = 0
        self._expected_until = NEVER

    def read(self) -> Sample:
        return self.nvml.sample(self.card.uuid)

    def expect_back(self, size: int) -> None:
        now = time.monotonic()
        if now > self._expected_until:
            self._foreign_before, self._expected = self._foreign, 0
        self._expected += size
        self._expected_until = now + DRAIN_TIME

    def account(self, processes: Iterable[ProcessRecord]) -> None:
        """Put the last sample down to these processes. The rest is foreign."""
        on_card = (p for p in processes if p.phase not in (Phase.PARKED, Phase.LOST))
        ours = sum(self.sample.processes.get(p.pid, p.used) for p in on_card)
        unknown = max(0, self.sample.used - ours - self.card.headroom // 2)
        self._foreign = self.card.usable if self.failure else unknown

    @property
    def gpu(self) -> Gpu:
        draining = 0
        if time.monotonic() < self._expected_until:
            draining = max(0, min(self._expected, self._foreign - self._foreign_before))
        card, drained = self.card, self.record.drained
        return Gpu(card.uuid, card.usable, self.context, self._foreign, draining, drained)


async def _measure_context(nvml: Nvml, card: Card) -> int:
    helper = Helper(only_gpu=card.uuid)
    try:
        pid = await helper.start()
        before = await asyncio.to_thread(nvml.sample, card.uuid)
        await helper.call("Context", patience=START_TIMEOUT)
        after = await asyncio.to_thread(nvml.sample, card.uuid)
        return after.processes.get(pid, after.used - before.used)
    finally:
        await helper.stop()


async def watch_cards(
    names: frozenset[str], ledger: Ledger, log: logging.Logger
) -> dict[str, CardWatch]:
    """A context is measured by making one, so only on a card where nothing is promised yet."""
    nvml = Nvml()
    if not nvml.cards:
        raise Unavailable("NVML lists no GPU outside MIG mode. Check `nvidia-smi`.")
    cards = [card for card in nvml.cards if not names or names & {str(card.index), card.uuid}]
    if missing := names - {name for card in cards for name in (str(card.index), card.uuid)}:
        choices = ", ".join(str(card.index) for card in nvml.cards)
        raise BadInput(
            f"Broker.gpus names {min(missing)!r}, which is no GPU here. Choose from {choices}."
        )
    known = {record.id: record for record in ledger.load(GpuRecord)}
    in_use = {claim.gpu for claim in ledger.load(ClaimRecord)}

    async def watch(card: Card) -> CardWatch:
        record = known.get(card.uuid) or GpuRecord(card.uuid, TYPICAL_CONTEXT)
        try:
            if card.uuid not in in_use and (measured := await _measure_context(nvml, card)) > 0:
                record.context = measured
                ledger.save(record)
        except DriverError as error:
            log.warning("GPU %d: could not measure a context (%s)", card.index, error)
        sizes = format_size(card.usable), format_size(record.context)
        log.info("GPU %d: %s, %s usable, %s for a context", card.index, card.name, *sizes)
        return CardWatch(nvml, card, record)

    return {w.card.uuid: w for w in await asyncio.gather(*map(watch, cards))}
