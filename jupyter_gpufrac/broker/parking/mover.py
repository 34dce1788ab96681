"""Parks and resumes processes, one at a time on each GPU.

Two rules keep them alive. The intent is in the ledger before each checkpoint call, so the next
broker can finish what this one began. And Restore is called only into room that NVML has just
confirmed, and never twice unless an admin says so.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from ...common.units import format_size
from ...errors import Unavailable
from ...gpu.host import SPARE_RAM, ram_available_to
from ...policy.memory.overcommit import QUIET_AFTER
from ...policy.model import transitions
from ...policy.model.actions import CallOff, Park, Resume
from ...policy.model.state import NEVER, Phase
from ...policy.model.transitions import Priority
from ..devices.gpus import Gpus, GpuWatch
from ..history.usage import History
from ..jobs.cgroups import JobGroups
from ..settings import Options
from ..store.records import MOVING, ProcessRecord
from ..store.snapshot import claim_state
from ..store.store import Store
from ..system import procfs
from ..system.log import log
from ..system.tasks import spawn
from .awake import kept_awake
from .cuda_checkpoint import DEAD_FOR, UNLINKED_FOR, CudaCheckpoint, open_journal
from .measuring import Footprint
from .move_queue import MoveQueue
from .move_times import PARK, RESUME, MoveTimes
from .outcomes import Outcomes
from .parker import MoveError, Parker, Standing, StillWorking
from .quieting import NotNow, NotYet, close_gate, lock_timeout, wait_for_queued_work
from .restore_guard import RestoreGuard, neighbours_of

SETTLE_EVERY = 0.2


class Mover:
    """Carries out the plan's parks and resumes."""

    def __init__(
        self, options: Options, store: Store, gpus: Gpus, history: History, cgroups: JobGroups
    ) -> None:
        self._options = options
        self._store = store
        self._gpus = gpus
        self.guards: set[RestoreGuard] = set()  # of the restores in flight
        self.orphans: list[ProcessRecord] = []  # their gates are closed, but the ledger lost them
        journal = open_journal(options.state_dir, store.processes)
        self._parkers: dict[str, Parker] = {
            uuid: CudaCheckpoint(journal, watch.nvml.helpers_mask)
            for uuid, watch in gpus.items()
            if not watch.instances
        }
        self._outcomes = Outcomes(options, store, gpus, history, cgroups, self._parkers)
        self._times = MoveTimes(store.ledger, gpus)
        self._queues = {uuid: MoveQueue(partial(store.signals.replanned, uuid)) for uuid in gpus}

    async def start(self) -> None:
        """Get the driver ready, and finish the moves that the last broker began."""
        if self._options.observes:
            return
        starts = (parker.start() for parker in self._parkers.values())
        for outcome in await asyncio.gather(*starts, return_exceptions=True):
            if isinstance(outcome, Exception):
                log.error("Nothing can be parked until the driver works: %s", outcome)
        for process in self._store.processes.values():
            gpu = self._store.claims[process.claim].gpu
            if process.phase in MOVING and gpu in self._parkers:
                spawn(self._settle(process, gpu, left_by=process.helper))

    async def stop(self) -> None:
        await asyncio.gather(*(parker.stop() for parker in self._parkers.values()))

    def adopt_orphans(self) -> None:
        """Ask the driver where each orphan is."""
        while self.orphans:
            orphan = self.orphans.pop()
            if self._store.tracks(orphan) and orphan.phase is Phase.RUNNING:
                self._store.update(orphan, phase=Phase.PARKING)
                spawn(self._settle(orphan, self._store.claims[orphan.claim].gpu))

    def carry_out(self, process: ProcessRecord, order: Park | Resume | CallOff) -> None:
        """Queue a move, or call off one that is still queued."""
        changes = transitions.on_order(process, order, self._options.policy, time.monotonic())
        gpu = self._store.claims[process.claim].gpu
        if transitions.calls_off(process, order):
            assert process.queued_move
            self._outcomes.stay(process, changes)
        elif isinstance(order, Park):
            changes |= {"problem": "", "closing_since": NEVER, "explained": False}
            self._store.update(process, queued_move=order, **changes)
            spawn(self._park(process, gpu, order))
        elif isinstance(order, Resume):
            self._store.update(process, queued_move=order, **changes)
            spawn(self._resume(process, gpu, order))

    def call_off_for_those_back_at_work(self) -> None:
        """Or an allocation of theirs would wait for all the parks that are queued before theirs."""
        for process in self._store.processes.values():
            order = process.queued_move
            if isinstance(order, Park) and self._has_come_back(process, order):
                self.carry_out(process, CallOff(process.pid))

    def check_unlinked(self) -> None:
        """Look for processes that have called `exec`: they live on with no gate or GPU state."""
        now = time.monotonic()
        for process in self._store.processes.values():
            claim = self._store.claims[process.claim]
            has_no_gate = process.escaped or process.left_by or not claim.gated
            if process.link or has_no_gate or now - process.checked_at < DEAD_FOR:
                continue
            if claim.gpu in self._parkers and process.phase not in MOVING:
                self._store.update(process, checked_at=math.inf)
                spawn(self._check_for_exec(process, claim.gpu))

    async def _check_for_exec(self, process: ProcessRecord, gpu: str) -> None:
        async with self._queues[gpu].lock(Priority.OTHER):
            if not (process.link or procfs.stopped(process.pid)):
                await self._standing_of(process, gpu)
        self._store.update(process, checked_at=time.monotonic() + UNLINKED_FOR)

    # What parks and resumes share

    def _gpus_of(self, process: ProcessRecord) -> list[GpuWatch]:
        claim = self._store.claims.get(process.claim)
        return self._gpus.of(claim) if claim else []

    def _borrows(self, process: ProcessRecord) -> bool:
        if not self._store.tracks(process):
            return False
        claim = self._store.claims[process.claim]
        on_gpu = sum(p.used for p in claim.processes if p.phase is not Phase.PARKED)
        return claim.deferred or on_gpu > claim.guarantee * len(claim.gpus)

    def _check_awake(self, process: ProcessRecord) -> None:
        if not self._store.tracks(process) or not process.alive:
            raise NotNow("it has ended")
        for watch in self._gpus_of(process):
            if watch.problem if process.phase is Phase.PARKING else watch.standstill:
                raise NotNow("parking has stopped on its GPU")
        if procfs.stopped(process.pid):
            raise NotNow("it is stopped, and the driver needs it to run")

    async def _record_intent(self, process: ProcessRecord, gpu: str) -> None:
        self._store.update(process, helper=await self._parkers[gpu].start())
        self._check_awake(process)
        if not await self._store.save(process):
            raise NotNow("the broker cannot write its ledger")
        self._check_awake(process)

    async def _timed_move(self, process: ProcessRecord, gpu: str, kind: str) -> None:
        parker, began = self._parkers[gpu], time.monotonic()
        await (parker.save(process) if kind == PARK else parker.restore(process))
        size = process.footprints.get(gpu, process.used)
        self._times.note(gpu, kind, size, time.monotonic() - began)

    # Parks

    async def _park(self, process: ProcessRecord, gpu: str, order: Park) -> None:
        priority = transitions.priority_of(order, self._borrows(process))
        while True:
            async with self._queues[gpu].lock(priority):
                if process.queued_move is not order:
                    return
                self._store.update(process, queued_move=None)
                try:
                    async with kept_awake(process):
                        await self._try_to_park(process, gpu, order)
                except NotYet as cause:
                    self._store.update(process, queued_move=order, delay_cause=str(cause))
                else:
                    break
            await self._store.signals.replanned(gpu)
        await self._settle(process, gpu)

    async def _try_to_park(self, process: ProcessRecord, gpu: str, order: Park) -> None:
        """If the process is still `PARKING` afterwards, only the driver knows how it stands."""
        if process.closing_since == NEVER:
            self._store.update(process, closing_since=time.monotonic())
        try:
            self._check_awake(process)
            await close_gate(process, order.urgent)
            if self._has_come_back(process, order) or self._store.signals.stopping:
                return self._outcomes.arrive(process, Phase.RUNNING, moved=False)
            await self._check_ram(process)
            await self._record_intent(process, gpu)
            await self._lock(process, gpu)
        except (NotNow, MoveError) as error:
            if isinstance(error, MoveError):
                self._store.update(process, failed_parks=process.failed_parks + 1)
            self._park_later(process, order, error)
            if isinstance(error, NotNow) or error.refused:
                self._outcomes.arrive(process, Phase.RUNNING, moved=False)
            return
        try:
            await self._save(process, gpu)
            self._outcomes.arrive(process, Phase.PARKED)
        except Unavailable as error:  # with no footprint, a restore could destroy it
            self._park_later(process, order, error)
        except MoveError as error:
            # NVIDIA promises no usable process after an error: do not tempt it again.
            self._outcomes.set_back(process, f"it cannot be parked: {error}", math.inf)

    def _has_come_back(self, process: ProcessRecord, order: Park) -> bool:
        must_rest = (order.if_idle or order.if_quiet) and not process.park_asked
        asks = bool(process.link and (process.link.want or process.link.pinning))
        return must_rest and (asks or not self._is_at_rest(process, order))

    def _is_at_rest(self, process: ProcessRecord, order: Park) -> bool:
        if not self._store.tracks(process):
            return False
        claim = claim_state(self._store.claims[process.claim], self._options)
        activity = claim.process(process.pid).activity
        now = time.monotonic()
        rests = claim.may_lend(activity, now) if order.if_idle else activity.quiet(QUIET_AFTER, now)
        return rests and process.woken_at is None

    async def _check_ram(self, process: ProcessRecord) -> None:
        self._outcomes.fit_cgroup(process)
        available = await asyncio.to_thread(ram_available_to, process.pid)
        if available < process.used + SPARE_RAM:
            self._store.update(process, host_ram=available - SPARE_RAM)
            raise NotNow(
                f"that takes {format_size(process.used + SPARE_RAM)} of host RAM, and its machine "
                f"or memory limit has {format_size(max(0, available))} left"
            )

    async def _lock(self, process: ProcessRecord, gpu: str) -> None:
        try:
            await self._parkers[gpu].lock(process, lock_timeout(process))
        except StillWorking:
            wait_for_queued_work(process)
            raise
        # A gate that `gpufrac disable` has opened does not ask before it takes such memory.
        link = process.link
        if link and (process.unbound or link.pinned) and (not await link.confirm() or link.pinned):
            raise MoveError("it may have taken managed or shared memory", refused=False)

    def _park_later(self, process: ProcessRecord, order: Park, error: Exception) -> None:
        soon = bool(process.link) and (order.urgent or self._borrows(process))
        delay = transitions.park_retry(soon, process.failed_parks)
        self._outcomes.set_back(process, f"it could not be parked: {error}", delay)

    @asynccontextmanager
    async def _neighbours_suspended(self, process: ProcessRecord) -> AsyncIterator[None]:
        """Make the CUDA calls of every other process on its GPUs wait."""
        beside = (p for w in self._gpus_of(process) for p in neighbours_of(self._store, process, w))
        neighbours = {p.link for p in beside if p.link}
        try:
            await asyncio.gather(*(link.confirm("hold") for link in neighbours))
            yield
        finally:
            for link in neighbours:
                link.order("release")

    async def _save(self, process: ProcessRecord, gpu: str) -> None:
        """Move a locked process off its GPUs, and measure the memory that a restore will need."""
        footprint = Footprint(self._store, process, self._gpus_of(process))
        if await footprint.read_from_list():
            return await self._timed_move(process, gpu, PARK)
        async with self._neighbours_suspended(process), footprint.measuring_the_fall():
            await self._timed_move(process, gpu, PARK)

    # Resumes

    async def _resume(self, process: ProcessRecord, gpu: str, order: Resume) -> None:
        async with self._queues[gpu].lock(transitions.priority_of(order, self._borrows(process))):
            if process.queued_move is not order:
                return
            self._store.update(process, queued_move=None)
            await self._try_to_resume(process, gpu)
        await self._settle(process, gpu)

    async def _try_to_resume(self, process: ProcessRecord, gpu: str) -> None:
        parker, restoring = self._parkers[gpu], False
        guard = RestoreGuard(self._store, process, self._gpus_of(process))
        async with guard.standing_among(self.guards), AsyncExitStack() as stack:
            try:
                await parker.start()
                await asyncio.to_thread(self._prepare_restore, process, parker)
                await self._record_intent(process, gpu)
                await stack.enter_async_context(kept_awake(process))
                await guard.confirm_free_memory()
                restoring = True
                stack.callback(asyncio.create_task(guard.keep_looking()).cancel)
                await self._timed_move(process, gpu, RESUME)
                await parker.unlock(process)
            except (NotNow, MoveError, Unavailable) as error:
                if restoring:
                    await guard.look()
                problem = "; ".join([f"it could not be resumed: {error}", *guard.culprits()])
                self._outcomes.set_back(process, problem, transitions.RESUME_RETRY)
                if restoring:
                    await self._try_to_settle(process, gpu)  # it may be restoring still
                else:
                    self._outcomes.arrive(process, Phase.PARKED, moved=False)
                return
            self._outcomes.arrive(process, Phase.RUNNING)

    def _prepare_restore(self, process: ProcessRecord, parker: Parker) -> None:
        for _ in self._store.ledger.spare_space.tries():
            try:
                return parker.prepare_restore(process)
            except OSError as error:
                problem = error.strerror
        raise NotNow(f"the broker cannot write its state ({problem})")

    # After a move that failed, or whose end nobody saw

    def _is_unsettled(self, process: ProcessRecord) -> bool:
        return process.phase in MOVING and not process.queued_move and self._store.tracks(process)

    async def _settle(self, process: ProcessRecord, gpu: str, left_by: str | None = None) -> None:
        """Keep asking the driver how things stand. `left_by` is an earlier broker's helper."""
        while self._is_unsettled(process):
            async with self._queues[gpu].lock(Priority.OWNERS_RESUME):
                if not self._is_unsettled(process):
                    return
                async with kept_awake(process, inherited=left_by is not None):
                    if not (procfs.alive(left_by) or procfs.stopped(process.pid)):
                        await self._try_to_settle(process, gpu)
                    elif not process.alive:
                        self._store.drop_process(process)
                    else:
                        await asyncio.sleep(SETTLE_EVERY)  # awake, so the call in flight can end
                        continue
            if self._is_unsettled(process):
                await asyncio.sleep(SETTLE_EVERY)

    async def _standing_of(self, process: ProcessRecord, gpu: str) -> Standing:
        """Ask the driver. A process that has no gate any more, and is unknown there, is dropped."""
        standing = await self._parkers[gpu].standing_of(process)
        if standing is Standing.NO_CUDA and not process.link:
            self._store.drop_process(process)
        return standing

    async def _try_to_settle(self, process: ProcessRecord, gpu: str) -> None:
        if not process.alive:
            return self._store.drop_process(process)
        with suppress(MoveError):
            await self._parkers[gpu].unlock(process)
        was_resuming = process.phase is Phase.RESUMING
        match await self._standing_of(process, gpu):
            case Standing.RUNNING:
                self._outcomes.arrive(process, Phase.RUNNING, moved=was_resuming)
            case Standing.PARKED if was_resuming:
                self._outcomes.arrive(process, Phase.PARKED, moved=False)
            case Standing.PARKED:
                self._store.update(process, stuck_until=0)
                self._outcomes.arrive(process, Phase.PARKED)
            case Standing.RESTORE_CUT_SHORT:
                if self._store.tracks(process):
                    cause = f"a restore of process {process.pid} was cut short"
                    self._outcomes.halt(process, cause)
                self._outcomes.arrive(process, Phase.PARKED, moved=False)
            case Standing.RESTORE_FAILED | Standing.LOST:
                self._outcomes.arrive(process, Phase.LOST)
