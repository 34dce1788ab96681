"""Parks and resumes processes, one at a time on each card.

Two rules keep them alive. The intent is in the ledger before each checkpoint call, so the next
broker can finish what this one began. And Restore is called only into room that NVML has just
confirmed, and never twice unless an admin says so.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from ..errors import Unavailable
from ..gpu.checkpoint import DriverError, DriverState, Helper
from ..gpu.helper import FAILED, NOT_BEGUN
from ..gpu.host import SPARE_RAM, ram_available_to
from ..policy import retry
from ..policy.actions import Park, Resume
from ..policy.line import QUIET_AFTER
from ..policy.state import Phase
from ..units import GiB, format_size
from . import procfs
from .awake import kept_awake
from .cards import CardWatch
from .footprints import ON_THE_GPU
from .journal import Journal
from .node import Node
from .outcomes import Outcomes
from .records import ProcessRecord
from .scale import Scale
from .snapshot import claim_state

LOCK_TIMEOUT = 10.0  # for the work that a process has already submitted
CLOSE_TIMEOUT = 5.0  # for a stream capture to end


class NotNow(Exception):
    """The move was called off before it touched the process."""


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
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        # Parks queue here first, so that a resume need not wait for all that were planned with it.
        self._parks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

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
        self._node.set_phase(process, Phase.PARKING)
        process.parked_at, process.problem = time.monotonic(), ""
        process.rest_until = process.parked_at + self._node.options.policy.min_stay * order.rest
        process.explained = False
        self._node.spawn(self._park(process, self._node.claims[process.claim].gpu, order))

    def resume(self, process: ProcessRecord, order: Resume) -> None:
        self._node.set_phase(process, Phase.RESUMING)
        self._node.spawn(self._resume(process, self._node.claims[process.claim].gpu, order))

    async def _park(self, process: ProcessRecord, gpu: str, order: Park) -> None:
        helper = self._helpers[gpu]
        async with self._parks[gpu], self._turns[gpu], kept_awake(process):
            try:
                await self._close_gate(process)
                if (order.if_idle or order.if_quiet) and not self._is_at_rest(process, order):
                    return self._outcomes.arrive(process, Phase.RUNNING, moved=False)
                await self._check_ram(process)
                await self._record_intent(process, helper)
                await helper.call("Lock", process.pid, int(LOCK_TIMEOUT * 1000), patience=60)
            except (NotNow, DriverError) as error:
                process.failed_parks += isinstance(error, DriverError)
                delay = retry.park_after(process.failed_parks)
                self._outcomes.set_back(process, f"it could not be parked: {error}", delay)
                if isinstance(error, NotNow) or error.code is not None:
                    return self._outcomes.arrive(process, Phase.RUNNING, moved=False)
            else:
                try:
                    await self._checkpoint(process, helper)
                    return self._outcomes.arrive(process, Phase.PARKED)
                except Unavailable as error:  # with no footprint, a restore could destroy it
                    delay = retry.park_after(process.failed_parks)
                    self._outcomes.set_back(process, f"it could not be parked: {error}", delay)
                except DriverError as error:
                    # NVIDIA promises no usable process after an error: do not tempt it again.
                    self._outcomes.set_back(process, f"it cannot be parked: {error}", math.inf)
        await self._settle(process, gpu)

    async def _close_gate(self, process: ProcessRecord) -> None:
        self._check_awake(process)
        if link := process.link:
            order = link.close_gate()
            if not await link.until(
                lambda: link.has_done(order) and link.report.closed, CLOSE_TIMEOUT
            ):
                raise NotNow("it is capturing a graph, or does not answer")
            if not await link.confirm("trim"):
                raise NotNow("it does not answer")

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
        claims = (c for w in self._cards_of(process) for c in self._node.claims_on(w.card.uuid))
        running = (p for c in claims for p in c.processes if p.phase in ON_THE_GPU)
        neighbours = {p.link for p in running if p.link and p is not process}
        try:
            await asyncio.gather(*(link.confirm("hold") for link in neighbours))
            yield
        finally:
            for link in neighbours:
                link.order("release")

    async def _checkpoint(self, process: ProcessRecord, helper: Helper) -> None:
        """Move a locked process off its GPUs, and measure the memory that a restore will need."""
        scale = Scale(self._node, process, self._cards_of(process))
        if await scale.read_from_list():
            await helper.call("Checkpoint", process.pid, patience=_patience(process))
            return
        async with self._neighbours_held(process), scale.measuring_the_fall():
            await helper.call("Checkpoint", process.pid, patience=_patience(process))

    async def _resume(self, process: ProcessRecord, gpu: str, order: Resume) -> None:
        helper, restoring = self._helpers[gpu], False
        async with self._turns[gpu], AsyncExitStack() as stack:
            try:
                await helper.start()
                # The driver allocates behind their gates, for example to load a module.
                await stack.enter_async_context(self._neighbours_held(process))
                await asyncio.to_thread(self._open_journal, process)
                await self._record_intent(process, helper)
                await self._confirm_room(process)
                restoring = True
                await stack.enter_async_context(kept_awake(process))
                await helper.call("Restore", process.pid, patience=_patience(process))
                await helper.call("Unlock", process.pid, patience=60)
                if not order.interrupted:
                    process.served_at = time.monotonic()
                if order.turn:
                    process.turn_until = time.monotonic() + self._node.options.policy.turn
                return self._outcomes.arrive(process, Phase.RUNNING)
            except (NotNow, DriverError, Unavailable) as error:
                self._outcomes.set_back(
                    process, f"it could not be resumed: {error}", retry.RESUME_AFTER
                )
                if not restoring:
                    return self._outcomes.arrive(process, Phase.PARKED, moved=False)
                await self._try_to_settle(process, helper)  # it may be restoring still
        await self._settle(process, gpu)

    def _open_journal(self, process: ProcessRecord) -> None:
        try:
            self._journal.open(process.pid)
        except OSError as error:
            raise NotNow(f"the broker cannot write its state ({error.strerror})") from None

    async def _confirm_room(self, process: ProcessRecord) -> None:
        for watch in self._cards_of(process):
            card = watch.card
            # On whole GPUs the driver is the only limit, so it may have taken the headroom too.
            size = process.footprints.get(card.uuid, process.used)
            needed = min(size + card.headroom // 2, card.total - card.reserved)
            sample = await asyncio.to_thread(watch.read)
            if sample.mode:
                raise NotNow(f"GPU {card.index} cannot be shared: {sample.mode.problem}")
            if sample.free < needed:
                raise NotNow("something outside gpufrac has taken its room")

    async def _settle(self, process: ProcessRecord, gpu: str, left_by: str | None = None) -> None:
        """After a call that failed, or whose end nobody saw, ask the driver how things stand."""
        while process.phase in (Phase.PARKING, Phase.RESUMING) and self._node.tracks(process):
            async with self._turns[gpu], kept_awake(process):
                if not (procfs.alive(left_by) or procfs.stopped(process.pid)):
                    await self._try_to_settle(process, self._helpers[gpu])
            if process.phase in (Phase.PARKING, Phase.RESUMING):
                await asyncio.sleep(0.2)

    async def _try_to_settle(self, process: ProcessRecord, helper: Helper) -> None:
        if not process.alive:
            return self._node.drop_process(process)
        with suppress(DriverError):  # harmless in any state but LOCKED, where it is what we want
            await helper.call("Unlock", process.pid, patience=_patience(process))
        try:
            state = await helper.call("GetState", process.pid, patience=60)
        except DriverError:
            return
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
