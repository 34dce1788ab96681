"""The loop: read the cards, plan, act. It runs when woken, and else on a tick."""

import asyncio
import time
from contextlib import suppress

from ..common.timeouts import wait_for
from ..errors import Unavailable
from ..gpu.host import SPARE_RAM, ram_available, ram_available_to
from ..gpu.nvml import Sample
from ..gpu.upgrade import mismatches
from ..policy.memory.overcommit import line_on, places
from ..policy.memory.requests import demands_of
from ..policy.model import actions
from ..policy.model.state import NEVER, Claim, Phase, State
from ..policy.plan import next_deadline, plan
from . import maintenance
from .claims import bookings, explanations, leftovers
from .devices import footprints, outsiders, partitioner
from .devices.strays import Watchdog
from .gate import sessions
from .gate.link import ANSWER_TIME
from .jobs.manager import Jobs
from .node import Node
from .parking.mover import Mover
from .store.records import ProcessRecord, monotonic_at
from .store.snapshot import review_turns, snapshot
from .system import clock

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
    def __init__(self, node: Node, mover: Mover, jobs: Jobs) -> None:
        self._node, self._mover, self._jobs = node, mover, jobs
        self._watchdog = Watchdog(node)

    async def run(self) -> None:
        node = self._node
        # The gates of an earlier broker still hold grants, which only they can tell us.
        gated = [p for p in node.processes.values() if node.claims[p.claim].gated]
        gated = [p for p in gated if not (p.escaped or p.left_by)]
        await node.until(lambda: all(p.link for p in gated), RELINK_TIME)
        while True:
            node.needs_plan.clear()
            try:
                rest = await self._once()
            except Exception:  # parked notebooks need a broker, even one that has met a bug
                node.log.exception("A round of planning failed")
                node.needs_plan.clear()
                rest = TICK
            with suppress(asyncio.TimeoutError):
                await wait_for(node.needs_plan.wait(), rest)

    async def watch_compute(self) -> None:
        """A long kernel is work too, though no call passes the gate while it runs."""
        node = self._node
        while True:
            await asyncio.sleep(TICK)
            for uuid, watch in node.cards.items():
                if watch.sample.processes or any(c.processes for c in node.claims_on(uuid)):
                    worked = await asyncio.to_thread(watch.nvml.computing, uuid)
                    for pid, when in (worked or {}).items():
                        if process := node.processes.get(pid):
                            process.worked_at = max(process.worked_at, monotonic_at(when))
                    await outsiders.note_work(node, uuid, worked)

    async def watch_driver(self) -> None:
        node = self._node
        ordinary = [watch for watch in node.cards.values() if not watch.instances]
        if not ordinary:
            return
        async for problem in mismatches(ordinary[0].nvml.helpers_mask):
            before = {watch.mismatch for watch in ordinary}
            if problem and before != {problem}:
                node.log.error("PARKING HAS STOPPED, and no job starts: %s", problem)
            elif any(before) and not problem:
                node.log.warning("The driver works again, and parking goes on")
            for watch in ordinary:
                watch.mismatch = problem
            node.wake()

    async def _once(self) -> float:
        """Returns how long the loop may rest."""
        node = self._node
        while node.orphans:
            if node.tracks(orphan := node.orphans.pop()) and orphan.phase is Phase.RUNNING:
                self._mover.adopt(orphan)
        if hurried := node.hurried & node.cards.keys():
            node.hurried.clear()
            await self._hurry(hurried)
        awaiting = list(node.awaiting_a_plan)
        node.reap()
        self._mover.check_unlinked()
        maintenance.review(node)
        self._jobs.reap()
        await outsiders.review(node)
        booking_changes_in = bookings.review(node)
        await self.observe()
        await leftovers.review(node)
        self._mover.call_off_for_those_back_at_work()
        state, now = snapshot(node), time.monotonic()
        planned = self._act(state, now)
        partitioner.review(node)
        node.history.meter(state, node.claims, node.outsiders)
        for uuid in node.cards:
            review_turns(node, uuid, state)
        self._number_the_lines(state, now)
        self._explain_waits(state, now)
        trimmed = {action.pid for action in planned if isinstance(action, actions.Trim)}
        self._let_queued_moves_go(awaiting, trimmed)
        if trimmed:
            return ANSWER_TIME
        if node.departed:
            return DRAINING_TICK if any(gpu.draining for gpu in state.gpus) else SETTLING_TICK
        if any(watch.instances and watch.instances.settling for watch in node.cards.values()):
            return SETTLING_TICK
        unlinked = any(not process.link for process in node.processes.values())
        tick = TICK if self._watchdog.on_alert or unlinked else QUIET_TICK
        return min(_rest(state, now), booking_changes_in, tick)

    def _let_queued_moves_go(
        self, awaiting: list[tuple[str, asyncio.Event]], trimmed: set[int]
    ) -> None:
        """A queued resume is called off only in the plan that follows the trims for that."""
        node = self._node
        for gpu, planned in awaiting:
            there = [p for claim in node.claims_on(gpu) for p in claim.processes]
            may_call_off = any(p.queued_move and p.phase is Phase.RESUMING for p in there)
            if not (may_call_off and any(p.pid in trimmed for p in there)):
                node.awaiting_a_plan.remove((gpu, planned))
                planned.set()

    async def _hurry(self, uuids: set[str]) -> None:
        """On a full node, someone who waits should not wait for every other card to be read."""
        if len(self._node.claims) > MANY_CLAIMS:
            await self.observe(uuids)
            self._act(snapshot(self._node), time.monotonic(), uuids)
            await asyncio.sleep(0)  # for the moves to begin

    def _act(self, state: State, now: float, only: set[str] | None = None) -> list[actions.Action]:
        planned = plan(state, now, only)
        for action in planned:
            if not (self._node.options.rescue and isinstance(action, NOT_IN_A_RESCUE)):
                self._carry_out(action)
        return planned

    def _number_the_lines(self, state: State, now: float) -> None:
        for gpu in state.gpus:
            line = line_on(gpu, claims := state.claims_on(gpu), state.settings)
            numbers = places(line, claims, state.settings, now) if line else {}
            for claim in self._node.claims_on(gpu.uuid):
                for process in () if claim.gang else claim.processes:
                    if process.place != (place := numbers.get(process.pid)):
                        process.place = place
                        self._node.tell(claim.user)

    def _explain_waits(self, state: State, now: float) -> None:
        """A blocked call can show nothing itself, so its gate tells the user of a long wait."""
        for claim, process in ((c, p) for c in state.claims for p in c.processes):
            record = self._node.processes[process.pid]
            if record.explained or not (record.link and (record.place or not process.staying)):
                continue
            wait = explanations.wait_of(self._node, record, claim, process, now)
            # A server shows the line under the cell, where it can move.
            unseen = wait and wait.cause == "line" and self._node.claims[claim.id].login
            told = wait and (unseen or wait.cause == "turn")
            if wait and told and now - max(wait.since, process.moved_at) >= EXPLAIN_AFTER:
                record.link.order(f"say this process waits for the GPU: {wait.words}.")
                record.explained = True

    async def observe(self, only: set[str] | None = None) -> None:
        """Read the GPUs, and set each reading against the books.

        That cannot be done for a GPU on which a move began or ended meanwhile, so that one is read
        again. If it is never still, its last good reading stands, and holds up no other GPU.
        """
        node = self._node
        footprints.before_sample(node)
        asking, unread = self._asking(), only or set(node.cards)
        for _ in range(READ_TRIES):
            epochs = {uuid: node.cards[uuid].epoch for uuid in unread}
            samples = await asyncio.to_thread(self._read_cards, unread, asking)
            unread = {uuid for uuid in unread if node.cards[uuid].epoch != epochs[uuid]}
            still = {uuid: sample for uuid, sample in samples.items() if uuid not in unread}
            self._take_in(still, looks_for_strays=not (only or unread))
            if not unread:
                break
        self._measure_ram_of(self._asking() - asking)
        partitioner.review(node)

    def _take_in(self, samples: dict[str, Sample | str], looks_for_strays: bool) -> None:
        node = self._node
        for uuid, sample in samples.items():
            watch = node.cards[uuid]
            if isinstance(sample, Sample):
                watch.sample, watch.failure = sample, ""
            elif watch.failure != sample:
                watch.failure = sample
                node.log.error("%s", sample)
        if looks_for_strays:
            self._watchdog.look()
        for uuid in samples:
            for claim in node.claims_on(uuid):
                if samples.keys() >= {watch.card.uuid for watch in node.cards_of(claim)}:
                    footprints.compare(node, claim)
                sessions.show_views(node, claim)
            node.cards[uuid].account(node.claims_on(uuid))

    def _asking(self) -> set[ProcessRecord]:
        return {p for p in self._node.processes.values() if p.link and p.link.want}

    def _measure_ram_of(self, processes: set[ProcessRecord]) -> None:
        for process in processes:
            available = ram_available_to(process.pid, self._node.job_groups.parents)
            process.host_ram = available - SPARE_RAM

    def _read_cards(self, uuids: set[str], asking: set[ProcessRecord]) -> dict[str, Sample | str]:
        self._node.host_ram = ram_available() - SPARE_RAM
        self._measure_ram_of(asking)
        samples: dict[str, Sample | str] = {}
        for uuid in uuids:
            try:
                samples[uuid] = self._node.cards[uuid].read()
            except Unavailable as error:
                samples[uuid] = str(error)
        return samples

    def _carry_out(self, action: actions.Action) -> None:
        node = self._node
        if isinstance(action, actions.Start):
            self._jobs.start(action.claim)
        elif isinstance(action, actions.SetHold):
            node.hold, node.explained_at = action.hold, NEVER
            node.wake()
        elif isinstance(action, actions.SetProtection):
            node.cards[action.gpu].protection = action.protection
            node.wake()
        elif isinstance(action, actions.MigAction):
            if not node.options.observes:
                partitioner.carry_out(node, action)
        elif isinstance(action, actions.Requeue):
            self._jobs.make_way(node.jobs[action.claim], action.move)
        elif isinstance(action, actions.Reserve | actions.Unreserve):
            claim = node.claims[action.claim]
            claim.reserved, claim.moved_at = isinstance(action, actions.Reserve), time.monotonic()
            claim.ran, claim.running_since = claim.ran_for, clock.now() if claim.reserved else None
            for process in claim.processes:
                if process.phase is Phase.RUNNING and claim.reserved:
                    process.worked_at = claim.moved_at
            node.ledger.save(claim)
            node.wake(claim.user)
        else:
            self._act_on_process(action)

    def _act_on_process(self, action: actions.ProcessAction) -> None:
        process = self._node.processes[action.pid]
        match action, process.link:
            case actions.Park() as park, _:
                self._mover.park(process, park)
            case actions.CallOff(), _:
                self._mover.call_off(process)
            case actions.Stop(), _:
                leftovers.stop(self._node, process)
            case actions.Resume() as order, _:
                self._mover.resume(process, order)
            case actions.Grant(size=size, served_at=served_at), link if link:
                more = size - process.excess - link.grant
                if not all(guard.prepare_for_grant(process, more) for guard in self._node.guards):
                    return  # the plan after that restore will grant it
                process.served_at = process.served_at if served_at is None else served_at
                link.raise_grant(size - process.excess)
                process.counted = link.used
            case actions.Trim(), link if link:
                link.trim()
            case actions.Pin(), link if link:
                link.pin()
            case actions.Refuse() as refusal, link if link and self._books_hold(process):
                in_the_way = (
                    explanations.obstacles(self._node, process) if refusal.obstructed else ""
                )
                link.refuse(f"{refusal.reason} {in_the_way}"[:480])

    def _books_hold(self, asker: ProcessRecord) -> bool:
        """Nobody is refused on account of a sibling that has just died. The next round drops it."""
        dead = [p for p in self._node.claims[asker.claim].processes if not p.alive]
        for process in dead:
            if process.link:
                process.link.close()
            self._node.wake()
        return not dead


def _quiet(claim: Claim, state: State, now: float) -> bool:
    """Nothing of it can fall due without an event that wakes the loop."""
    at_rest = not (claim.job or claim.reservation) and claim.activity.idle(QUIET_TICK, now)
    asking = any(p.pinning or p.park_asked for p in claim.processes)
    return at_rest and not asking and not any(demands_of(claim, state.settings, now))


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
