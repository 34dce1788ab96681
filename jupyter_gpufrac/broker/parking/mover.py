"""Parks and resumes processes, one at a time on each card.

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

from ...common.units import GiB, format_size
from ...errors import Unavailable
from ...gpu.checkpoint import NOT_INITIALIZED, NOT_READY, DriverError, DriverState, Helper
from ...gpu.helper import FAILED, NOT_BEGUN
from ...gpu.host import SPARE_RAM, ram_available_to
from ...policy.memory.overcommit import QUIET_AFTER
from ...policy.model import retry
from ...policy.model.actions import Park, Resume
from ...policy.model.state import NEVER, Phase
from ..devices.gpus import CardWatch
from ..node import Node
from ..store.records import ProcessRecord
from ..store.snapshot import claim_state
from ..system import procfs
from .awake import kept_awake
from .journal import Journal
from .measuring import Scale
from .move_queue import MoveQueue, Priority
from .move_times import PARK, RESUME
from .outcomes import Outcomes
from .quieting import NotNow, NotYet, close_gate, lock_timeout, wait_for_queued_work
from .restore_guard import RestoreGuard, neighbours_of

# A gate that has lost its link makes another within a fifth of a second, unless it is gone.
UNLINKED_FOR = 3.0
DEAD_FOR = 0.3  # a call about a dead process fails by itself sooner than this, if it ever does


def _patience(process: ProcessRecord) -> float:
    """Far beyond any move that is still making progress."""
    return 60 + 5 * process.used / GiB


class Mover:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._journal = Journal(node.options.state_dir)
        self._outcomes = Outcomes(node, self._journal)
        self._helpers = {
            uuid: Helper({"GPUFRAC_JOURNAL": str(self._journal.folder), **watch.nvml.helpers_mask})
            for uuid, watch in node.cards.items()
            if not watch.instances
        }
        self._queues = {uuid: MoveQueue(partial(node.replanned, uuid)) for uuid in node.cards}

    async def start(self) -> None:
        if self._node.options.observes:
            return
        for outcome in await asyncio.gather(
            *(helper.start() for helper in self._helpers.values()), return_exceptions=True
        ):
            if isinstance(outcome, Exception):
                self._node.log.error("Nothing can be parked until the driver works: %s", outcome)
        self._journal.keep_only(self._node.processes)
        for process in self._node.processes.values():
            gpu = self._node.claims[process.claim].gpu
            if process.phase in (Phase.PARKING, Phase.RESUMING) and gpu in self._helpers:
                self._node.spawn(self._settle(process, gpu, left_by=process.helper))

    def adopt(self, process: ProcessRecord) -> None:
        """One whose gate is closed though the ledger knows nothing of it: ask the driver."""
        self._node.set_phase(process, Phase.PARKING)
        self._node.spawn(self._settle(process, self._node.claims[process.claim].gpu))

    async def stop(self) -> None:
        await asyncio.gather(*(helper.stop() for helper in self._helpers.values()))

    def park(self, process: ProcessRecord, order: Park) -> None:
        now = time.monotonic()
        process.rest_until = now + self._node.options.policy.min_stay * order.rest
        if process.phase is Phase.RESUMING:
            return self.call_off(process)
        self._node.set_phase(process, Phase.PARKING)
        process.parked_at, process.problem, process.closing_since = now, "", NEVER
        process.explained, process.queued_move = False, order
        self._node.spawn(self._park(process, self._node.claims[process.claim].gpu, order))

    def resume(self, process: ProcessRecord, order: Resume) -> None:
        self._node.set_phase(process, Phase.RESUMING)
        process.queued_move = order
        if order.turn:
            process.turn_until = math.inf  # the grace run is timed from its arrival
        self._node.spawn(self._resume(process, self._node.claims[process.claim].gpu, order))

    def call_off(self, process: ProcessRecord) -> None:
        """Drop a move that is still queued."""
        assert process.queued_move
        stays = Phase.RUNNING if process.phase is Phase.PARKING else Phase.PARKED
        self._outcomes.arrive(process, stays, moved=False)

    def call_off_for_those_back_at_work(self) -> None:
        """Or an allocation of theirs would wait for all the parks that are queued before theirs."""
        for process in self._node.processes.values():
            order = process.queued_move
            if isinstance(order, Park) and self._has_come_back(process, order):
                self.call_off(process)

    def _has_come_back(self, process: ProcessRecord, order: Park) -> bool:
        must_rest = (order.if_idle or order.if_quiet) and not process.park_asked
        asks = bool(process.link and (process.link.want or process.link.pinning))
        return must_rest and (asks or not self._is_at_rest(process, order))

    def check_unlinked(self) -> None:
        """A process that has called `exec` lives on with no gate and no GPU state."""
        now = time.monotonic()
        for process in self._node.processes.values():
            claim = self._node.claims[process.claim]
            has_no_gate = process.escaped or process.left_by or not claim.gated
            if process.link or has_no_gate or now - process.checked_at < DEAD_FOR:
                continue
            if claim.gpu in self._helpers and process.phase not in (Phase.PARKING, Phase.RESUMING):
                process.checked_at = math.inf
                self._node.spawn(self._check_for_exec(process, claim.gpu))

    async def _check_for_exec(self, process: ProcessRecord, gpu: str) -> None:
        async with self._queues[gpu].turn(Priority.OTHER):
            if not (process.link or procfs.stopped(process.pid)):
                await self._state_of(process, self._helpers[gpu])
        process.checked_at = time.monotonic() + UNLINKED_FOR

    async def _call(
        self, helper: Helper, verb: str, process: ProcessRecord, *more: int, patience: float
    ) -> int:
        """If the process ends while a forked child lives on, the driver's call would hang."""
        was_linked = process.link is not None

        async def give_up_when_gone() -> None:
            while process.alive:
                unlinked = was_linked and not process.link
                if unlinked and time.monotonic() - process.checked_at > UNLINKED_FOR:
                    break
                await asyncio.sleep(0.05)
            await asyncio.sleep(DEAD_FOR)
            helper.kill()

        watcher = asyncio.create_task(give_up_when_gone())
        try:
            return await helper.call(verb, process.pid, *more, patience=patience)
        finally:
            watcher.cancel()

    async def _park(self, process: ProcessRecord, gpu: str, order: Park) -> None:
        priority = Priority.PARK_FOR_AN_OWNER if order.urgent else Priority.OTHER
        while True:
            async with self._queues[gpu].turn(priority):
                if process.queued_move is not order:
                    return
                process.queued_move = None
                try:
                    async with kept_awake(process):
                        await self._try_to_park(process, gpu, order)
                except NotYet as holdup:
                    process.queued_move, process.holdup = order, str(holdup)
                else:
                    break
            await self._node.replanned(gpu)
        await self._settle(process, gpu)

    async def _try_to_park(self, process: ProcessRecord, gpu: str, order: Park) -> None:
        """If the process is still `PARKING` afterwards, only the driver knows how it stands."""
        helper = self._helpers[gpu]
        if process.closing_since == NEVER:
            process.closing_since = time.monotonic()
        try:
            self._check_awake(process)
            await close_gate(process, order.urgent)
            if self._has_come_back(process, order) or self._node.stopping:
                return self._outcomes.arrive(process, Phase.RUNNING, moved=False)
            await self._check_ram(process)
            await self._record_intent(process, helper)
            await self._lock(process, helper)
        except (NotNow, DriverError) as error:
            process.failed_parks += isinstance(error, DriverError)
            self._park_later(process, order, error)
            if isinstance(error, NotNow) or error.code is not None:
                self._outcomes.arrive(process, Phase.RUNNING, moved=False)
            return
        try:
            await self._checkpoint(process, gpu)
            self._outcomes.arrive(process, Phase.PARKED)
        except Unavailable as error:  # with no footprint, a restore could destroy it
            self._park_later(process, order, error)
        except DriverError as error:
            # NVIDIA promises no usable process after an error: do not tempt it again.
            self._outcomes.set_back(process, f"it cannot be parked: {error}", math.inf)

    async def _lock(self, process: ProcessRecord, helper: Helper) -> None:
        timeout, began = lock_timeout(process), time.monotonic()
        try:
            await self._call(helper, "Lock", process, int(timeout * 1000), patience=60)
        except DriverError as error:
            if error.code == NOT_READY and time.monotonic() - began >= timeout / 2:
                wait_for_queued_work(process)
            raise

    def _borrows(self, process: ProcessRecord) -> bool:
        if not self._node.tracks(process):
            return False
        claim = self._node.claims[process.claim]
        on_card = sum(p.used for p in claim.processes if p.phase is not Phase.PARKED)
        return claim.deferred or on_card > claim.guarantee * len(claim.gpus)

    def _park_later(self, process: ProcessRecord, order: Park, error: Exception) -> None:
        soon = process.link and (order.urgent or self._borrows(process))
        delay = retry.LOAN_PARK_AFTER if soon else retry.park_after(process.failed_parks)
        self._outcomes.set_back(process, f"it could not be parked: {error}", delay)

    def _cards_of(self, process: ProcessRecord) -> list[CardWatch]:
        claim = self._node.claims.get(process.claim)
        return self._node.cards_of(claim) if claim else []

    def _check_awake(self, process: ProcessRecord) -> None:
        if not self._node.tracks(process) or not process.alive:
            raise NotNow("it has ended")
        for watch in self._cards_of(process):
            if watch.problem if process.phase is Phase.PARKING else watch.standstill:
                raise NotNow("handoff is off on its GPU")
        if procfs.stopped(process.pid):
            raise NotNow("it is stopped, and the driver needs it to run")

    def _is_at_rest(self, process: ProcessRecord, order: Park) -> bool:
        if not self._node.tracks(process):
            return False
        claim = claim_state(self._node.claims[process.claim], self._node.options)
        activity = claim.process(process.pid).activity
        now = time.monotonic()
        rests = claim.may_lend(activity, now) if order.if_idle else activity.idle(QUIET_AFTER, now)
        return rests and process.woken_at is None

    async def _check_ram(self, process: ProcessRecord) -> None:
        self._outcomes.fit_cgroup(process)
        available = await asyncio.to_thread(ram_available_to, process.pid)
        if available < process.used + SPARE_RAM:
            raise NotNow(
                f"that takes {format_size(process.used + SPARE_RAM)} of host RAM, and its machine "
                f"or memory limit has {format_size(max(0, available))} left"
            )

    async def _record_intent(self, process: ProcessRecord, helper: Helper) -> None:
        process.helper = procfs.identity(await helper.start())
        self._check_awake(process)
        if not await self._node.ledger.save(process):
            raise NotNow("the broker's ledger cannot be written")
        self._check_awake(process)

    @asynccontextmanager
    async def _neighbours_held(self, process: ProcessRecord) -> AsyncIterator[None]:
        """Make the CUDA calls of every other process on its GPUs wait."""
        beside = (p for w in self._cards_of(process) for p in neighbours_of(self._node, process, w))
        neighbours = {p.link for p in beside if p.link}
        try:
            await asyncio.gather(*(link.confirm("hold") for link in neighbours))
            yield
        finally:
            for link in neighbours:
                link.order("release")

    async def _move(self, process: ProcessRecord, gpu: str, verb: str, kind: str) -> None:
        began = time.monotonic()
        await self._call(self._helpers[gpu], verb, process, patience=_patience(process))
        size = process.footprints.get(gpu, process.used)
        self._node.move_times.note(gpu, kind, size, time.monotonic() - began)

    async def _checkpoint(self, process: ProcessRecord, gpu: str) -> None:
        """Move a locked process off its GPUs, and measure the memory that a restore will need."""
        scale = Scale(self._node, process, self._cards_of(process))
        if await scale.read_from_list():
            return await self._move(process, gpu, "Checkpoint", PARK)
        async with self._neighbours_held(process), scale.measuring_the_fall():
            await self._move(process, gpu, "Checkpoint", PARK)

    async def _resume(self, process: ProcessRecord, gpu: str, order: Resume) -> None:
        priority = Priority.OTHER if self._borrows(process) else Priority.OWNERS_RESUME
        async with self._queues[gpu].turn(priority):
            if process.queued_move is not order:
                return
            process.queued_move = None
            await self._try_to_resume(process, gpu, order)
        await self._settle(process, gpu)

    async def _try_to_resume(self, process: ProcessRecord, gpu: str, order: Resume) -> None:
        helper, restoring = self._helpers[gpu], False
        guard = RestoreGuard(self._node, process, self._cards_of(process))
        async with guard.standing(), AsyncExitStack() as stack:
            try:
                await helper.start()
                await asyncio.to_thread(self._open_journal, process)
                await self._record_intent(process, helper)
                await stack.enter_async_context(kept_awake(process))
                await guard.confirm_room()
                restoring = True
                stack.callback(asyncio.create_task(guard.keep_looking()).cancel)
                await self._move(process, gpu, "Restore", RESUME)
                await self._call(helper, "Unlock", process, patience=60)
            except (NotNow, DriverError, Unavailable) as error:
                if restoring:
                    await guard.look()
                problem = "; ".join([f"it could not be resumed: {error}", *guard.culprits()])
                self._outcomes.set_back(process, problem, retry.RESUME_AFTER)
                if restoring:
                    await self._try_to_settle(process, helper)  # it may be restoring still
                else:
                    self._outcomes.arrive(process, Phase.PARKED, moved=False)
                return
            if not order.interrupted:
                process.served_at = time.monotonic()
            self._outcomes.arrive(process, Phase.RUNNING)

    def _open_journal(self, process: ProcessRecord) -> None:
        while True:
            try:
                return self._journal.open(process.pid)
            except OSError as error:
                if not self._node.ledger.spare_space.give_up_a_piece():
                    raise NotNow(f"the broker cannot write its state ({error.strerror})") from None

    def _is_unsettled(self, process: ProcessRecord) -> bool:
        moving = process.phase in (Phase.PARKING, Phase.RESUMING)
        return moving and not process.queued_move and self._node.tracks(process)

    async def _settle(self, process: ProcessRecord, gpu: str, left_by: str | None = None) -> None:
        """After a call that failed, or whose end nobody saw, ask the driver how things stand."""
        while self._is_unsettled(process):
            async with self._queues[gpu].turn(Priority.OWNERS_RESUME):
                if not self._is_unsettled(process):
                    return
                async with kept_awake(process, inherited=left_by is not None):
                    if not (procfs.alive(left_by) or procfs.stopped(process.pid)):
                        await self._try_to_settle(process, self._helpers[gpu])
                    elif not process.alive:
                        self._node.drop_process(process)
                    else:
                        await asyncio.sleep(0.2)  # awake, so that the call in flight can end
                        continue
            if self._is_unsettled(process):
                await asyncio.sleep(0.2)

    async def _state_of(self, process: ProcessRecord, helper: Helper) -> int | None:
        """Ask the driver. A process that has no gate any more, and is unknown there, is dropped."""
        try:
            return await self._call(helper, "GetState", process, patience=60)
        except DriverError as error:
            if error.code == NOT_INITIALIZED and not process.link:
                self._node.drop_process(process)
            return None

    async def _try_to_settle(self, process: ProcessRecord, helper: Helper) -> None:
        if not process.alive:
            return self._node.drop_process(process)
        with suppress(DriverError):  # harmless in any state but LOCKED, where it is what we want
            await self._call(helper, "Unlock", process, patience=_patience(process))
        state = await self._state_of(process, helper)
        if state == DriverState.RUNNING:
            self._outcomes.arrive(process, Phase.RUNNING, moved=process.phase is Phase.RESUMING)
        elif state == DriverState.CHECKPOINTED and process.phase is Phase.PARKING:
            process.stuck_until = 0
            self._outcomes.arrive(process, Phase.PARKED)
        elif state == DriverState.CHECKPOINTED:
            self._settle_restore(process)
        elif state == DriverState.FAILED:
            self._outcomes.arrive(process, Phase.LOST)

    def _settle_restore(self, process: ProcessRecord) -> None:
        outcome = self._journal.outcome(process.pid)
        if outcome == FAILED:
            return self._outcomes.arrive(process, Phase.LOST)
        if outcome != NOT_BEGUN and self._node.tracks(process):
            self._outcomes.halt(process, f"a restore of process {process.pid} was cut short")
        self._outcomes.arrive(process, Phase.PARKED, moved=False)
