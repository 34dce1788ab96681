"""The one rule for GPU time, and who has to use time slices for it.

The highest priority that wants the GPU splits it in the ratio of its weights. But nobody who wants
time gets less than a guarantee or more than a limit, and what is left goes to the next priority.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from ..model.share import LEAST_TIME, Compute
from ..model.state import Claim, Gpu

# How long after its last cell or GPU work a notebook still counts as a rival.
RIVAL_FOR = 60.0


@dataclass(frozen=True)
class Terms:
    """What the rule needs to know about one claim."""

    weight: float
    guarantee: float = 0.0
    limit: float = 1.0
    priority: int = 0


def terms_of(claim: Claim, gpu: Gpu) -> Terms:
    """Return a claim's terms. With no compute share, its weight is its part of the memory."""
    memory = max(claim.guarantee, claim.awaited, claim.reservation) or claim.charge
    weight = claim.compute.share or max(memory / gpu.usable, LEAST_TIME)
    return Terms(weight, claim.compute_guarantee, claim.compute.limit, claim.compute.priority)


def _split(level: Sequence[Terms], budget: float) -> list[float]:
    """Scale the weights until, each held within its bounds, they use the budget."""

    def scaled(by: float) -> list[float]:
        return [min(max(by * terms.weight, terms.guarantee), terms.limit) for terms in level]

    low = 0.0
    for high in sorted(bound / t.weight for t in level for bound in (t.guarantee, t.limit)):
        below, above = sum(scaled(low)), sum(scaled(high))
        if above > max(budget, below):  # between two bounds the sum grows in a straight line
            return scaled(low + (high - low) * max(0.0, budget - below) / (above - below))
        low = high
    return scaled(low)


@lru_cache(256)
def rates(wanting: tuple[Terms, ...]) -> tuple[float, ...]:
    """Return the fraction of the GPU's time that each gets while exactly these want it."""
    given = [terms.guarantee for terms in wanting]
    for priority in sorted({terms.priority for terms in wanting}, reverse=True):
        level = [i for i, terms in enumerate(wanting) if terms.priority == priority]
        budget = 1 - sum(rate for i, rate in enumerate(given) if i not in level)
        for i, rate in zip(level, _split([wanting[i] for i in level], budget), strict=True):
            given[i] = round(rate, 12)
    return tuple(given)


def _contends(claim: Claim, now: float) -> bool:
    if claim.job:
        return not claim.paused
    return any(p.staying and now - p.activity.last_at < RIVAL_FOR for p in claim.processes)


def paced(claims: Sequence[Claim], now: float) -> set[str]:
    """Return the claims on one GPU that need time slices. For the others the gate stays open."""
    if all(claim.compute == Compute() for claim in claims):
        return set()
    rivals = {claim.id for claim in claims if _contends(claim, now)}
    return {c.id for c in claims if c.compute.limit < 1 or len(rivals) > (c.id in rivals)}
