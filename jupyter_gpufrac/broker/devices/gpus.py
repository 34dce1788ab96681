"""What the broker has seen of each GPU, and how much of it is held by no claim."""

import math
import time
from collections.abc import Collection, Iterable
from dataclasses import replace

from ...common.units import format_size
from ...gpu.nvml import ComputeMode, Device, Nvml, Sample
from ...policy.admission.pools import Pool
from ...policy.model.costs import MoveCosts
from ...policy.model.state import DEFAULT_POOL, NEVER, BookedPart, Gpu, Phase, Protection
from ..store.records import ClaimRecord, GpuRecord, ProcessRecord
from ..store.store import Departed, Store
from ..system.log import log
from .compute_use import ComputeUse
from .mig_instances import Instances
from .pids import PidCheck
from .set_aside import SetAside
from .unlisted import Unlisted

# A driver takes a moment to give back a dead process's memory; a forked child can keep it for good.
DRAIN_TIME = 5.0


def _if_unlisted(process: ProcessRecord, claim: ClaimRecord) -> int:
    """What a process holds on one GPU, if NVML does not list it there."""
    if process.left_by:
        return process.used // len(claim.gpus)
    return 0 if claim.gang else process.used


class GpuWatch:
    """One GPU: its last reading, and what follows from that."""

    def __init__(
        self,
        nvml: Nvml,
        device: Device,
        record: GpuRecord,
        pids: PidCheck,
        set_aside: SetAside,
        store: Store,
    ) -> None:
        self.nvml = nvml
        self.device = device
        self.record = record
        self.context = record.context
        self.sample = Sample(0, 0)
        self.pids = pids
        self._set_aside = set_aside
        self._claims: Collection[ClaimRecord] = ()  # as of the last sample
        self._store = store
        self._logged_mode = ComputeMode.DEFAULT
        self.unlisted = Unlisted(device, store)
        self.instances = Instances(device.slots, record) if device.slots else None
        self.failure = ""
        self.ignores_halt = False
        self.unfit = ""  # why handoff failed the check at start-up
        self.mismatch = ""  # why nothing more may be parked
        self.lends = True
        self.pool, self.by_name = Pool(DEFAULT_POOL, 1), False
        self.booked_for: tuple[str, ...] = ()
        self.booking_on = False
        self.booked_parts: tuple[BookedPart, ...] = ()
        self.costs = MoveCosts()
        self.use = ComputeUse()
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
        return f"{mode.problem}. {self.device.mode_remedy}" if mode else ""

    @property
    def problem(self) -> str:
        """Why nothing is parked on it, if so."""
        return self.standstill or self.mismatch

    @property
    def is_out_of_order(self) -> bool:
        return bool(self.failure) or self.sample.mode is ComputeMode.PROHIBITED

    @property
    def usable(self) -> int:
        """What shares are fractions of. Memory that is already guaranteed is never set aside."""
        if not self._set_aside.size:
            return self.device.usable
        guarantees = [claim.guarantee for claim in self._claims if not claim.deferred]
        promised = max([math.ceil(sum(guarantees) / self.pool.overcommit), *guarantees])
        return min(self.device.usable, max(self.device.usable - self._set_aside.size, promised))

    def read(self) -> Sample:
        return self.pids.screen(self.device.uuid, self.nvml.sample(self.device.uuid))

    @property
    def unknown(self) -> int:
        """The memory that belongs to no process that the broker knows of."""
        return self._foreign and self._foreign + self.device.headroom // 2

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
        unknown = self.sample.used - ours - self.device.headroom // 2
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
        self._foreign = self.device.usable if self.failure else unknown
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
        # A process that ended while no broker was watching may have left a forked child.
        in_doubt = any(d.unseen and self.device.uuid in d.gpus for d in self._store.departed)
        self._set_aside.review(None if in_doubt else self._foreign, self.sample.graphics)
        left = self.device.usable - self._set_aside.size
        if self._set_aside.size != before:
            log.info(
                "GPU %d: %s is set aside for a desktop or other programs, which leaves %s usable",
                *(self.device.index, format_size(self._set_aside.size), format_size(left)),
            )
        # A reservation is made whole or not at all, so one that can no longer fit would never be.
        for claim in self._claims:
            if claim.reservation > left and not claim.reserved and claim.gated:
                held = sum(process.used for process in claim.processes) // len(claim.gpus)
                self._store.update(claim, reservation=min(claim.reservation, max(left, held)))

    def _log_change_of_mode(self) -> None:
        if self.sample.mode is self._logged_mode:
            return
        self._logged_mode = self.sample.mode
        if self._wrong_mode:
            log.error("GPU %d CANNOT BE SHARED: %s", self.device.index, self._wrong_mode)
        else:
            log.info("GPU %d is back in the default compute mode", self.device.index)

    @property
    def gpu(self) -> Gpu:
        usable = self.usable
        foreign = max(0, self._foreign - (self.device.usable - usable))
        draining = 0
        if time.monotonic() < self._expected_until:
            draining = max(0, min(foreign, self._expected, self._foreign - self._foreign_before))
        return Gpu(
            *(self.device.uuid, usable, self.context, foreign, draining),
            drained=self.record.drained or self.is_out_of_order,
            readable=not self.failure,
            handoff=not self.standstill,
            parks=not self.mismatch,
            lends=self.lends and not self.mismatch,
            name=self.device.name,
            pool=self.pool.name,
            overcommit=self.pool.overcommit,
            by_name=self.by_name,
            booked_for=self.booked_for,
            booking_on=self.booking_on,
            booked_parts=tuple(replace(p, size=min(p.size, usable)) for p in self.booked_parts),
            mig=self.instances.layout if self.instances else None,
            costs=self.costs,
            protection=self.protection,
        )


class Gpus(dict[str, GpuWatch]):
    """The managed GPUs by UUID, and the host RAM into which their memory can be parked."""

    def __init__(self, store: Store, watches: Iterable[GpuWatch]) -> None:
        super().__init__({watch.device.uuid: watch for watch in watches})
        self.host_ram = math.inf
        store.on_move.append(self._note_move)
        store.on_departure.append(self._note_departure)

    def of(self, claim: ClaimRecord) -> list[GpuWatch]:
        """Return those of a claim's GPUs that are still here."""
        return [self[uuid] for uuid in claim.gpus if uuid in self]

    def _note_move(self, claim: ClaimRecord) -> None:
        for watch in self.of(claim):
            watch.epoch += 1

    def _note_departure(self, departed: Departed) -> None:
        for watch in self.of(departed.claim):
            watch.expect_back(departed.size // len(departed.claim.gpus))
