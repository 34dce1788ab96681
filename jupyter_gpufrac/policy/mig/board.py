"""Who is on which slot while a plan is being drawn up, what that costs, and how room is made.

A GPU's cost falls with the room that it is likely to have as jobs end, and rises with each busy
slice times its neighbours, who slow it on PCIe. So the load is spread on condition that this does
not fragment a GPU by more than it saves.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from ..model.mig_layout import GpuSlot, Layout, Slot
from ..model.share import is_model
from ..model.state import Claim, Gpu, State

STAYS = 0.6  # the chance that a job is still there when the room next matters
CROWDING = 0.7
RESTART = 2.0  # seconds that a move costs, beside the work that is done again
# A move may lose this much work for each second that it is expected to save the job that waits,
# both counted in compute slices.
WORTH = 0.4


@dataclass(frozen=True)
class Tenant:
    """A claim on a slot, and what it would cost to move it."""

    id: str
    slot: Slot
    left: float = math.inf  # until it is expected to end; a notebook never is
    loss: float = math.inf  # in seconds of a slice, were it stopped; most may not be
    yields: bool = False  # to a guarantee, even with nowhere to go
    model: str = ""
    left_over: bool = False  # it is ended for a guarantee, and is never moved


Tenants = tuple[Tenant, ...]
Choices = Mapping[GpuSlot, int]  # with the memory slices that each would waste
Key = tuple[float, ...]


@lru_cache(2**14)
def _fillable(
    shapes: tuple[tuple[int, tuple[int, ...]], ...], taken: int, jobs: tuple[int, ...]
) -> float:
    """The compute slices that each profile alone could fill, summed."""
    if jobs:
        with_it, without = (_fillable(shapes, taken | mask, jobs[1:]) for mask in (jobs[0], 0))
        return STAYS * with_it + (1 - STAYS) * without
    total = 0
    for slices, masks in shapes:
        filled = taken
        for mask in masks:
            if not mask & filled:
                filled, total = filled | mask, total + slices
    return total


def fragmentation(layout: Layout, tenants: Tenants) -> float:
    """Score a GPU by the slots that it is likely to have free. Lower is better."""
    staying = sum(tenant.slot.mask for tenant in tenants if tenant.left == math.inf)
    jobs = sorted(tenant.slot.mask for tenant in tenants if tenant.left < math.inf)
    return -_fillable(layout.shapes, layout.fixed | staying, tuple(jobs))


@dataclass(frozen=True)
class Way:
    """A slot, and where each tenant that is in its way goes."""

    where: GpuSlot
    moves: tuple[tuple[Tenant, GpuSlot | None], ...] = ()


def is_left_over(claim: Claim) -> bool:
    """Say whether a claim has only what a dead program has left, such as a forked child."""
    has_ended = not (claim.job or claim.guarantee)
    return has_ended and bool(claim.processes) and all(p.expendable for p in claim.processes)


def _tenant(claim: Claim, slot: Slot, typical: float, now: float) -> Tenant:
    if is_left_over(claim):
        return Tenant(claim.id, slot, yields=True, left_over=True)
    if not claim.job:
        return Tenant(claim.id, slot)
    ran = claim.ran_for(now)
    loss = slot.slices * (ran + RESTART) if claim.movable else math.inf
    left = max(0, min(typical, claim.time_limit - ran))
    return Tenant(claim.id, slot, left, loss, claim.borrows, claim.model)


class Board:
    """Who is on which slot, after the actions so far. A job on a notebook's slot is not on it."""

    def __init__(self, state: State, now: float) -> None:
        self.gpus: dict[str, Gpu] = {gpu.uuid: gpu for gpu in state.gpus if gpu.mig}
        self.layouts = {gpu.uuid: gpu.mig for gpu in state.gpus if gpu.mig}
        self.tenants: dict[str, Tenants] = dict.fromkeys(self.gpus, ())
        claims = [c for c in state.claims if c.gpu in self.gpus and not self.is_leaving(c)]
        ages = [claim.ran_for(now) for claim in claims if claim.job]
        # With nothing else to go by, a job has as long left as jobs here have run on average.
        self.typical = sum(ages) / max(1, len(ages))
        for claim in sorted(claims, key=lambda claim: (claim.job, not claim.guarantee)):
            if claim.slot and not self.in_the_way(GpuSlot(claim.gpu, claim.slot)):
                self.tenants[claim.gpu] += (_tenant(claim, claim.slot, self.typical, now),)

    def is_leaving(self, claim: Claim) -> bool:
        """Say whether a claim's slot may be given to someone else already."""
        return claim.stopping or (is_left_over(claim) and all(p.stopping for p in claim.processes))

    def in_the_way(self, where: GpuSlot) -> list[Tenant]:
        return [tenant for tenant in self.tenants[where.gpu] if tenant.slot.mask & where.slot.mask]

    def newcomer(self, name: str, slot: Slot, job: bool = True) -> Tenant:
        return Tenant(name, slot, self.typical if job else math.inf)

    def take(self, name: str, way: Way, job: bool = True) -> None:
        for tenant, _ in way.moves:
            self.remove(tenant)
        self.tenants[way.where.gpu] += (self.newcomer(name, way.where.slot, job),)
        for tenant, where in way.moves:
            if where:
                self.tenants[where.gpu] += (self.newcomer(tenant.id, where.slot),)

    def remove(self, tenant: Tenant) -> None:
        self.tenants = {
            uuid: tuple(other for other in there if other is not tenant)
            for uuid, there in self.tenants.items()
        }

    def cost(self, layout: Layout, tenants: Tenants) -> float:
        """Score one GPU with these tenants on it. Lower is better."""
        slowed = sum(tenant.slot.slices for tenant in tenants) * (len(tenants) - 1)
        return fragmentation(layout, tenants) + CROWDING * slowed

    def _cost(self, uuid: str) -> float:
        return self.cost(self.layouts[uuid], self.tenants[uuid])

    def free_slot(self, choices: Choices, job: bool = True) -> GpuSlot | None:
        def key(where: GpuSlot) -> tuple[float, ...]:
            layout, there = self.layouts[where.gpu], self.tenants[where.gpu]
            after = self.cost(layout, (*there, self.newcomer("", where.slot, job)))
            is_new = not layout.at(where.slot)
            return choices[where], round(after - self._cost(where.gpu), 9), is_new

        return min((p for p in choices if not self.in_the_way(p)), key=key, default=None)

    def home_for(self, tenant: Tenant) -> GpuSlot | None:
        homes = (
            GpuSlot(uuid, slot)
            for uuid, gpu in self.gpus.items()
            if not gpu.drained and is_model(gpu.name, tenant.model)
            for slot in self.layouts[uuid].possible
            if slot.profile == tenant.slot.profile and slot.size >= tenant.slot.size
        )
        return self.free_slot(dict.fromkeys(homes, 0))

    def _ways(self, choices: Choices, most: float, evicts: bool) -> Iterator[tuple[Key, Way]]:
        before = self.tenants
        for where in choices:
            blockers = sorted(self.in_the_way(where), key=lambda tenant: -tenant.slot.width)
            loss = sum(tenant.loss for tenant in blockers if not (evicts and tenant.left_over))
            if not loss < most:
                continue
            self.take("", Way(where, tuple((tenant, None) for tenant in blockers)))
            moves = []
            for tenant in blockers:
                home = None if tenant.left_over else self.home_for(tenant)
                moves.append((tenant, home))
                if home:
                    self.take(tenant.id, Way(home))
            cost, self.tenants = sum(map(self._cost, self.gpus)), before
            if all(tenant.yields if evicts else home for tenant, home in moves):
                yield (choices[where], loss, cost), Way(where, tuple(moves))

    def by_moving(self, choices: Choices) -> Way | None:
        """Only if every job in the way has somewhere to go, and that gains more than it loses."""
        waits = (max((t.left for t in self.in_the_way(where)), default=0) for where in choices)
        wait, slices = min(waits, default=0), min((p.slot.slices for p in choices), default=0)
        most = WORTH * slices * wait
        return _least(self._ways(choices, most, evicts=False))

    def by_evicting(self, choices: Choices) -> Way | None:
        """For a guarantee: borrowers leave, whatever that costs them."""
        return _least(self._ways(choices, math.inf, evicts=True))


def _least(ways: Iterator[tuple[Key, Way]]) -> Way | None:
    return min(ways, key=lambda pair: pair[0], default=(None, None))[1]
