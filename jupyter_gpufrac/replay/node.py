"""A node with no driver: it asks the broker's `plan` what to do, and does it in virtual time."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from ..policy.jobs.queue import Backlog, faded
from ..policy.model import actions, transitions
from ..policy.model.costs import MoveCosts
from ..policy.model.state import Claim, Phase, State
from ..policy.plan import next_deadline, plan
from .gpus import Clock, Holder, VirtualGpu
from .tally import Event, Tally
from .workload import Setup

# The broker plans in two ways: at once for a GPU on which someone waits, and for the whole node,
# which also starts jobs. So does a replay. But its whole plans are at least this many seconds
# apart for each GPU after the first, so that a large node does not take all day.
WHOLE_PLANS_APART = 1.0
ONE_ROUND = 0.001
TICK = 300.0  # while jobs wait, the whole node is planned at least this often


class Node:
    """Carries out plans on virtual GPUs."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.clock = Clock()
        self.tally = Tally(setup.seconds, len(setup.gpus))
        gpus = [replace(gpu, costs=MoveCosts(setup.park, setup.resume)) for gpu in setup.gpus]
        self.devices = {gpu.uuid: VirtualGpu(gpu, self.clock, self.tally) for gpu in gpus}
        self.holders: dict[int | str, Holder] = {}  # by pid, and by claim
        self.backlog = Backlog()
        self.takes_jobs = True
        self.use: dict[str, float] = defaultdict(float)
        self.on_start: Callable[[Claim], None] = lambda claim: None
        self.on_requeue: Callable[[Holder], None] = lambda holder: None
        self._ram = setup.host_ram
        self._changed: dict[VirtualGpu, None] = {}  # since the last plan, in order
        self._last_whole_plan = -math.inf
        self._next_whole_plan = math.inf
        self._metered_at = 0.0

    def note(self, kind: str, holder: Holder) -> None:
        self.tally.events.append(Event(self.clock.now, kind, holder.claim.id))

    def _touch(self, devices: Iterable[VirtualGpu]) -> None:
        """Call this before anything on these GPUs changes."""
        for device in devices:
            device.advance()
            self._changed[device] = None

    def add(self, holder: Holder) -> None:
        self._touch(holder.devices)
        self.holders[holder.process.pid] = self.holders[holder.claim.id] = holder
        for device in holder.devices:
            device.holders[holder.process.pid] = holder

    def remove(self, holder: Holder) -> None:
        self._touch(holder.devices)
        del self.holders[holder.process.pid], self.holders[holder.claim.id]
        if holder.process.phase in (Phase.PARKED, Phase.RESUMING):
            self._ram += holder.process.used
        for device in holder.devices:
            del device.holders[holder.process.pid]
        first = holder.devices[0]
        first.queued.pop(holder, None)
        if first.moving is holder:
            first.moving = None

    def state(self) -> State:
        devices = self.devices.values()
        return State(
            settings=self.setup.settings,
            gpus=tuple(device.gpu for device in devices),
            claims=tuple(claim for device in devices for claim in device.claims),
            queue=self.backlog.window if self.takes_jobs else (),
            host_ram=self._ram,
            use=self.use,
            reserved_gpus=self.backlog.reserved_gpus,
        )

    def plan(self, devices: Iterable[VirtualGpu] = ()) -> None:
        """Call this after any change, with the GPUs on which it was."""
        self._touch(devices)
        now, apart = self.clock.now, ONE_ROUND + WHOLE_PLANS_APART * (len(self.devices) - 1)
        if now >= self._last_whole_plan + apart:
            self._last_whole_plan = now
            self._next_whole_plan = math.inf
            self._meter_use()
            planned = plan(self.state(), now)
            needs_another = bool(planned)
        else:
            planned = plan(self.state(), now, self._with_gangs()) if self._changed else []
            needs_another = True
        for action in planned:
            self._carry_out(action)
        if needs_another or self.backlog:
            self._plan_whole_at(
                self._last_whole_plan + (apart if needs_another else max(apart, TICK))
            )
        changed, self._changed = self._changed, {}
        for device in changed:
            self._move_next(device)
        for device in changed:
            device.share_out()
            self._watch_deadline(device)

    def _with_gangs(self) -> set[str]:
        """Return the GPUs that have changed, and those that share a claim with one of them."""
        holders = (holder for device in self._changed for holder in device.holders.values())
        shared = {uuid for holder in holders for uuid in holder.claim.gang}
        return shared | {device.gpu.uuid for device in self._changed}

    def _plan_whole_at(self, due: float) -> None:
        if due < self._next_whole_plan:
            self._next_whole_plan = due
            self.clock.at(due, self._plan_whole_if_due, due)

    def _plan_whole_if_due(self, due: float) -> None:
        if due == self._next_whole_plan:
            self.plan()

    def _watch_deadline(self, device: VirtualGpu) -> None:
        now = self.clock.now
        due = next_deadline(State(self.setup.settings, (device.gpu,), tuple(device.claims)), now)
        if due is not None and not now < device.next_plan <= due:
            device.next_plan = due
            self.clock.at(due, self._plan_if_due, device, due)

    def _plan_if_due(self, device: VirtualGpu, due: float) -> None:
        if device.next_plan == due:
            self.plan([device])

    def _meter_use(self) -> None:
        """Keep users' recent use up to date, for fair share."""
        now = self.clock.now
        seconds = now - self._metered_at
        if seconds < TICK:
            return
        self._metered_at = now
        for user, hours in self.use.items():
            self.use[user] = faded(hours, seconds)
        for device in self.devices.values():
            for claim in (h.claim for h in device.holders.values() if h.claim.job):
                hours = min(seconds, claim.ran_for(now)) / 3600
                self.use[claim.user] += hours * claim.held / device.gpu.usable

    def _carry_out(self, action: actions.Action) -> None:
        match action:
            case actions.Start(claim=claim):
                self.backlog.remove(claim.id, self.clock.now)
                self.on_start(claim)
            case actions.ReserveGpus() | actions.AwaitSlots():
                self.backlog.carry_out(action)
            case actions.SetProtection(gpu=uuid, protection=protection):
                self._touch([self.devices[uuid]])
                self.devices[uuid].gpu = replace(self.devices[uuid].gpu, protection=protection)
            case actions.Requeue() | actions.Reserve() | actions.Unreserve():
                self.order(self.holders[action.claim], action)
            case actions.Create() | actions.Destroy() | actions.GiveUp():
                raise AssertionError("`mig` replays GPUs in MIG mode")
            case _:
                self.order(self.holders[action.pid], action)

    def order(self, holder: Holder, action: actions.ClaimAction) -> None:
        """Apply an action to a claim, and play the part of its program, its gate and the driver."""
        self._touch(holder.devices)
        now, before = self.clock.now, holder.process
        holder.claim = transitions.apply(holder.claim, action, self.setup.settings, now)
        match action:
            case actions.Requeue():
                self.clock.at(now, self.on_requeue, holder)
            case actions.Reserve() | actions.Unreserve() if before.want or not before.used:
                self.clock.at(now, self.plan, holder.devices)
            case actions.Grant():
                holder.change_process(grant=0)  # it never allocates again, so it keeps no slack
                self._arrived(holder)
            case actions.Refuse():
                self.tally.broken += 1
                holder.change_process(want=before.want, asked_at=now)  # it asks again
            case actions.Park() | actions.Resume() if holder.process.queued:
                holder.devices[0].queued[holder] = action
            case actions.Park() | actions.CallOff():
                del holder.devices[0].queued[holder]
                if holder.is_ready:
                    self._arrived(holder)
                else:
                    self.clock.at(now, self.plan, holder.devices)

    def _arrived(self, holder: Holder) -> None:
        if holder.on_arrival:
            holder.on_arrival(holder)

    def _move_next(self, device: VirtualGpu) -> None:
        now = self.clock.now
        while device.queued and not device.moving:
            holder, order = device.pop_next_move()
            holder.change_process(queued=False)
            size, parks = holder.process.used, isinstance(order, actions.Park)
            if isinstance(order, actions.Park) and size > self._ram:
                again = now + transitions.park_retry(order.urgent or holder.claim.borrows)
                self._end(holder, Phase.RUNNING, moved=False, stuck_until=again)
                self.clock.at(again, self.plan, [device])
                continue
            self.tally.broken += device.used > device.gpu.usable
            device.moving = holder
            cost = self.setup.park if parks else self.setup.resume
            self.clock.at(now + cost.of(size), self._end_move, device, holder)

    def _end(self, holder: Holder, phase: Phase, moved: bool = True, **more: object) -> None:
        now = self.clock.now
        changes = transitions.on_arrival(holder.process, phase, self.setup.settings, now, moved)
        holder.change_process(**changes, **more)
        if phase is Phase.RUNNING:
            self._arrived(holder)

    def _end_move(self, device: VirtualGpu, holder: Holder) -> None:
        if device.moving is not holder:  # it ended meanwhile
            return
        self._touch(holder.devices)
        device.moving = None
        if holder.process.phase is Phase.PARKING:
            self._ram -= holder.process.used
            calls_at = None if holder.left is None else self.clock.now  # if it has work to do
            self.note("parked", holder)
            self._end(holder, Phase.PARKED, woken_at=holder.process.woken_at or calls_at)
        else:
            self._ram += holder.process.used
            self.note("resumed", holder)
            self._end(holder, Phase.RUNNING)
        self.plan()
