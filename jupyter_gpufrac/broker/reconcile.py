"""The loop: read the GPUs, plan, act. It runs when woken, and else on a tick."""

import asyncio
import time
from contextlib import suppress

from ..common.timeouts import wait_for
from ..errors import Unavailable
from ..gpu.host import SPARE_RAM, ram_available, ram_available_to
from ..gpu.nvml import Sample
from ..gpu.upgrade import mismatches
from ..policy.memory.overcommit import line_on, positions
from ..policy.memory.requests import requests_of
from ..policy.model import actions
from ..policy.model.state import Claim, Phase, State
from ..policy.plan import next_deadline, plan
from . import maintenance
from .actions import carry_out
from .claims import bookings, explanations, leftovers, notices, sharing, standing, waits
from .devices import footprints, partitioner
from .gate.link import ANSWER_TIME
from .gate.views import show_views
from .node import Node
from .store.records import ProcessRecord
from .system.log import log

TICK = 1.0
QUIET_TICK = 4.0
DRAINING_TICK, SETTLING_TICK = 0.02, 0.1
RELINK_TIME = 2.0
MANY_CLAIMS = 16
EXPLAIN_AFTER = 0.5
READ_TRIES = 3
NOT_IN_A_RESCUE = (
    actions.Start,
    actions.Park,
    actions.Unreserve,
    actions.Requeue,
    actions.Stop,
    actions.GiveUp,
)


