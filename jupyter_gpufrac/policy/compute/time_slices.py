"""Keeps the rule of `rates` with short exclusive time slices. `step` says who begins and yields.

Each claim has two accounts, in seconds. Its *credit* is the time that the rule gave it less the
time that it took, and the next slice goes to whoever has most. Its *allowance* does the same for a
limit, against the clock. A slice is charged from its grant until its work has drained, so an
overrun is debt in both.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from .rates import Terms, rates

# How far a rival's credit must pass the holder's. A change of slice idles the GPU for a
# millisecond or two, so this trades that loss against how long a share takes to even out.
LEAD = 0.05
KEPT_CREDIT = 2 * LEAD  # by a claim that goes quiet: time cannot be saved up
MOST_DEBT = 5.0
# Not all of a slice is work: the GPU is idle at each change of slice, and for a moment after each
# synchronisation. A guarantee is raised by this part to cover that, out of time that is nobody's.
GUARANTEE_MARGIN = 0.036
SIBLING_SLICE = 0.1  # a claim's processes take its time in rotation
PATIENCE = 0.5  # with a holder that was asked to yield; then the next begins beside it
# The work that a holder may have in flight, which is what the next must wait for.
DEPTH, DEPTH_UNDER_PRIORITY = 0.010, 0.003


@dataclass(frozen=True)
class Contender:
    """A claim that uses time slices, and what its processes are doing."""

    claim: str
    terms: Terms
    waiting: tuple[int, ...] = ()  # pids
    holding: tuple[int, ...] = ()  # those whose slices go on: not ended, dead or stopped


@dataclass(frozen=True)
class Account:
    """How much time a claim is owed, or owes."""

    credit: float = 0.0
    allowance: float = 0.0
    wants: bool = False


@dataclass(frozen=True)
class TimeSlice:
    """A stretch of time in which one process may launch work."""

    pid: int
    claim: str
    since: float
    recalled_at: float = math.inf


@dataclass(frozen=True)
class Slicing:
    """The accounts and the running slices of one GPU, as of the time `at`."""

    at: float = 0.0
    accounts: Mapping[str, Account] = field(default_factory=dict)
    running: tuple[TimeSlice, ...] = ()
    rotation: tuple[int, ...] = ()  # pids, the last to have begun a slice last


@dataclass(frozen=True)
class Begin:
    """Let a process launch, with about `depth` seconds of work in flight."""

    pid: int
    depth: float


@dataclass(frozen=True)
class Yield:
    """Tell a process to finish the work that it has in flight, and stop."""

    pid: int


def _burst(terms: Terms) -> float:
    """How far an allowance swings either way, so that a limit evens out in about a second."""
    return max(0.005, terms.limit / 5)


@lru_cache(256)
def rates_with_margin(wanting: tuple[Terms, ...]) -> tuple[float, ...]:
    """The part of the slices that each gets. Margins take at most half of the unguaranteed time."""
    guaranteed = sum(terms.guarantee for terms in wanting)
    if not 0 < guaranteed < 1:
        return rates(wanting)
    scale = 1 + min(GUARANTEE_MARGIN, (1 - guaranteed) / guaranteed / 2)
    raised = []
    for terms in wanting:
        guarantee = terms.guarantee * scale
        # The allowance still holds the claim's work to its real limit.
        raised.append(replace(terms, guarantee=guarantee, limit=max(terms.limit, guarantee)))
    return rates(tuple(raised))


class _Books:
    """Scratch paper: it lives for one call of `step`."""

    def __init__(self, slicing: Slicing, contenders: Sequence[Contender], now: float) -> None:
        self.now, self.running = now, list(slicing.running)
        self.contenders = {contender.claim: contender for contender in contenders}
        self.terms = {contender.claim: contender.terms for contender in contenders}
        accounts = {claim: slicing.accounts.get(claim, Account()) for claim in self.terms}
        self.credit = {claim: account.credit for claim, account in accounts.items()}
        self.allowance = {claim: account.allowance for claim, account in accounts.items()}
        self.wanting = {claim for claim, account in accounts.items() if account.wants}

    def _rates(self, claims: Sequence[str]) -> dict[str, float]:
        wanting = tuple(self.terms[claim] for claim in claims)
        return dict(zip(claims, rates_with_margin(wanting), strict=True))

    def _earning(self) -> list[str]:
        """A debtor earns while it is quiet, or it could never pay."""
        return [c for c, credit in self.credit.items() if c in self.wanting or credit < -1e-6]

    def speeds(self) -> tuple[dict[str, float], dict[str, float]]:
        """How fast each credit and each allowance changes."""
        credit = dict.fromkeys(self.terms, 0.0)
        allowance = {claim: terms.limit for claim, terms in self.terms.items()}
        holders = [
            time_slice.claim for time_slice in self.running if time_slice.claim in self.terms
        ]
        earning = self._rates(self._earning()) if holders else {}
        for claim, rate in earning.items():
            credit[claim] = rate / sum(earning.values())
        for claim in holders:  # the driver slices time between slices that overlap
            credit[claim] -= 1 / len(holders)
            allowance[claim] -= 1 / len(holders)
        return credit, allowance

    def pass_time(self, seconds: float) -> None:
        credit, allowance = self.speeds()
        for claim, terms in self.terms.items():
            # Time spent waiting for a slice is not lost.
            saved_up = terms.limit * MOST_DEBT if claim in self.wanting else 0
            most = max(_burst(terms), saved_up)
            total = self.allowance[claim] + allowance[claim] * seconds
            self.allowance[claim] = max(-MOST_DEBT, min(total, most))
            self.credit[claim] += credit[claim] * seconds

    def take_in(self, worked: Mapping[int, float]) -> None:
        for time_slice in self.running.copy():
            contender = self.contenders.get(time_slice.claim)
            if contender is None or time_slice.pid not in contender.holding:
                self.running.remove(time_slice)
                if (
                    contender and time_slice.pid in worked
                ):  # a limit is on work, not on a slice's pauses
                    self.allowance[time_slice.claim] += max(
                        0, self.now - time_slice.since - worked[time_slice.pid]
                    )
        wanted = self.wanting
        self.wanting = {c.claim for c in self.contenders.values() if c.waiting}
        self.wanting |= {time_slice.claim for time_slice in self.running}
        # Claims come and go; keep the middle at zero, which is where a newcomer starts.
        earning = self._earning()
        middle = sum(self.credit[claim] for claim in earning) / max(1, len(earning))
        # One that has just gone quiet moves with the rest, or it would lose its lead at each pause.
        for claim in {*earning, *wanted}:
            self.credit[claim] = max(-MOST_DEBT, min(self.credit[claim] - middle, MOST_DEBT))
        for claim in self.credit.keys() - self.wanting:
            self.credit[claim] = min(self.credit[claim], KEPT_CREDIT)

    def holder(self) -> TimeSlice | None:
        return next((t for t in self.running if self.now - t.recalled_at < PATIENCE), None)

    def scores(self, holder: TimeSlice | None) -> dict[str, tuple[float, float]]:
        """The rate and the score of each claim that could have the GPU now, and has a rate."""
        able = [
            claim
            for claim, contender in self.contenders.items()
            if (holder and holder.claim == claim)
            or (contender.waiting and (self.allowance[claim] >= 0 or contender.terms.limit == 1))
        ]
        # Within its rate a higher priority goes first, so its short bursts never wait.
        ranks = sorted({self.terms[claim].priority for claim in able})
        return {
            claim: (rate, self.credit[claim] + 1.5 * LEAD * ranks.index(self.terms[claim].priority))
            for claim, rate in self._rates(able).items()
            if rate > 0
        }

    def until_recall(self, holder: TimeSlice) -> Iterator[float]:
        scores, terms = self.scores(holder), self.terms[holder.claim]
        if holder.claim not in scores:
            yield 0
            return
        credit, allowance = self.speeds()
        if terms.limit < 1 and allowance[holder.claim] < 0:
            yield (self.allowance[holder.claim] + _burst(terms)) / -allowance[holder.claim]
        if self.contenders[holder.claim].waiting:
            yield holder.since + SIBLING_SLICE - self.now
        own_rate, own_score = scores.pop(holder.claim)
        for claim, (rate, score) in scores.items():
            equal = self.terms[claim].priority == terms.priority
            behind = own_score + (min(LEAD, rate, own_rate) if equal else LEAD / 2) - score
            closing = credit[claim] - credit[holder.claim]
            if closing > 0 or behind <= 0:
                yield behind and behind / max(closing, 1e-9)

    def depth(self, claim: str) -> float:
        terms = self.terms[claim]
        outranked = any(other.priority > terms.priority for other in self.terms.values())
        return min(DEPTH_UNDER_PRIORITY if outranked else DEPTH, _burst(terms))

    def waits(self) -> Iterator[float]:
        """Until each thing that time alone will bring about."""
        if holder := self.holder():
            recalled = holder.recalled_at <= self.now
            yield from (
                [holder.recalled_at + PATIENCE - self.now]
                if recalled
                else self.until_recall(holder)
            )
        for claim, contender in self.contenders.items():
            if contender.waiting and contender.terms.limit < 1 and self.allowance[claim] < 0:
                yield -self.allowance[claim] / contender.terms.limit


def step(
    slicing: Slicing, contenders: Sequence[Contender], worked: Mapping[int, float], now: float
) -> tuple[Slicing, list[Begin | Yield], float]:
    """Returns the new state, the orders, and how long it can be before the next step.

    Call it whenever a contender changes, too. `worked` tells, for slices that have just ended, how
    long their work ran.
    """
    books = _Books(slicing, contenders, now)
    books.pass_time(now - slicing.at)
    books.take_in(worked)
    orders: list[Begin | Yield] = []
    known = {pid for c in contenders for pid in (*c.waiting, *c.holding)}
    rotation = [pid for pid in slicing.rotation if pid in known]
    if holder := books.holder():
        if holder.recalled_at > now and min(books.until_recall(holder), default=1) <= 0:
            books.running[books.running.index(holder)] = replace(holder, recalled_at=now)
            orders.append(Yield(holder.pid))
    elif scores := books.scores(None):
        chosen = books.contenders[max(scores, key=lambda claim: scores[claim][1])]
        pid = min(chosen.waiting, key=lambda pid: rotation.index(pid) if pid in rotation else -1)
        rotation = [*(other for other in rotation if other != pid), pid]
        others = tuple(other for other in chosen.waiting if other != pid)
        books.contenders[chosen.claim] = replace(chosen, waiting=others)
        books.running.append(TimeSlice(pid, chosen.claim, now))
        orders.append(Begin(pid, books.depth(chosen.claim)))
    accounts = {
        claim: Account(books.credit[claim], books.allowance[claim], claim in books.wanting)
        for claim in books.terms
    }
    after = Slicing(now, accounts, tuple(books.running), tuple(rotation))
    return after, orders, max(0.0, min(books.waits(), default=math.inf))
