"""The line on a GPU whose guarantees add up to more than it holds.

Owners are served in the order in which they began to wait. Each then has a turn, in which it is
parked for no other owner unless it falls quiet, and in which its allocations go before the line:
or a program that takes its memory bit by bit would queue again for each bit.
"""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from ..model.state import Claim, Gpu, Phase, Process, Settings
from .requests import Request, Right, rank, requests_of

# With no cell and no GPU work for this long, an owner makes way though its turn is not over. A
# gate reports work five times a second.
QUIET_AFTER = 0.25


@dataclass(frozen=True)
class Line:
    """The rules for taking turns on one GPU. A turn lasts for `turn` seconds."""

    turn: float

    def has_turn(self, process: Process, now: float) -> bool:
        """The clock stops while an allocation waits."""
        return (process.asked_at if process.want else now) < process.served_at + self.turn

    def is_interrupted(self, process: Process, now: float) -> bool:
        """It waits for more in the middle of its turn, and may have been parked meanwhile."""
        return bool(process.want) and self.has_turn(process, now)

    def served_at(self, process: Process, now: float) -> float:
        """Once the allocation that waits has been granted."""
        if self.has_turn(process, now):
            return process.served_at + now - max(process.asked_at, process.served_at)
        return now

    def deadlines(self, claims: Iterable[Claim]) -> Iterator[float]:
        for process in (p for claim in claims for p in claim.processes if p.phase is Phase.RUNNING):
            yield from (process.served_at + self.turn, process.activity.last_at + QUIET_AFTER)


def line_on(gpu: Gpu, claims: Iterable[Claim], settings: Settings) -> Line | None:
    """Return a GPU's line, or None if its guarantees all fit at once.

    Turns are as long as lets everyone have one in `max_wait`, but at least `min_stay`.
    """
    rounds = math.ceil(sum(claim.guarantee for claim in claims) / gpu.usable)
    if rounds <= 1 and gpu.overcommit == 1:
        return None
    return Line(max(settings.min_stay, settings.max_wait / max(2, rounds)))


def borrowers_line(settings: Settings) -> Line:
    """Return the rules by which borrowing servers take turns, when they do not all fit."""
    return Line(max(settings.min_stay, settings.max_wait / 2))


def serving_order(
    claim: Claim, request: Request, line: Line | None, settings: Settings, now: float
) -> tuple[float, ...]:
    """Return the key by which requests are sorted for serving."""
    if line and request.pid and request.right is Right.GUARANTEE:
        process = claim.process(request.pid)
        if line.is_interrupted(process, now):  # whoever has most is nearest to having enough
            return 0, -process.used, request.since
    return rank(request, settings)


def positions(
    line: Line, claims: Collection[Claim], settings: Settings, now: float
) -> dict[int | None, int]:
    """Return each waiting process's position in the line, by pid and counting from 1."""
    keys = {
        request.pid: serving_order(claim, request, line, settings, now)
        for claim in claims
        for request in requests_of(claim, settings, now)
        if request.right is Right.GUARANTEE
    }
    return {pid: position for position, pid in enumerate(sorted(keys, key=keys.__getitem__), 1)}