class Reconciler:
    """Keeps the node in line with the plan."""

    def __init__(self, node: Node) -> None:
        self._node = node

    async def run(self) -> None:
        """Plan and act, for as long as the broker runs."""
        node = self._node
        # The gates of an earlier broker still hold grants, which only they can tell us.
        gated = [p for p in node.store.processes.values() if node.store.claims[p.claim].gated]
        gated = [p for p in gated if not (p.escaped or p.left_by)]
        await node.signals.until(lambda: all(p.link for p in gated), RELINK_TIME)
        while True:
            node.signals.needs_plan.clear()
            try:
                rest = await self._once()
            except Exception:  # parked notebooks need a broker, even one that has met a bug
                log.exception("A round of planning failed")
                node.signals.needs_plan.clear()
                rest = TICK
            with suppress(asyncio.TimeoutError):
                await wait_for(node.signals.needs_plan.wait(), rest)

    async def watch_compute(self) -> None:
        """Once a second, note who computes and who waits, and pass on news about the GPUs."""
        while True:
            await asyncio.sleep(TICK)
            try:
                await sharing.measure_compute(self._node)
                notices.tell_those_at_work(self._node)
                waits.follow_waits(self._node)
            except Exception:  # as in `run`
                log.exception("A round of measuring failed")

    async def watch_driver(self) -> None:
        """Stop parking if the driver is upgraded under the running broker."""
        node = self._node
        ordinary = [watch for watch in node.gpus.values() if not watch.instances]
        if not ordinary:
            return
        async for problem in mismatches(ordinary[0].nvml.helpers_mask):
            before = {watch.mismatch for watch in ordinary}
            if problem and before != {problem}:
                log.error("PARKING HAS STOPPED, and no job starts: %s", problem)
            elif any(before) and not problem:
                log.warning("The driver works again, and parking goes on")
            for watch in ordinary:
                watch.mismatch = problem
            node.signals.wake()

    async def _once(self) -> float:
        """Returns how long the loop may rest."""
        node = self._node
        node.mover.adopt_orphans()
        hurried = node.signals.hurried & node.gpus.keys()
        if hurried:
            node.signals.hurried.clear()
            await self._hurry(hurried)
        awaiting = list(node.signals.awaiting_a_plan)
        node.store.reap()
        node.mover.check_unlinked()
        maintenance.review(node)
        node.jobs.reap()
        unclaimed = {key: s.used for key, s in node.watchdog.strays.items() if s.claim is None}
        await node.watchdog.outsiders.review(unclaimed)
        booking_changes_in = bookings.review(node)
        sampled_from = time.monotonic()
        await self.observe()
        await leftovers.review(node, sampled_from)
        node.mover.call_off_for_those_back_at_work()
        state, now = standing.review(node), time.monotonic()
        planned = self._act(state, now)
        if any(isinstance(action, actions.GiveUp) for action in planned):
            state = node.snapshot()  # without the claims that have just ended
        self._review_instances()
        node.history.meter(state, node.store.claims, node.store.jobs, node.watchdog.outsiders.found)
        sharing.measure_lending(node, state)
        for uuid in node.gpus:
            node.review_time_slices(uuid, state)
        self._number_the_lines(state, now)
        self._explain_waits(state, now)
        trimmed = {action.pid for action in planned if isinstance(action, actions.Trim)}
        self._let_queued_moves_go(awaiting, trimmed)
        if trimmed:
            return ANSWER_TIME
        if node.store.departed:
            return DRAINING_TICK if any(gpu.draining for gpu in state.gpus) else SETTLING_TICK
        if any(watch.instances and watch.instances.settling for watch in node.gpus.values()):
            return SETTLING_TICK
        unlinked = any(not process.link for process in node.store.processes.values())
        tick = TICK if node.watchdog.on_alert or unlinked else QUIET_TICK
        return min(_rest(state, now), booking_changes_in, tick)

    def _let_queued_moves_go(
        self, awaiting: list[tuple[str, asyncio.Event]], trimmed: set[int]
    ) -> None:
        """A queued resume is called off only in the plan that follows the trims for that."""
        node = self._node
        for gpu, planned in awaiting:
            there = [p for claim in node.store.claims_on(gpu) for p in claim.processes]
            may_call_off = any(p.queued_move and p.phase is Phase.RESUMING for p in there)
            if not (may_call_off and any(p.pid in trimmed for p in there)):
                node.signals.awaiting_a_plan.remove((gpu, planned))
                planned.set()

    async def _hurry(self, uuids: set[str]) -> None:
        """On a full node, someone who waits should not wait for every other GPU to be read."""
        if len(self._node.store.claims) > MANY_CLAIMS:
            await self.observe(uuids)
            self._act(self._node.snapshot(), time.monotonic(), uuids)
            await asyncio.sleep(0)  # for the moves to begin

    def _act(self, state: State, now: float, only: set[str] | None = None) -> list[actions.Action]:
        planned = plan(state, now, only)
        for action in planned:
            if not (self._node.options.rescue and isinstance(action, NOT_IN_A_RESCUE)):
                carry_out(self._node, action)
        return planned

    def _number_the_lines(self, state: State, now: float) -> None:
        for gpu in state.gpus:
            claims = state.claims_on(gpu)
            line = line_on(gpu, claims, state.settings)
            numbers = positions(line, claims, state.settings, now) if line else {}
            for claim in self._node.store.claims_on(gpu.uuid):
                for process in () if claim.gang else claim.processes:
                    if process.position != numbers.get(process.pid):
                        self._node.store.update(process, position=numbers.get(process.pid))

    def _explain_waits(self, state: State, now: float) -> None:
        """A blocked call can show nothing itself, so its gate tells the user of a long wait."""
        for claim, process in ((c, p) for c in state.claims for p in c.processes):
            record = self._node.store.processes[process.pid]
            if record.explained or not (record.link and (record.position or not process.staying)):
                continue
            wait = explanations.wait_of(self._node, record, claim, process, now)
            # A server shows the line under the cell, where it can move.
            unseen = wait and wait.cause == "line" and self._node.store.claims[claim.id].login
            told = wait and (unseen or wait.cause == "turn")
            if wait and told and now - max(wait.since, process.moved_at) >= EXPLAIN_AFTER:
                record.link.order(f"say this process waits for the GPU: {wait.words}.")
                self._node.store.update(record, explained=True)

    async def observe(self, only: set[str] | None = None) -> None:
        """Read the GPUs, and set each reading against the books.

        That cannot be done for a GPU on which a move began or ended meanwhile, so that one is read
        again. If it is never still, its last good reading stands, and holds up no other GPU.
        """
        node = self._node
        footprints.before_sample(node.store, node.gpus)
        asking, unread = self._asking(), only or set(node.gpus)
        for _ in range(READ_TRIES):
            epochs = {uuid: node.gpus[uuid].epoch for uuid in unread}
            samples, ram = await asyncio.to_thread(self._read, unread, asking)
            self._note_ram(ram)
            unread = {uuid for uuid in unread if node.gpus[uuid].epoch != epochs[uuid]}
            still = {uuid: sample for uuid, sample in samples.items() if uuid not in unread}
            self._take_in(still, looks_for_strays=not (only or unread))
            if not unread:
                break
        self._note_ram(self._ram_of(self._asking() - asking))
        self._review_instances()

    def _take_in(self, samples: dict[str, Sample | str], looks_for_strays: bool) -> None:
        node = self._node
        for uuid, sample in samples.items():
            watch = node.gpus[uuid]
            if isinstance(sample, Sample):
                watch.sample, watch.failure = sample, ""
                if watch.instances:
                    watch.instances.note_fresh_reading()
            elif watch.failure != sample:
                watch.failure = sample
                log.error("%s", sample)
                node.signals.tell_everyone()
        if looks_for_strays:
            node.watchdog.look()
        for uuid in samples:
            for claim in node.store.claims_on(uuid):
                if samples.keys() >= {watch.device.uuid for watch in node.gpus.of(claim)}:
                    footprints.compare(node.store, node.gpus, claim)
                show_views(node.gpus, claim)
            node.gpus[uuid].account(node.store.claims_on(uuid))

    def _asking(self) -> set[ProcessRecord]:
        return {p for p in self._node.store.processes.values() if p.link and p.link.want}

    def _review_instances(self) -> None:
        for claim in partitioner.review(self._node.store, self._node.gpus):
            show_views(self._node.gpus, claim)

    def _ram_of(self, processes: set[ProcessRecord]) -> dict[ProcessRecord, float]:
        parents = self._node.jobs.cgroups.parents
        return {p: ram_available_to(p.pid, parents) - SPARE_RAM for p in processes}

    def _note_ram(self, ram: dict[ProcessRecord, float]) -> None:
        for process, available in ram.items():
            self._node.store.update(process, host_ram=available)

    def _read(
        self, uuids: set[str], asking: set[ProcessRecord]
    ) -> tuple[dict[str, Sample | str], dict[ProcessRecord, float]]:
        """Read these GPUs, and the host RAM that these processes could take. This blocks."""
        self._node.gpus.host_ram = ram_available() - SPARE_RAM
        ram = self._ram_of(asking)
        samples: dict[str, Sample | str] = {}
        for uuid in uuids:
            try:
                samples[uuid] = self._node.gpus[uuid].read()
            except Unavailable as error:
                samples[uuid] = str(error)
        return samples, ram


def _quiet(claim: Claim, state: State, now: float) -> bool:
    """Nothing of it can fall due without an event that wakes the loop."""
    at_rest = not (claim.job or claim.reservation) and claim.activity.quiet(QUIET_TICK, now)
    asking = any(p.pinning or p.park_asked for p in claim.processes)
    return at_rest and not asking and not any(requests_of(claim, state.settings, now))


def _rest(state: State, now: float) -> float:
    if any(gpu.draining for gpu in state.gpus):
        return DRAINING_TICK
    if (
        not state.queue
        and all(gpu.lends for gpu in state.gpus)
        and all(_quiet(claim, state, now) for claim in state.claims)
    ):
        return QUIET_TICK
    deadline = next_deadline(state, now)
    return TICK if deadline is None else min(TICK, deadline - now)
