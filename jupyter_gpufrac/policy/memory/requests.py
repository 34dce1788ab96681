"""Who waits for room on a GPU, what right each has to it, and in which order they are served."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

from ..model.state import CELL_PATIENCE, Claim, Phase, Process, Settings


class Kind(Enum):
    """What is asked for: more memory, a process's memory back, or a paused claim's."""

    GROW = auto()
    RESUME = auto()
    RESERVE = auto()


class Right(Enum):
    """How strong a request is, from the strongest to the weakest."""

    GRACE_RUN = auto()  # a parked burster whose grace run is due: anyone makes way, briefly
    GUARANTEE = auto()  # the idle and all borrowers make way; in a line, other owners too
    BURST = auto()  # the idle and borrowing jobs make way. Borrowing servers have this right too
    HINT = auto()  # a cell began, and may never use the GPU: nobody makes way
    LOAN = auto()  # the idle make way


OWNERS_RIGHTS = (Right.GUARANTEE, Right.GRACE_RUN)


@dataclass(frozen=True)
class Request:
    """A process or a claim that waits for GPU memory."""

    kind: Kind
    right: Right
    since: float
    claim: str
    pid: int | None = None
    passed_since: float = math.inf  # it has aged: jobs that came into line later make way for it


def _right(claim: Claim, on_gpu_after: int, waited: float, settings: Settings) -> Right:
    if not (claim.guarantee or claim.server):
        return Right.LOAN
    if claim.guarantee and (on_gpu_after <= claim.guarantee or claim.gang):
        return Right.GUARANTEE
    return Right.GRACE_RUN if waited >= settings.max_wait else Right.BURST


def _needed_since(process: Process, now: float) -> float | None:
    """Since when a parked process has needed its memory back, if it does."""
    times = [] if process.woken_at is None else [process.woken_at]
    if process.want:  # it was parked while it waited, and keeps its place
        times.append(process.asked_at)
    if process.activity.may_be_blocked:
        times.append(max(process.activity.cell_at, process.moved_at) + CELL_PATIENCE)
    return min((time for time in times if time <= now), default=None)


def _hinted(process: Process, now: float) -> bool:
    activity = process.activity
    recent = activity.busy or now - activity.cell_at < CELL_PATIENCE
    return recent and activity.cell_at > process.parked_at and not activity.rests


def _has_lent(claim: Claim) -> bool:
    """Whether a paused job was idle when it was paused."""
    return claim.serves and claim.activity.idle(claim.idle_after, claim.moved_at)


def _reservation_needed_since(claim: Claim, now: float) -> float | None:
    """Without the gate nobody can wait for room, so any sign of life is a need."""
    if claim.job and not _has_lent(claim):
        return max(claim.since, claim.moved_at)
    parked = [p for p in claim.processes if p.phase is Phase.PARKED]
    times = [since for p in parked if (since := _needed_since(p, now)) is not None]
    if claim.gang or claim.job:
        times += [p.asked_at for p in claim.processes if p.want]
    elif not claim.activity.idle(claim.idle_after, now):
        if claim.activity.cell_at > claim.moved_at:
            times.append(claim.activity.cell_at)
        times += [p.activity.last_at for p in claim.processes if p.phase is Phase.RUNNING]
    return min(times, default=None)


def _keeps_it_paused(claim: Claim, process: Process, now: float) -> bool:
    """Whether a paused claim must wait for this process's move, or for the next try at that.

    An owner never waits because its own park has failed. A borrower does, since someone needs its
    memory. But if it can never be parked, that memory comes free only if it is left to finish.
    """
    if process.phase is Phase.RUNNING and process.stuck_until > now:
        must_finish = process.stuck_until == math.inf and bool(process.want)
        return not (claim.guarantee or must_finish)
    return process.phase is Phase.PARKING or process.stuck_until > now


def _leaving(claim: Claim, now: float) -> bool:
    return any(_keeps_it_paused(claim, process, now) for process in claim.processes)


def _of_paused(claim: Claim, settings: Settings, now: float) -> Iterator[Request]:
    since = _reservation_needed_since(claim, now)
    if since is not None and not _leaving(claim, now):
        right = _right(claim, max(claim.reservation, claim.charge), now - since, settings)
        if not claim.borrows:
            yield Request(Kind.RESERVE, right, since, claim.id)
            return
        if _has_lent(claim):  # the jobs to which it has lent make way again
            yield Request(Kind.RESERVE, Right.BURST, since, claim.id)
            return
        aged = now - claim.in_line_since - claim.ran >= settings.ageing
        passed_since = claim.in_line_since if aged else math.inf
        yield Request(Kind.RESERVE, right, claim.since, claim.id, None, passed_since)


def _of_process(claim: Claim, p: Process, settings: Settings, now: float) -> Iterator[Request]:
    if p.phase is Phase.RUNNING and p.want > p.grant:
        # An allocation can be refused, so it never earns a turn.
        right = _right(claim, claim.used_on_gpu - p.used + p.want, -1, settings)
        yield Request(Kind.GROW, right, p.asked_at, claim.id, p.pid)
    elif p.phase is Phase.PARKED and p.stuck_until <= now:
        since = p.moved_at if claim.reservation else _needed_since(p, now)
        if since is not None:
            right = _right(claim, claim.used_on_gpu + p.used, now - since, settings)
            yield Request(Kind.RESUME, right, since, claim.id, p.pid)
        elif _hinted(p, now):
            yield Request(Kind.RESUME, Right.HINT, p.activity.cell_at, claim.id, p.pid)


def requests_of(claim: Claim, settings: Settings, now: float) -> Iterator[Request]:
    """Yield what this claim is waiting for."""
    if claim.paused:
        yield from _of_paused(claim, settings, now)
    else:
        for process in claim.processes:
            yield from _of_process(claim, process, settings, now)


def recalls_of(claim: Claim, now: float) -> Iterator[Request]:
    """Yield a request for everything of a claim's that is parked, whether it is needed or not."""
    right = Right.HINT if claim.guarantee else Right.LOAN
    if not claim.paused:
        parked = (p for p in claim.processes if p.phase is Phase.PARKED and p.stuck_until <= now)
        yield from (Request(Kind.RESUME, right, p.moved_at, claim.id, p.pid) for p in parked)
    elif claim.processes and not _leaving(claim, now):
        yield Request(Kind.RESERVE, right, claim.moved_at, claim.id)


def rank(request: Request, settings: Settings) -> tuple[float, ...]:
    """Return the key by which requests are sorted, where there is no line.

    Turns and guarantees share one line, by when each fell due, so neither starves the other.
    """
    if request.right is Right.GRACE_RUN:
        return Right.GUARANTEE.value, request.since + settings.max_wait
    if request.right is Right.LOAN:
        return request.right.value, request.passed_since, request.since
    return request.right.value, request.since


def rests(claim: Claim, request: Request, now: float) -> bool:
    """Whether a parked borrower is kept off the GPU for now, though there may be room."""
    if request.kind is Kind.GROW or request.right in OWNERS_RIGHTS:
        return False
    return any(p.rest_until > now for p in claim.processes if request.pid in (None, p.pid))


def deadlines(claims: Iterable[Claim], settings: Settings) -> Iterator[float]:
    """Yield the times at which a request may change with nothing else happening."""
    for p in (process for claim in claims for process in claim.processes):
        yield from (p.grace_until, p.rest_until)
        if p.phase is Phase.PARKED and p.activity.may_be_blocked:
            yield max(p.activity.cell_at, p.moved_at) + CELL_PATIENCE
        if p.woken_at is not None:
            yield p.woken_at + settings.max_wait
