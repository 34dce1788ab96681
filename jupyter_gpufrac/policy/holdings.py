"""Whose a card's memory is at one moment, and how much of what is guaranteed is out on loan."""

from collections.abc import Sequence
from dataclasses import dataclass

from .state import Claim, Gpu, Phase


@dataclass(frozen=True)
class Holding:
    """Of one claim."""

    guaranteed: int
    used: int  # on the card, borrowed or not
    lent: int
    borrowed: int  # a job's whole reservation counts


@dataclass(frozen=True)
class Split:
    """Of one card. The parts add up to its usable memory."""

    used: int  # by owners, within their guarantees
    lent: int  # guaranteed, and held by borrowers
    idle: int  # guaranteed, and held by nobody
    borrowed: int  # not guaranteed, and held by borrowers
    outside: int  # held by no claim
    free: int


def holdings(gpu: Gpu, claims: Sequence[Claim]) -> tuple[Split, list[Holding]]:
    """Borrowers are taken to fill what is not guaranteed first, then all owners' spare alike."""
    used = [sum(p.used for p in c.processes if p.phase is not Phase.PARKED) for c in claims]
    borrowed = [
        max(0, max(size, c.reservation * c.reserved) - c.guarantee)
        for c, size in zip(claims, used, strict=True)
    ]
    spare = [max(0, c.guarantee - size) for c, size in zip(claims, used, strict=True)]
    guaranteed = min(gpu.usable, sum(claim.guarantee for claim in claims))
    unused = min(guaranteed, sum(spare))
    open_room = gpu.usable - guaranteed
    outside = min(gpu.foreign, open_room)
    own_room = min(sum(borrowed), open_room - outside)
    lent = min(sum(borrowed) - own_room, unused)
    squatted = min(gpu.foreign - outside, unused - lent)
    split = Split(
        used=guaranteed - unused,
        lent=lent,
        idle=unused - lent - squatted,
        borrowed=own_room,
        outside=outside + squatted,
        free=open_room - outside - own_room,
    )
    return split, [
        Holding(claim.guarantee, used[i], lent * spare[i] // max(1, sum(spare)), borrowed[i])
        for i, claim in enumerate(claims)
    ]
