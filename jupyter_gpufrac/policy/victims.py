"""Who makes way for a demand: the least harmful first, and no more than is needed."""

from bisect import bisect_left
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from itertools import groupby
from operator import attrgetter

from .actions import ClaimAction, Park, Requeue, Unreserve
from .demands import Demand, Right
from .line import QUIET_AFTER, Line
from .state import NEVER, Claim, Phase, Process


class Harm(IntEnum):
    IDLE = auto()
    JOB = auto()
    BURSTER = auto()
    SUSPENDED = auto()
    RESTART = auto()
    # Owners within their guarantees, who make way only where there is a line.
    QUIET = auto()
    SERVED = auto()  # its turn is over
    WAITING = auto()  # for more, and further back
    GUARANTEED = auto()


WORST_HARM = {
    Right.TURN: Harm.GUARANTEED,
    Right.GUARANTEE: Harm.GUARANTEED,
    Right.BURST: Harm.JOB,
    Right.LOAN: Harm.IDLE,
}


@dataclass(frozen=True, eq=False, slots=True)
class Victim:
    claim: str
    harm: Harm
    size: int
    moved_at: float
    actions: tuple[ClaimAction, ...]
    since: float = NEVER  # among owners in a line, the earliest goes first
    last_at: float = NEVER  # among equals, the longest idle does


def parkable(process: Process, now: float) -> bool:
    settled = max(process.stuck_until, process.turn_until) <= now
    return process.phase is Phase.RUNNING and process.used > 0 and not process.pinned and settled


def _at_least(harm: Harm, processes: Iterable[Process]) -> Harm:
    return max(harm, Harm.SUSPENDED) if any(p.suspended for p in processes) else harm


def _whole(claim: Claim, now: float) -> Iterator[Victim]:
    on_card = [p for p in claim.processes if p.staying and p.used]
    if not claim.held_after_parks:
        return
    if claim.restartable and any(p.pinned for p in on_card):
        yield Victim(claim.id, Harm.RESTART, claim.held_after_parks, NEVER, (Requeue(claim.id),))
    if not all(parkable(p, now) for p in on_card):
        return
    if claim.borrows:
        harm = Harm.JOB
    elif claim.may_lend(claim.activity, now):
        harm = Harm.IDLE
    else:
        harm = Harm.BURSTER if claim.used_on_card > claim.guarantee else Harm.GUARANTEED
    size = claim.held_after_parks - sum(p.held for p in claim.processes if p.staying and not p.used)
    size = claim.reservation if claim.gang else size
    actions: tuple[ClaimAction, ...] = (Unreserve(claim.id), *(Park(p.pid) for p in on_card))
    yield Victim(claim.id, _at_least(harm, on_card), size, claim.moved_at, actions)


def _one_by_one(claim: Claim, spared: int | None, now: float) -> Iterator[tuple[Process, Victim]]:
    def idle(process: Process) -> bool:
        return claim.may_lend(process.activity, now) and not (process.want or process.pinning)

    over = claim.used_on_card - claim.guarantee
    processes = [p for p in claim.processes if parkable(p, now) and p.pid != spared]
    for p in sorted(processes, key=lambda p: (not idle(p), p.used)):
        harm = Harm.IDLE if idle(p) else Harm.BURSTER if over > 0 else Harm.GUARANTEED
        over -= p.used
        park = Park(p.pid, if_idle=idle(p))
        yield (
            p,
            Victim(
                claim.id,
                _at_least(harm, [p]),
                p.held,
                p.moved_at,
                (park,),
                last_at=p.activity.last_at,
            ),
        )


def _in_line(victim: Victim, process: Process, line: Line, now: float) -> Victim:
    if process.want:
        return replace(victim, harm=Harm.WAITING, since=-process.asked_at)
    if process.activity.idle(QUIET_AFTER, now):
        parks = (Park(process.pid, if_quiet=True),)
        return replace(victim, harm=Harm.QUIET, since=process.activity.last_at, actions=parks)
    if not line.has_turn(process, now):
        return replace(victim, harm=Harm.SERVED, since=process.served_at)
    return victim


def has_passed(claim: Claim, demand: Demand) -> bool:
    """One that has no process yet is let be: it may have been started in this very plan."""
    return claim.borrows and bool(claim.processes) and demand.passed_since < claim.in_line_since


def candidates(
    claims: Iterable[Claim], demand: Demand, now: float, line: Line | None, ahead: Container[int]
) -> list[Victim]:
    """For a guarantee, `Harm.GUARANTEED` marks those who will make way once their turns end."""
    if demand.right is Right.HINT:
        return []
    found: list[Victim] = []
    for claim in (claim for claim in claims if claim.held_after_parks):
        own: list[tuple[Process | None, Victim]]
        if claim.reservation:
            own = [(None, victim) for victim in _whole(claim, now) if claim.id != demand.claim]
        else:
            own = list(_one_by_one(claim, demand.pid, now))
        for process, victim in own:
            if victim.harm > WORST_HARM[demand.right]:
                found += [victim] * (victim.harm is Harm.JOB and has_passed(claim, demand))
            elif victim.harm < Harm.GUARANTEED or demand.right is not Right.GUARANTEE:
                found.append(victim)
            elif line and process and not claim.job and claim.id != demand.claim:
                found += [] if process.pid in ahead else [_in_line(victim, process, line, now)]
    return found


def choose(victims: Iterable[Victim], shortfall: int) -> list[Victim] | None:
    """Enough to cover the shortfall, none of them spare; or None if all would not be enough."""
    chosen: list[Victim] = []
    ordered = sorted(victims, key=lambda v: (v.harm, v.since, v.size, v.last_at))
    for _, group in groupby(ordered, key=lambda v: (v.harm, v.since)):
        by_size = list(group)
        while by_size and shortfall > 0:
            enough = bisect_left(by_size, min(shortfall, by_size[-1].size), key=attrgetter("size"))
            chosen.append(victim := by_size.pop(enough))
            shortfall -= victim.size
    if shortfall > 0:
        return None
    for victim in reversed(chosen.copy()):
        if victim.size <= -shortfall:
            chosen.remove(victim)
            shortfall += victim.size
    return chosen
