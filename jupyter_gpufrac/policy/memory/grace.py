"""When a parked burster gets a grace run: a short stay on the GPU, in which it can free memory.

A borrowing server counts as a burster here.

Anyone but a guaranteed job makes way for a grace run, so busy owners pay for it: the run itself,
the burster's moves and their own. A GPU therefore has one at a time, and only after its owners have
had nine times as long as it is expected to cost them. If it costs more, the next one comes later.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from ..model.state import Claim, Gpu, Phase, Protection, Settings
from .requests import Kind, Request, Right, requests_of

# For each second that borrowers cost a busy owner, the owner has this many undisturbed.
OWNERS_SHARE = 9

Who = tuple[str, int | None]  # a claim, and a process unless the claim moves as one


@dataclass(frozen=True)
class GraceRun:
    """When a burster's next grace run is due, and what it will cost."""

    due: float  # infinite if something that cannot be moved is in its way
    cost: float  # to busy owners, in seconds


def _bursts(claim: Claim) -> bool:
    above = 0 < claim.guarantee < max(claim.charge, claim.reservation)
    return (above or claim.is_borrowing_server) and not claim.gang


def _waiting(claims: Collection[Claim], settings: Settings, now: float) -> Iterator[Request]:
    for claim in filter(_bursts, claims):
        for request in requests_of(claim, settings, now):
            if request.kind is not Kind.GROW and request.right in (Right.BURST, Right.GRACE_RUN):
                yield request


def _size(claim: Claim, request: Request) -> int:
    if request.pid is None:
        return max(claim.reservation, claim.charge)
    return claim.process(request.pid).used


def _unmovable(claim: Claim) -> int:
    if claim.job and claim.guarantee and claim.used_on_gpu <= claim.guarantee:
        return max(claim.used_on_gpu, claim.reserved_now)
    return claim.pinned


def _busy_sizes(claim: Claim, now: float) -> list[int]:
    """The sizes of an owner's processes that are at work, or that wait to be."""
    busy = [
        process.used // claim.count
        for process in claim.processes
        if process.used
        and (
            process.woken_at is not None
            or (process.staying and not claim.may_lend(process.activity, now))
        )
    ]
    return busy if claim.gang or sum(busy) <= claim.guarantee else []


def _cost(gpu: Gpu, size: int, owners: list[int], settings: Settings) -> float:
    if not owners:
        return 0
    cost = settings.grace_run + gpu.costs.round_trip(size)
    short = size + sum(owners) + gpu.foreign - gpu.usable
    for used in sorted(owners, reverse=True):
        if short > 0:
            cost += gpu.costs.round_trip(used)
            short -= used
    return cost


def schedule(
    gpu: Gpu, claims: Collection[Claim], settings: Settings, now: float
) -> dict[Who, GraceRun]:
    """Return the next grace run of each burster that waits, if everyone goes on as now."""
    protection, runs = gpu.protection, {}
    free_from = protection.counts_from
    if protection.grace_for:
        free_from = max(now, protection.began + protection.expected)
    for request in sorted(_waiting(claims, settings, now), key=lambda request: request.since):
        who = (request.claim, request.pid)
        if who == protection.grace_for and request.since <= protection.began:
            runs[who] = GraceRun(protection.began, protection.expected)
            continue
        others = [claim for claim in claims if claim.id != request.claim]
        size = _size(next(claim for claim in claims if claim.id == request.claim), request)
        if size + gpu.foreign + sum(map(_unmovable, others)) > gpu.usable:
            runs[who] = GraceRun(math.inf, 0)
            continue
        owners = [used for claim in others for used in _busy_sizes(claim, now)]
        cost = _cost(gpu, size, owners, settings)
        due = request.since + settings.max_wait
        if cost:
            due = max(due, max(request.since, free_from) + OWNERS_SHARE * cost)
            free_from = max(due, now) + cost
        runs[who] = GraceRun(due, cost)
    return runs


def begun(protection: Protection, who: Who, run: GraceRun, now: float) -> Protection:
    """Return a GPU's protection once this grace run has begun."""
    if protection.grace_for or not run.cost:
        return protection
    return replace(protection, grace_for=who, began=now, expected=run.cost)


def is_over(
    protection: Protection, claims: Collection[Claim], runs: dict[Who, GraceRun], now: float
) -> bool:
    """Say whether the burster has had its run. The owners may still be on their way back."""
    assert protection.grace_for
    run = runs.get(protection.grace_for)
    if run and run.due == protection.began:
        return False
    own = (p for claim in claims if claim.id == protection.grace_for[0] for p in claim.processes)
    return not any(p.phase is Phase.RESUMING or p.grace_until > now for p in own)


def ended(protection: Protection, now: float) -> Protection:
    """Return a GPU's protection once its grace run has ended. An overrun delays the next."""
    overrun = max(0, now - protection.began - protection.expected)
    return replace(protection, grace_for=None, counts_from=now + OWNERS_SHARE * overrun)
