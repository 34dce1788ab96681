"""Plays one notebook, or one inference server, on a replayed node."""

import math
from dataclasses import replace

from ..errors import Unavailable
from ..policy.admission.guarantees import sizes_on
from ..policy.admission.pools import admit_to_pool
from ..policy.memory.estimates import is_slow_to_return
from ..policy.model.actions import CallOff, Park
from ..policy.model.share import parse_share
from ..policy.model.state import Activity, Claim, Phase, Process
from .baselines import Regime
from .gpus import Holder
from .node import Node
from .workload import Session

_A_HAIR = 1e-6  # or rounding could make a timer fall just short


class Notebook:
    """Asks for a share, runs its cells, and records how long each one waited."""

    def __init__(
        self, node: Node, pid: int, session: Session, regime: Regime, line: list["Notebook"]
    ) -> None:
        self._node = node
        self._clock = node.clock
        self._pid = pid
        self._session = session
        self._regime, self._line = regime, line  # of those that wait to be admitted
        self._cells = iter(session.cells())
        self.holder: Holder | None = None
        self._asked_at: float | None = None  # of the cell that waits to begin
        self._work, self._admitted_at = 0.0, -math.inf
        self._timer = math.inf
        self._clock.at(session.start, self._start)

    def _start(self) -> None:
        self._join()
        self._schedule_next()

    def _join(self) -> None:
        if not self.try_to_start():
            self._line.append(self)
            self._node.takes_jobs = self._regime.lends

    def idle_after(self) -> float:
        lendable = self._regime.lends and not self._session.serves
        return self._node.setup.idle_after if lendable else math.inf

    def try_to_start(self) -> bool:
        share, now = self._session.share, self._clock.now
        whole = replace(parse_share(share.size.count), compute=share.compute)
        try:
            gpus, _ = admit_to_pool(
                self._node.state(), whole if self._regime.whole else share, "", ()
            )
        except Unavailable:
            return False
        size, limit = sizes_on(gpus[0], share)
        gang = tuple(gpu.uuid for gpu in gpus) if len(gpus) > 1 else ()
        wanted = max(1, int(self._session.holds * size * len(gpus)))
        process = Process(self._pid, want=wanted, asked_at=now, activity=Activity(now))
        claim = Claim(
            *(f"notebook {self._pid}", gpus[0].uuid),
            guarantee=gpus[0].usable if self._regime.whole else size,
            limit=limit,
            idle_after=self.idle_after(),
            processes=(process,),
            activity=process.activity,
            compute=share.compute,
            gang=gang,
            reservation=size if gang else 0,
        )
        devices = [self._node.devices[gpu.uuid] for gpu in gpus]
        self.holder, self._admitted_at = Holder(claim, devices, self._end_cell, self._arrive), now
        self._node.add(self.holder)
        if self._asked_at is not None:
            self._stir(Activity(now, now, busy=True))
        self._node.plan(devices)
        return True

    def _schedule_next(self) -> None:
        setup, now = self._node.setup, self._clock.now
        cell = next(self._cells, None)
        if cell is None:
            return self._clock.at(now + self._session.stays, self._leave)
        due = cell[0] if self._session.serves else now + cell[0]
        if setup.typing != "off" and cell[0] > self.idle_after():
            self._clock.at(max(now, due - setup.typing_lead), self._type)
        self._clock.at(due, self._begin_cell, due, cell[1])

    def _stir(self, activity: Activity, wakes: bool = False) -> bool:
        """Whether that may change the plan."""
        assert self.holder
        order = self.holder.devices[0].queued.get(self.holder)
        if isinstance(order, Park) and order.if_idle:  # the broker calls such a park off too
            self._node.order(self.holder, CallOff(self._pid))
        process, now = self.holder.process, self._clock.now
        off = process.phase is not Phase.RUNNING
        woken_at = process.woken_at or (now if wakes and off else None)
        self.holder.change_process(activity=activity, woken_at=woken_at)
        if not activity.busy:
            self._watch_for_idling()
        return off or bool(process.want)

    def _watch_for_idling(self) -> None:
        assert self.holder
        culls = self._regime.culls and not self._session.serves
        after = self._node.setup.cull_after if culls else self.holder.claim.idle_after
        process, stay = self.holder.process, self._node.setup.settings.min_stay
        due = max(process.activity.last_at + after, process.moved_at + stay)
        if due < self._timer:
            self._timer = due
            self._clock.at(due + _A_HAIR, self._maybe_idle, due, after)

    def _maybe_idle(self, due: float, after: float) -> None:
        if due != self._timer:
            return
        self._timer = math.inf
        if not self.holder or self.holder.process.activity.busy:
            return
        process, now = self.holder.process, self._clock.now
        if (
            not process.activity.idle(after, now)
            or now < process.moved_at + self._node.setup.settings.min_stay
        ):
            self._watch_for_idling()
        elif self._regime.culls:
            self._node.tally.killed += 1
            self._leave()
        else:
            self._node.plan(self.holder.devices)

    def _type(self) -> None:
        holder = self.holder
        if not holder:
            return
        now, typing = self._clock.now, self._node.setup.typing
        wakes = typing == "always"
        if typing == "slow" and holder.process.phase is Phase.PARKED:
            state = self._node.state()
            wakes = is_slow_to_return(state, holder.claim, holder.process, now)
        if self._stir(Activity(now, now), wakes):
            self._node.plan(holder.devices)

    def _begin_cell(self, due: float, work: float) -> None:
        now = self._clock.now
        must_wait = self.holder and self._stir(Activity(now, now, busy=True), wakes=True)
        self._asked_at = due
        self._work = work
        if not self.holder:
            return None if self in self._line else self._join()
        if must_wait:
            return self._node.plan(self.holder.devices)
        self._arrive(self.holder)
        for device in self.holder.devices:
            device.share_out()

    def _arrive(self, holder: Holder) -> None:
        """It is on its GPU, with all that it holds."""
        if self._asked_at is None:
            if not holder.process.activity.busy:
                self._stir(replace(holder.process.activity, last_at=self._clock.now))
            return
        tally, waited = self._node.tally, self._clock.now - self._asked_at
        (tally.request_waits if self._session.serves else tally.cell_waits).append(waited)
        tally.cell_work += 0 if self._session.serves else self._work
        with_a_share = min(waited, self._clock.now - self._admitted_at)
        tally.broken += (
            with_a_share > self._node.setup.settings.max_wait and not self._session.serves
        )
        for device in holder.devices:
            device.advance()
        holder.left, self._asked_at = self._work, None

    def _end_cell(self, holder: Holder) -> None:
        self._stir(Activity(self._clock.now, holder.process.activity.cell_at))
        for device in holder.devices:
            device.share_out()
        self._schedule_next()

    def _leave(self) -> None:
        if self in self._line:
            self._line.remove(self)
        if holder := self.holder:
            self._node.remove(holder)
            self.holder = None
            self._timer = math.inf
            admit_waiting(self._node, self._line)
            self._node.plan(holder.devices)

    def close(self) -> None:
        """A cell that still waits has waited that long at least."""
        if self._asked_at is not None and not self._session.serves:
            waited = self._clock.now - self._asked_at
            if self._admitted_at >= 0:
                self._node.tally.cell_waits.append(waited)
            self._node.tally.broken += (
                bool(self.holder) and waited > self._node.setup.settings.max_wait
            )


def admit_waiting(node: Node, line: list[Notebook]) -> None:
    """Admit the notebooks that wait for a share. They come before jobs."""
    while line and line[0].try_to_start():
        del line[0]
    node.takes_jobs |= not line
