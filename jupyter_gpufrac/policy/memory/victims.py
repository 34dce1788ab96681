"""Who makes way for a request: the least harmful first, and no more than is needed."""

from bisect import bisect_left
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from itertools import groupby
from operator import attrgetter

from ..admission.rearrange import wants_the_gpu
from ..model.actions import ClaimAction, Park, Requeue, Stop, Unreserve
from ..model.costs import Cost
from ..model.state import NEVER, Claim, Phase, Process
from .overcommit import QUIET_AFTER, Line
from .requests import Request, Right


class Harm(IntEnum):
    """How much it hurts someone to make way, from the least to the most."""

    IDLE = auto()
    JOB = auto()
    BURSTER = auto()
    SUSPENDED = auto()
    RESTART = auto()
    # These make way only for their equals: owners in a line, and borrowing servers for each other.
    QUIET = auto()
    SERVED = auto()  # its turn is over
    WAITING = auto()  # for more, and further back
    GUARANTEED = auto()


_BORROWING = (Harm.JOB, Harm.BURSTER)
WORST_HARM = {
    Right.GRACE_RUN: Harm.GUARANTEED,
    Right.GUARANTEE: Harm.GUARANTEED,
    Right.BURST: Harm.JOB,
    Right.LOAN: Harm.IDLE,
}


@dataclass(frozen=True, eq=False, slots=True)
class Victim:
    """A process or a claim that could make way, with the actions that would do that."""

    claim: str
    harm: Harm
    size: int
    moved_at: float
    actions: tuple[ClaimAction, ...]
    since: float = NEVER  # among owners in a line, the earliest goes first
    last_at: float = NEVER  # among equals, the longest idle does
    ready: bool = True  # or else it can go only once its resume or its grace run has ended


@dataclass(frozen=True)
class Scene:
    """What decides who may make way, beside the claims themselves."""

    now: float
    line: Line | None
    ahead: Container[int]  # in the line
    may_park: Callable[[Claim], bool]
    impatient: bool  # an owner has waited long enough for parks that fail
    borrowers_line: Line | None  # if it is a borrowing server that asks


def _can_be_parked(process: Process, now: float) -> bool:
    """Now, or soon."""
    return (
        process.staying and process.used > 0 and not process.pinned and process.stuck_until <= now
    )


def _is_ready(process: Process, request: Request, now: float) -> bool:
    can_be_called_off = process.queued and request.right is Right.GUARANTEE
    return (process.phase is Phase.RUNNING or can_be_called_off) and process.grace_until <= now


def parkable(process: Process, now: float) -> bool:
    """Say whether a process could be parked right now."""
    settled = process.phase is Phase.RUNNING and process.grace_until <= now
    return settled and _can_be_parked(process, now)


def _at_least(harm: Harm, processes: Iterable[Process]) -> Harm:
    return max(harm, Harm.SUSPENDED) if any(p.suspended for p in processes) else harm


def _is_no_use_waiting(processes: list[Process], request: Request, now: float) -> bool:
    """Say whether one of these can never be parked, or keeps an owner waiting for lack of RAM."""
    lacks_ram = any(p.stuck_until > now and p.used > p.host_ram for p in processes)
    return any(p.pinned for p in processes) or (lacks_ram and request.right is Right.GUARANTEE)


def _whole(claim: Claim, request: Request, scene: Scene) -> Iterator[Victim]:
    now = scene.now
    on_gpu = [p for p in claim.processes if p.staying and p.used]
    to_stop = [p for p in on_gpu if p.expendable]
    to_park = [p for p in on_gpu if not p.expendable]
    can_be_parked = scene.may_park(claim) and all(_can_be_parked(p, now) for p in to_park)
    if not can_be_parked:
        if claim.restartable and (scene.impatient or _is_no_use_waiting(to_park, request, now)):
            requeue = (Requeue(claim.id),)
            yield Victim(claim.id, Harm.RESTART, claim.held_after_parks, NEVER, requeue)
        return
    if claim.may_lend_all(now) and not wants_the_gpu(claim):
        harm = Harm.IDLE
    elif claim.borrows:
        harm = Harm.JOB
    else:
        harm = Harm.BURSTER if claim.used_on_gpu > claim.guarantee else Harm.GUARANTEED
    # An owner's first allocation goes ahead, or it would lose each reservation before using it.
    is_beginning = any(p.want and not p.used for p in claim.processes)
    if harm not in _BORROWING and (is_beginning or not all(parkable(p, now) for p in to_park)):
        return
    size = claim.held_after_parks - sum(p.held for p in claim.processes if p.staying and not p.used)
    yield Victim(
        claim.id,
        max(_at_least(harm, to_park), Harm.RESTART if to_stop else harm),
        claim.reservation if claim.gang else size,
        claim.moved_at,
        (Unreserve(claim.id), *(Park(p.pid) for p in to_park), *(Stop(p.pid) for p in to_stop)),
        ready=all(_is_ready(p, request, now) for p in to_park),
    )


