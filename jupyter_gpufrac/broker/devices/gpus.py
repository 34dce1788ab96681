"""What the broker has seen of each card, and how much of it is held by no claim."""

import asyncio
import logging
import math
import time
from collections.abc import Collection
from dataclasses import replace

from ...common.units import MiB, format_size
from ...errors import BadInput, Unavailable
from ...gpu.host import ram_in_all
from ...gpu.nvml import Card, ComputeMode, Nvml, Sample
from ...gpu.trial import too_old, try_card
from ...policy.admission.pools import Pool, assign, check_backing
from ...policy.model.costs import MoveCosts
from ...policy.model.state import DEFAULT_POOL, NEVER, Gpu, Phase, Protection
from ..settings import EVERY_GPU, Options
from ..store.ledger import Ledger
from ..store.records import ClaimRecord, GpuRecord, ProcessRecord
from .mig_instances import Instances
from .pids import PidCheck
from .set_aside import SetAside
from .unlisted import Unlisted

# A driver takes a moment to give back a dead process's memory; a forked child can keep it for good.
DRAIN_TIME = 5.0
TYPICAL_CONTEXT = 520 * MiB


def _if_unlisted(process: ProcessRecord, claim: ClaimRecord) -> int:
    """What a process holds on one GPU, if NVML does not list it there."""
    if process.left_by:
        return process.used // len(claim.gpus)
    return 0 if claim.gang else process.used


class CardWatch:
    def __init__(
        self,
        nvml: Nvml,
        card: Card,
        record: GpuRecord,
        pids: PidCheck,
        set_aside: SetAside,
        log: logging.Logger,
    ) -> None:
        self.nvml, self.card, self.record, self.context = nvml, card, record, record.context
        self.sample = Sample(0, 0)
        self.pids = pids
        self._set_aside = set_aside
        self._claims: Collection[ClaimRecord] = ()  # as of the last sample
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
        self.costs = MoveCosts()
        self.protection = Protection()
        self.epoch = 0  # counts the changes that make a sample of it out of date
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

    @property
    def usable(self) -> int:
        """What shares are fractions of. Memory that is already guaranteed is never set aside."""
        if not self._set_aside.size:
            return self.card.usable
        guarantees = [claim.guarantee for claim in self._claims if not claim.deferred]
        promised = max([math.ceil(sum(guarantees) / self.pool.overcommit), *guarantees])
        return min(self.card.usable, max(self.card.usable - self._set_aside.size, promised))

    def read(self) -> Sample:
        return self.pids.screen(self.card.uuid, self.nvml.sample(self.card.uuid))

    @property
    def unknown(self) -> int:
        """The memory that belongs to no process that the broker knows of."""
        return self._foreign and self._foreign + self.card.headroom // 2

    def expect_back(self, size: int) -> None:
        """A process has ended. Its memory is taken to be there still, until a sample says no."""
        now = time.monotonic()
        if now > self._expected_until:
            self._foreign_before, self._expected = self._foreign, 0
        self._expected += size
        self._foreign += size
        self._expected_until = now + DRAIN_TIME

    def account(self, claims: Collection[ClaimRecord]) -> None:
        """Put the last sample down to these claims' processes. The rest is foreign."""
        self._log_change_of_mode()
        if not (self.instances or self.failure):
            self.unlisted.review(self.sample, claims)
        ours = self.unlisted.of_gangs(self.sample, claims) + sum(
            self.sample.processes.get(p.pid, _if_unlisted(p, claim))
            for claim in claims
            for p in claim.processes
            if p.phase not in (Phase.PARKED, Phase.LOST)
        )
        unknown = self.sample.used - ours - self.card.headroom // 2
        # What is being moved may not be on the GPU at this moment. If it were simply taken to be,
        # it would hide as much foreign memory, and that room would be given away twice.
        in_transit = sum(
            _if_unlisted(p, claim)
            for claim in claims
            for p in claim.processes
            if p.phase in (Phase.PARKING, Phase.RESUMING) and p.pid not in self.sample.processes
        )
        most = unknown + in_transit
        unknown = max(0, most if self.sample.has_pids else min(most, max(unknown, self._foreign)))
        self._foreign = self.card.usable if self.failure else unknown
        self._claims = claims
        if self.instances and not self.failure:
            self.instances.take_in(self.sample.instances, {claim.slot for claim in claims})
        elif not self.failure:
            self._review_set_aside()

    def _review_set_aside(self) -> None:
        moving = (Phase.PARKING, Phase.RESUMING)
        if any(p.phase in moving for claim in self._claims for p in claim.processes):
            return  # its memory is counted, but may not be on the GPU
        before = self._set_aside.size
        self._set_aside.review(self._foreign, self.sample.graphics)
        left = self.card.usable - self._set_aside.size
        if self._set_aside.size != before:
            self._log.info(
                "GPU %d: %s is set aside for a desktop or other programs, which leaves %s usable",
                *(self.card.index, format_size(self._set_aside.size), format_size(left)),
            )
        # A reservation is made whole or not at all, so one that can no longer fit would never be.
        for claim in self._claims:
            if claim.reservation > left and not claim.reserved and claim.gated:
                held = sum(process.used for process in claim.processes) // len(claim.gpus)
                claim.reservation = min(claim.reservation, max(left, held))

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
        usable = self.usable
        foreign = max(0, self._foreign - (self.card.usable - usable))
        draining = 0
        if time.monotonic() < self._expected_until:
            draining = max(0, min(foreign, self._expected, self._foreign - self._foreign_before))
        prohibited = self.sample.mode is ComputeMode.PROHIBITED
        return Gpu(
            *(self.card.uuid, usable, self.context, foreign, draining),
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
            costs=self.costs,
            protection=self.protection,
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


def _outside_memory(cards: list[Card], options: Options) -> dict[str, int | None]:
    """Broker.outside_memory for each GPU, by UUID. None leaves the size to be measured."""
    given = options.outside_memory
    known = {EVERY_GPU, *(name for card in cards for name in (str(card.index), card.uuid))}
    if unknown := given.keys() - known:
        choices = ", ".join(str(card.index) for card in cards)
        raise BadInput(
            f"Broker.outside_memory names {min(unknown)!r}, which is not a GPU that this broker "
            f"manages. Choose from {choices}."
        )
    sizes = {}
    for card in cards:
        size = given.get(card.uuid, given.get(str(card.index), given.get(EVERY_GPU)))
        if card.slots or options.observes:
            size = 0
        if size and size >= card.usable:
            raise BadInput(
                f"Broker.outside_memory is {format_size(size)}, but GPU {card.index} has only "
                f"{format_size(card.usable)}. Give a smaller size."
            )
        sizes[card.uuid] = size
    return sizes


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
    pids, outside_memory = PidCheck(nvml, log), _outside_memory(cards, options)
    least = min((pools[card.uuid].overcommit for card in cards if not card.slots), default=1)

    async def watch(card: Card) -> CardWatch:
        nonlocal gate_works
        record = known.get(card.uuid) or GpuRecord(card.uuid, TYPICAL_CONTEXT)
        set_aside = SetAside(card, outside_memory[card.uuid], options.policy.max_wait)
        watched = CardWatch(nvml, card, record, pids, set_aside, log)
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
        sizes = format_size(watched.usable), format_size(record.context)
        log.info("GPU %d: %s, %s usable, %s for a context", card.index, card.name, *sizes)
        if watched.problem and not options.observes:
            log.error("HANDOFF IS OFF on GPU %d: %s", card.index, watched.problem)
        return watched

    return {w.card.uuid: w for w in await asyncio.gather(*map(watch, cards))}, gate_works
