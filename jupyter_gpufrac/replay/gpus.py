"""Virtual time, and GPUs that work and move memory in it. They decide nothing."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from ..policy.compute.rates import rates, terms_of
from ..policy.model.actions import Park, Resume
from ..policy.model.costs import TIGHT_BELOW
from ..policy.model.state import Claim, Gpu, Phase, Process, changed
from ..policy.model.transitions import priority_of
from .tally import Tally


class Clock:
    """Calls functions in the order of their virtual times."""

    def __init__(self) -> None:
        self.now = 0.0
        self._due: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._order = count()

    def at(self, time: float, call: Callable[..., None], *arguments: Any) -> None:
        heapq.heappush(self._due, (max(time, self.now), next(self._order), call, arguments))

    def run_until(self, time: float) -> None:
        while self._due and self._due[0][0] <= time:
            self.now, _, call, arguments = heapq.heappop(self._due)
            call(*arguments)
        self.now = time


@dataclass(eq=False)
class Holder:
    """A claim with one process."""

    claim: Claim
    devices: list["VirtualGpu"]
    on_done: Callable[["Holder"], None]
    on_arrival: Callable[["Holder"], None] | None = None
    left: float | None = None  # of the work in hand
    rate: float = 0

    @property
    def process(self) -> Process:
        return self.claim.processes[0]

    def change(self, **changes: Any) -> None:
        self.claim = changed(self.claim, **changes)

    def change_process(self, **changes: Any) -> None:
        process = changed(self.process, **changes)
        self.change(processes=(process,), activity=process.activity)

    def claim_on(self, device: "VirtualGpu") -> Claim:
        return changed(self.claim, gpu=device.gpu.uuid) if self.claim.gang else self.claim

    @property
    def is_ready(self) -> bool:
        return self.process.phase is Phase.RUNNING and not self.process.want


@dataclass(eq=False)
class VirtualGpu:
    """A GPU that does its claims' work, and moves their memory.

    Its time is split by the broker's rule. A tight restore holds everyone, as it does live.
    """

    gpu: Gpu
    clock: Clock
    tally: Tally
    holders: dict[int, Holder] = field(default_factory=dict)  # by pid
    queued: dict[Holder, Park | Resume] = field(default_factory=dict)  # moves, the oldest first
    moving: Holder | None = None
    next_plan: float = -1
    _working: list[Holder] = field(default_factory=list)
    _at: float = 0
    _version: int = 0

    @property
    def claims(self) -> list[Claim]:
        return [holder.claim_on(self) for holder in self.holders.values()]

    @property
    def used(self) -> int:
        there = (h for h in self.holders.values() if h.process.phase is not Phase.PARKED)
        return sum(holder.process.used // len(holder.devices) for holder in there)

    def pop_next_move(self) -> tuple[Holder, Park | Resume]:
        holder = min(self.queued, key=lambda h: priority_of(self.queued[h], h.claim.borrows))
        return holder, self.queued.pop(holder)

    def advance(self) -> None:
        """Before anything on it changes."""
        began, self._at = self._at, self.clock.now
        seconds = self._at - began
        if not seconds:
            return
        self.tally.moving += seconds * (len(self.moving.devices) if self.moving else 0)
        if self._working:
            self.tally.add_useful(began, self._at)
        for holder in self._working:
            self.tally.memory += (
                seconds * holder.process.used / len(holder.devices) / self.gpu.usable
            )
            if holder.devices[0] is self and holder.left is not None:
                holder.left -= seconds * holder.rate

    def share_out(self) -> None:
        """After anything on it has changed."""
        restoring = self.moving and self.moving.process.phase is Phase.RESUMING
        wanting = [h for h in self.holders.values() if h.left is not None and self._runs(h)]
        wanting = [] if restoring and self._is_tight() else wanting
        self._working, self._version = wanting, self._version + 1
        shares = (1.0,) * len(wanting)
        if len(wanting) > 1:
            shares = rates(tuple(terms_of(holder.claim, self.gpu) for holder in wanting))
        ends = []
        for holder, rate in zip(wanting, shares, strict=True):
            holder.rate = rate
            if rate and holder.devices[0] is self and holder.left is not None:
                ends.append((holder.left / rate, holder))
        if ends:
            seconds, first = min(ends, key=lambda end: end[0])
            self.clock.at(self.clock.now + seconds, self._finish, first, self._version)

    def _is_tight(self) -> bool:
        return self.gpu.usable - self.used < self.gpu.usable * TIGHT_BELOW

    def _runs(self, holder: Holder) -> bool:
        """One that is to be parked works on until its own move begins."""
        queued = holder.process.phase is Phase.PARKING and holder.devices[0].moving is not holder
        return holder.is_ready or queued

    def _finish(self, holder: Holder, version: int) -> None:
        if version == self._version:
            for device in holder.devices:
                device.advance()
            holder.left = None
            holder.on_done(holder)
