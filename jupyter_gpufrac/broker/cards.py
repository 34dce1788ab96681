"""What the broker has seen of each card, and how much of it is held by no claim."""

import asyncio
import logging
import time
from collections.abc import Collection
from dataclasses import replace

from ..errors import BadInput, Unavailable
from ..gpu.host import ram_in_all
from ..gpu.nvml import Card, ComputeMode, Nvml, Sample
from ..gpu.trial import too_old, try_card
from ..policy.pools import Pool, assign, check_backing
from ..policy.state import DEFAULT_POOL, NEVER, Gpu, Phase
from ..units import MiB, format_size
from .instances import Instances
from .ledger import Ledger
from .pids import PidCheck
from .records import ClaimRecord, GpuRecord
from .settings import Options
from .unlisted import Unlisted

# A driver takes a moment to give back a dead process's memory; a forked child can keep it for good.
DRAIN_TIME = 5.0
TYPICAL_CONTEXT = 520 * MiB


class CardWatch:
    def __init__(
        self, nvml: Nvml, card: Card, record: GpuRecord, pids: PidCheck, log: logging.Logger
    ) -> None:
        self.nvml, self.card, self.record, self.context = nvml, card, record, record.context
        self.sample = Sample(0, 0)
        self.pids = pids
        self._log = log
        self._logged_mode = ComputeMode.DEFAULT
        self.unlisted = Unlisted(card)
        self.instances = Instances(card.slots, record) if card.slots else None
        self.failure = ""
        self.ignores_halt = False
        self.unfit = ""  # why handoff failed the check at start-up
        self.mismatch = ""  # why nothing more may be parked
        self.lends = True
        self.pool, self.by_name = Pool(DEFAULT_POOL, 1), False
        self.booked_for: tuple[str, ...] = ()
        self.booking_on = False
        self._foreign = 0
        self._foreign_before = self._expected = 0
        self._expected_until = NEVER

    @property
    def standstill(self) -> str:
        """Why nothing is parked or resumed on it, if so."""
        halted = "" if self.ignores_halt else self.record.halted
        return self.failure or halted or self._wrong_mode or self.unfit

    @property
    def _wrong_mode(self) -> str:
        """A restore makes a context, so a mode that forbids one would destroy the process."""
        mode = self.sample.mode
        return f"{mode.problem}. {self.card.mode_remedy}" if mode else ""

    @property
    def problem(self) -> str:
        """Why nothing is parked on it, if so."""
        return self.standstill or self.mismatch

    def read(self) -> Sample:
        return self.pids.screen(self.card.uuid, self.nvml.sample(self.card.uuid))

    def expect_back(self, size: int) -> None:
        now = time.monotonic()
        if now > self._expected_until:
            self._foreign_before, self._expected = self._foreign, 0
        self._expected += size
        self._expected_until = now + DRAIN_TIME

    def account(self, claims: Collection[ClaimRecord]) -> None:
        """Put the last sample down to these claims' processes. The rest is foreign."""
        self._log_change_of_mode()
        if not (self.instances or self.failure):
            self.unlisted.review(self.sample, claims)
        ours = self.unlisted.of_gangs(self.sample, claims) + sum(
            self.sample.processes.get(p.pid, 0 if claim.gang else p.used)
            for claim in claims
            for p in claim.processes
            if p.phase not in (Phase.PARKED, Phase.LOST)
        )
        unknown = max(0, self.sample.used - ours - self.card.headroom // 2)
        self._foreign = self.card.usable if self.failure else unknown
        if self.instances and not self.failure:
            self.instances.take_in(self.sample.instances, {claim.slot for claim in claims})

    def _log_change_of_mode(self) -> None:
        if self.sample.mode is self._logged_mode:
            return
        self._logged_mode = self.sample.mode
        if self._wrong_mode:
            self._log.error("GPU %d CANNOT BE SHARED: %s", self.card.index, self._wrong_mode)
        else:
            self._log.info("GPU %d is back in the default compute mode", self.card.index)

    @property
    def gpu(self) -> Gpu:
        draining = 0
        if time.monotonic() < self._expected_until:
            draining = max(0, min(self._expected, self._foreign - self._foreign_before))
        prohibited = self.sample.mode is ComputeMode.PROHIBITED
        return Gpu(
            *(self.card.uuid, self.card.usable, self.context, self._foreign, draining),
            drained=self.record.drained or bool(self.failure) or prohibited,
            readable=not self.failure,
            handoff=not self.standstill,
            parks=not self.mismatch,
            lends=self.lends and not self.mismatch,
            name=self.card.name,
            pool=self.pool.name,
            overcommit=self.pool.overcommit,
            by_name=self.by_name,
            booked_for=self.booked_for,
            booking_on=self.booking_on,
            mig=self.instances.layout if self.instances else None,
        )


def _pools_of(cards: list[Card], options: Options) -> dict[str, Pool]:
    names = {name: card.uuid for card in cards for name in (str(card.index), card.uuid)}
    pools = assign(options.pools, names, ", ".join(str(card.index) for card in cards))
    for card in (card for card in cards if card.slots):  # nobody can take turns there
        pools[card.uuid] = replace(pools[card.uuid], overcommit=1)
    if not options.rescue:
        check_backing([(card.usable, pools[card.uuid].overcommit) for card in cards], ram_in_all())
    if (login := options.login) and login.pool not in ("", *(p.name for p in pools.values())):
        raise BadInput(
            f"Broker.login_profile names the pool {login.pool!r}. Add it to Broker.pools."
        )
    return pools


async def watch_cards(
    options: Options, ledger: Ledger, log: logging.Logger
) -> tuple[dict[str, CardWatch], bool]:
    """The cards, and whether the gate works. A trial takes room, so not where any is promised."""
    names, try_out = options.gpus, not (options.rescue or options.observes)
    nvml = Nvml()
    for index, reason in nvml.left_out.items():
        log.warning("GPU %d is left alone: %s", index, reason)
    if not nvml.cards:
        raise Unavailable(nvml.without_mig or "NVML lists no working GPU. Check `nvidia-smi`.")
    cards = [card for card in nvml.cards if not names or names & {str(card.index), card.uuid}]
    if missing := names - {name for card in cards for name in (str(card.index), card.uuid)}:
        choices = ", ".join(str(card.index) for card in nvml.cards)
        raise BadInput(
            f"Broker.gpus names {min(missing)!r}, which is no GPU here. Choose from {choices}."
        )
    known = {record.id: record for record in ledger.load(GpuRecord)}
    in_use = {uuid for claim in ledger.load(ClaimRecord) for uuid in claim.gpus}

    pools, gate_works = _pools_of(cards, options), True
    pids = PidCheck(nvml, log)
    least = min((pools[card.uuid].overcommit for card in cards if not card.slots), default=1)

    async def watch(card: Card) -> CardWatch:
        nonlocal gate_works
        record = known.get(card.uuid) or GpuRecord(card.uuid, TYPICAL_CONTEXT)
        watched = CardWatch(nvml, card, record, pids, log)
        watched.unfit = "" if card.slots else too_old(nvml.driver)
        watched.pool = pool = pools[card.uuid]
        watched.by_name = pool.overcommit > max(least, options.pools[0].overcommit)
        record.name, record.usable = card.name, card.usable
        if not (record.managed_since or options.observes):
            record.managed_since = time.time()
        ledger.save(record)
        if card.slots:  # the instance is the limit, and the gate counts nothing against it
            watched.context = 0
            log.info("GPU %d: %s, in MIG mode", card.index, card.name)
            return watched
        if try_out and card.uuid not in in_use:
            trial = await try_card(nvml, card, options.gate, handoff=not watched.unfit)
            watched.unfit = watched.unfit or trial.handoff_problem
            record.context = watched.context = trial.context or record.context
            ledger.save(record)
            if trial.own_pids is not None:
                pids.conclude(trial.own_pids)
            if trial.gate_problem:
                gate_works = False
                log.error("THE GATE IS OFF, and no limit is enforced: %s", trial.gate_problem)
        sizes = format_size(card.usable), format_size(record.context)
        log.info("GPU %d: %s, %s usable, %s for a context", card.index, card.name, *sizes)
        if watched.problem and not options.observes:
            log.error("HANDOFF IS OFF on GPU %d: %s", card.index, watched.problem)
        return watched

    return {w.card.uuid: w for w in await asyncio.gather(*map(watch, cards))}, gate_works
