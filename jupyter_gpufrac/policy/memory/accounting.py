"""Whose a GPU's memory is at one moment, and how much of what is guaranteed is out on loan."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..model.state import Claim, Gpu


@dataclass(frozen=True)
class Holding:
    """The memory of one claim."""

    guaranteed: int
    used: int  # on the GPU, borrowed or not
    lent: int
    borrowed: int  # a job's whole reservation counts


@dataclass(frozen=True)
class Split:
    """The memory of one GPU. The parts add up to its usable memory."""

    used: int  # by owners, within their guarantees
    lent: int  # guaranteed, and held by borrowers
    idle: int  # guaranteed, and held by nobody
    borrowed: int  # not guaranteed, and held by borrowers
    outside: int  # held by no claim
    free: int


def _borrowed(claim: Claim) -> int:
    return max(0, max(claim.shown, claim.reserved_now) - claim.guarantee)


def split(gpu: Gpu, claims: Sequence[Claim]) -> Split:
    """Say whose a GPU's memory is. Borrowers are taken to fill what is not guaranteed first."""
    borrowed = sum(map(_borrowed, claims))
    guaranteed = min(gpu.usable, sum(claim.guarantee for claim in claims))
    used = min(guaranteed, sum(min(claim.shown, claim.guarantee) for claim in claims))
    unused, unpromised = guaranteed - used, gpu.usable - guaranteed
    outside = min(gpu.foreign, unpromised)
    owned = {claim.slot for claim in claims if claim.slot and claim.guarantee}
    on_loan = sum(_borrowed(claim) for claim in claims if claim.slot in owned)
    from_unpromised = min(borrowed - on_loan, unpromised - outside)
    lent = min(borrowed - from_unpromised, unused)
    squatted = min(gpu.foreign - outside, unused - lent)
    return Split(
        used=used,
        lent=lent,
        idle=unused - lent - squatted,
        borrowed=from_unpromised,
        outside=outside + squatted,
        free=unpromised - outside - from_unpromised,
    )


def holdings(gpu: Gpu, claims: Sequence[Claim]) -> list[Holding]:
    """Say what each claim on a GPU has, has lent and has borrowed.

    What is lent is put down to the owners in proportion to what they leave unused.
    """
    spare = [max(0, claim.guarantee - claim.shown) for claim in claims]
    lent, all_spare = split(gpu, claims).lent, max(1, sum(spare))
    return [
        Holding(claim.guarantee, claim.shown, lent * unused // all_spare, _borrowed(claim))
        for claim, unused in zip(claims, spare, strict=True)
    ]