def _one_by_one(claim: Claim, request: Request, scene: Scene) -> Iterator[tuple[Process, Victim]]:
    now = scene.now

    def idle(process: Process) -> bool:
        waits = process.want or process.pinning or process.phase is Phase.RESUMING
        return claim.may_lend(process.activity, now) and not waits

    over = claim.used_on_gpu - claim.guarantee
    others = [p for p in claim.processes if p.pid != request.pid]
    for p in others:
        if p.expendable and p.staying and (over > 0 or scene.line):
            over -= p.used
            yield p, Victim(claim.id, Harm.RESTART, p.held, NEVER, (Stop(p.pid),))
    processes = [p for p in others if _can_be_parked(p, now)] if scene.may_park(claim) else []
    for p in sorted(processes, key=lambda p: (not idle(p), not parkable(p, now), p.used)):
        harm = Harm.IDLE if idle(p) else Harm.BURSTER if over > 0 else Harm.GUARANTEED
        if harm not in _BORROWING and not parkable(p, now):
            continue
        over -= p.used
        victim = Victim(
            claim.id,
            _at_least(harm, [p]),
            p.held,
            p.moved_at,
            (Park(p.pid, if_idle=idle(p)),),
            last_at=p.activity.last_at,
            ready=_is_ready(p, request, now),
        )
        yield p, victim


def _in_line(victim: Victim, process: Process, line: Line, now: float) -> Victim:
    if process.want:
        return replace(victim, harm=Harm.WAITING, since=-process.asked_at)
    if process.activity.quiet(QUIET_AFTER, now):
        parks = (Park(process.pid, if_quiet=True),)
        return replace(victim, harm=Harm.QUIET, since=process.activity.last_at, actions=parks)
    if not line.has_turn(process, now):
        return replace(victim, harm=Harm.SERVED, since=process.served_at)
    return victim


def _among_borrowers(victim: Victim, process: Process, scene: Scene) -> list[Victim]:
    """One borrowing server makes way for another when it is quiet, or has had its turn."""
    if not scene.borrowers_line:
        return []
    in_line = _in_line(victim, process, scene.borrowers_line, scene.now)
    goes_first = in_line is victim or process.pid in scene.ahead
    return [replace(victim, harm=Harm.GUARANTEED, ready=False) if goes_first else in_line]


def has_passed(claim: Claim, request: Request) -> bool:
    """Say whether this job started ahead of the aged job that now asks.

    One that has no process yet is let be: it may have been started in this very plan.
    """
    return claim.borrows and bool(claim.processes) and request.passed_since < claim.in_line_since


def candidates(claims: Iterable[Claim], request: Request, scene: Scene) -> list[Victim]:
    """Return everyone who may be made to give way to this request.

    For a guarantee, `Harm.GUARANTEED` marks those who will make way once their turns end.
    """
    if request.right is Right.HINT:
        return []
    found: list[Victim] = []
    for claim in (claim for claim in claims if claim.held_after_parks):
        own: list[tuple[Process | None, Victim]]
        if claim.reservation:
            own = [
                (None, victim)
                for victim in _whole(claim, request, scene)
                if claim.id != request.claim
            ]
        else:
            own = list(_one_by_one(claim, request, scene))
        for process, victim in own:
            if claim.job and victim.harm is Harm.GUARANTEED:
                continue  # a guaranteed job is never paused
            if victim.harm > WORST_HARM[request.right]:
                if victim.harm is Harm.JOB and has_passed(claim, request):
                    found.append(victim)
                elif process and claim.is_borrowing_server and claim.id != request.claim:
                    found += _among_borrowers(victim, process, scene)
            elif victim.harm < Harm.GUARANTEED or request.right is not Right.GUARANTEE:
                found.append(victim)
            elif scene.line and process and claim.id != request.claim:
                in_line = _in_line(victim, process, scene.line, scene.now)
                if process.pid not in scene.ahead:
                    found.append(in_line)
    return found


def choose(victims: Iterable[Victim], shortfall: int) -> list[Victim] | None:
    """Choose just enough victims to cover the shortfall. Return None if there are too few."""
    chosen: list[Victim] = []
    ordered = sorted(victims, key=lambda v: (v.harm, v.since, v.size, v.last_at))
    for _, group in groupby(ordered, key=lambda v: (v.harm, v.since)):
        by_size = list(group)
        while by_size and shortfall > 0:
            enough = bisect_left(by_size, min(shortfall, by_size[-1].size), key=attrgetter("size"))
            victim = by_size.pop(enough)
            chosen.append(victim)
            shortfall -= victim.size
    if shortfall > 0:
        return None
    for victim in reversed(chosen.copy()):
        if victim.size <= -shortfall:
            chosen.remove(victim)
            shortfall += victim.size
    return chosen


def quickest(victims: list[Victim], shortfall: int, park: Cost) -> list[Victim] | None:
    """Choose as `choose` does, but take several small parks if they beat one large one."""

    def seconds(some: list[Victim]) -> float:
        return sum(park.of(victim.size) for victim in some)

    chosen = choose(victims, shortfall)
    if not chosen:
        return chosen
    worst = max(victim.harm for victim in chosen)
    if worst > Harm.BURSTER:
        return chosen
    largest = max(victim.size for victim in chosen)
    others = choose((v for v in victims if v.size < largest and v.harm <= worst), shortfall)
    return others if others and seconds(others) < seconds(chosen) else chosen
