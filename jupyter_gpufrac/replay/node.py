"""A node with no driver: it asks the broker's `plan` what to do, and does it in virtual time."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from ..policy.jobs.queue import Backlog, faded
from ..policy.memory.budget import owed_ram
from ..policy.model import actions, transitions
from ..policy.model.costs import MoveCosts
from ..policy.model.state import Claim, Phase, ReservedGpus, State
from ..policy.plan import next_deadline, plan
from .gpus import Clock, Holder, VirtualGpu
from .tally import Event, Tally
from .workload import Setup

# What happens on a GPU is planned for at once, on that GPU. The whole node is planned this often
# too, and whenever a job arrives that could start.
WHOLE_PLAN_EVERY = 300.0


class Node:
    def __init__(self, setup: Setup) -> None:
        self.setup, self.clock = setup, Clock()
        self.tally = Tally(setup.seconds, len(setup.gpus))
        gpus = [replace(gpu, costs=MoveCosts(setup.park, setup.resume)) for gpu in setup.gpus]
        self.devices = {gpu.uuid: VirtualGpu(gpu, self.clock, self.tally) for gpu in gpus}
        self.holders: dict[int | str, Holder] = {}  # by pid, and by claim
        self.backlog, self.takes_jobs = Backlog(), True
        self.use: dict[str, float] = defaultdict(float)
        self.on_start: Callable[[Claim], None] = lambda claim: None
        self.on_requeue: Callable[[Holder], None] = lambda holder: None
        self._reserved_gpus: ReservedGpus | None = None
        self._ram, self._owed_ram, self._borrowed = setup.host_ram, 0, 0
        self._whole_plan_at, self._faded_at = math.inf, 0.0

    def note(self, kind: str, holder: Holder) -> None:
        self.tally.events.append(Event(self.clock.now, kind, holder.claim.id))

    def add(self, holder: Holder) -> None:
        self.holders[holder.process.pid] = self.holders[holder.claim.id] = holder
        self._borrowed += holder.borrowed * len(holder.devices)
        for device in holder.devices:
            device.advance()
            device.holders[holder.process.pid] = holder

    def remove(self, holder: Holder) -> None:
        del self.holders[holder.process.pid], self.holders[holder.claim.id]
        self._borrowed -= holder.borrowed * len(holder.devices)
        if holder.process.phase in (Phase.PARKED, Phase.RESUMING):
            self._ram += holder.process.used
        for device in holder.devices:
            device.advance()
            del device.holders[holder.process.pid]
        device = holder.devices[0]
        for line in (line for line in (device.parks, device.resumes) if holder in line):
            line.remove(holder)
        if device.moving is holder:
            device.moving = None

    def state(self, devices: Iterable[VirtualGpu] | None = None) -> State:
        shown = list(self.devices.values() if devices is None else devices)
        elsewhere = self._owed_ram - sum(device.owed_ram for device in shown)
        borrowed = sum(h.borrowed for device in shown for h in device.holders.values())
        return State(
            settings=self.setup.settings,
            gpus=tuple(device.gpu for device in shown),
            claims=tuple(h.claim_on(device) for device in shown for h in device.holders.values()),
            queue=self.backlog.window if self.takes_jobs else (),
            host_ram=self._ram - elsewhere,
            use=self.use,
            reserved_gpus=self._reserved_gpus,
            partial=len(shown) < len(self.devices),
            borrowed_elsewhere=self._borrowed - borrowed,
        )

    def plan(self, devices: Iterable[VirtualGpu]) -> None:
        """Call it after any change. GPUs that share a claim are planned together."""
        shown = list(devices)
        for device in shown:  # which grows meanwhile
            for holder in (holder for holder in device.holders.values() if holder.claim.gang):
                shown += [other for other in holder.devices if other not in shown]
        for device in shown:
            device.advance()
        for action in (planned := plan(state := self.state(shown), self.clock.now)):
            self._carry_out(action)
        for device in shown:
            self._move_next(device)
        for device in shown:
            device.share_out()
            own = state if len(shown) == 1 and not planned else self.state([device])
            owed = owed_ram(own)
            self._owed_ram, device.owed_ram = self._owed_ram + owed - device.owed_ram, owed
            due = next_deadline(own, self.clock.now)
            if due is not None and not self.clock.now < device.next_plan <= due:
                device.next_plan = due
                self.clock.at(due, self._plan_if_due, device, due)

    def _plan_if_due(self, device: VirtualGpu, due: float) -> None:
        if device.next_plan == due:
            self.plan([device])

    def plan_all_in(self, seconds: float) -> None:
        if (due := self.clock.now + seconds) < self._whole_plan_at:
            self._whole_plan_at = due
            self.clock.at(due, self._plan_all, due)

    def _plan_all(self, due: float) -> None:
        if due != self._whole_plan_at:
            return
        seconds, self._faded_at, self._whole_plan_at = due - self._faded_at, due, math.inf
        for user, hours in self.use.items():
            self.use[user] = faded(hours, seconds)
        for device in self.devices.values():
            for claim in (h.claim for h in device.holders.values() if h.claim.job):
                hours = min(seconds, claim.ran_for(due)) / 3600
                self.use[claim.user] += hours * claim.held / device.gpu.usable
        self.plan(self.devices.values())
        if self.backlog:
            self.plan_all_in(WHOLE_PLAN_EVERY)

    def _carry_out(self, action: actions.Action) -> None:
        now = self.clock.now
        match action:
            case actions.Start(claim=claim):
                self.backlog.remove(claim.id, now)
                self.on_start(claim)
            case actions.ReserveGpus(reserved_gpus=reserved_gpus):
                self._reserved_gpus = reserved_gpus
            case actions.SetProtection(gpu=uuid, protection=protection):
                self.devices[uuid].gpu = replace(self.devices[uuid].gpu, protection=protection)
            case actions.Requeue(claim=name):
                self.holders[name].change(stopping=True)
                self.clock.at(now, self.on_requeue, self.holders[name])
            case actions.Reserve(claim=name) | actions.Unreserve(claim=name):
                holder, on = self.holders[name], isinstance(action, actions.Reserve)
                ran, since = holder.claim.ran_for(now), now if on else None
                holder.change(reserved=on, moved_at=now, ran=ran, running_since=since)
                if holder.process.want or not holder.process.used:
                    self.clock.at(now, self.plan, holder.devices)
            case actions.Grant(pid=pid, served_at=served_at):
                holder = self.holders[pid]
                served_at = holder.process.served_at if served_at is None else served_at
                holder.change_process(used=holder.process.want, want=0, served_at=served_at)
                self._arrived(holder)
            case actions.Refuse(pid=pid):
                self.tally.broken += 1
                self.holders[pid].change_process(asked_at=now)
            case actions.Park() as park:
                self._park(self.holders[park.pid], park)
            case actions.CallOff(pid=pid):
                self.call_off(self.holders[pid])
                self._arrived(self.holders[pid])
            case actions.Resume(pid=pid):
                holder = self.holders[pid]
                holder.change_process(phase=Phase.RESUMING, queued=True)
                holder.park_if_idle = False
                holder.devices[0].resumes.append(holder)

    def _park(self, holder: Holder, order: actions.Park) -> None:
        now = self.clock.now
        holder.change_process(rest_until=now + self.setup.settings.min_stay * order.rest)
        if holder.process.phase is Phase.RESUMING:
            self.call_off(holder)
            return self.clock.at(now, self.plan, holder.devices)
        holder.change_process(phase=Phase.PARKING, parked_at=now, queued=True)
        holder.park_if_idle = order.if_idle
        parks = holder.devices[0].parks
        parks.appendleft(holder) if order.urgent else parks.append(holder)

    def call_off(self, holder: Holder) -> None:
        """Drop a move that is still queued."""
        if holder.process.phase is Phase.PARKING:
            holder.devices[0].parks.remove(holder)
            holder.change_process(phase=Phase.RUNNING, queued=False, woken_at=None)
        else:
            holder.devices[0].resumes.remove(holder)
            holder.change_process(phase=Phase.PARKED, queued=False)

    def _arrived(self, holder: Holder) -> None:
        if holder.on_arrival:
            holder.on_arrival(holder)

    def _move_next(self, device: VirtualGpu) -> None:
        now = self.clock.now
        while not device.moving and (device.resumes or device.parks):
            holder = (device.resumes or device.parks).popleft()
            holder.change_process(queued=False)
            size, parks = holder.process.used, holder.process.phase is Phase.PARKING
            if parks and size > self._ram:
                again = now + transitions.park_retry(False)
                holder.change_process(phase=Phase.RUNNING, stuck_until=again, woken_at=None)
                self._arrived(holder)
                self.clock.at(again, self.plan, [device])
                continue
            on_gpu = (h for h in device.holders.values() if h.process.phase is not Phase.PARKED)
            self.tally.broken += (
                sum(h.process.used // len(h.devices) for h in on_gpu) > device.gpu.usable
            )
            device.moving, cost = holder, self.setup.park if parks else self.setup.resume
            self.clock.at(now + cost.of(size), self._end_move, device, holder)

    def _end_move(self, device: VirtualGpu, holder: Holder) -> None:
        if device.moving is not holder:  # it ended meanwhile
            return
        for each in holder.devices:
            each.advance()
        device.moving, now, size = None, self.clock.now, holder.process.used
        if holder.process.phase is Phase.PARKING:
            self._ram -= size
            woken_at = holder.process.woken_at or (now if holder.left is not None else None)
            holder.change_process(phase=Phase.PARKED, moved_at=now, woken_at=woken_at)
            self.note("parked", holder)
        else:
            self._ram += size
            holder.change_process(phase=Phase.RUNNING, moved_at=now, woken_at=None, served_at=now)
            self.note("resumed", holder)
            self._arrived(holder)
        self.plan(holder.devices)
