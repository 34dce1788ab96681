"""The memory of one GPU while a plan is being drawn up, and how more of it is freed."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..admission.guarantees import unused_bookings
from ..admission.packing import Mix
from ..model.actions import Action, ClaimAction, Park, Requeue, SetProtection, Start, Trim
from ..model.costs import SLOW_LOAN
from ..model.state import Claim, Gpu, Phase, Process, Protection, Settings
from ..model.transitions import preview
from . import grace, victims
from .overcommit import borrowers_line, line_on
from .requests import OWNERS_RIGHTS, Kind, Request, Right

# A gate allocates and frees within its grant without a word, so what it uses is known exactly only
# for a moment after a trim. Nobody is parked or refused on an older figure than this.
FRESH_FOR = 1.0
# An owner waits so long for a restartable job that fails to be parked. Then the job is stopped.
PARK_PATIENCE = 5.0
_BORROWERS = (Right.BURST, Right.LOAN)


@dataclass(frozen=True)
class Clearance:
    """Who must make way for a request, once the stale grants are trimmed. None means it waits."""

    request: Request
    stale: list[tuple[str, int]]
    victims: list[victims.Victim] | None
    postponed: bool = False  # it cannot be met now, but only because of `min_stay` or owners' turns
    awaits_a_move: bool = False  # or because someone in its way is still being resumed

    @property
    def new_ram(self) -> int:
        """The RAM to park a borrower is always set aside."""
        return sum(v.size for v in self.victims or () if v.harm is not victims.Harm.JOB)


@dataclass
class Draft:
    """The plan so far, and what its GPUs' budgets share."""

    settings: Settings
    now: float
    spare_ram: float  # what the machine would have left if every borrower were parked
    budgets: dict[str, "Budget"] = field(default_factory=dict)
    mixes: dict[int, Mix] = field(default_factory=dict)  # of queued jobs, by usable memory
    actions: list[Action] = field(default_factory=list)
    trimmed: set[int] = field(default_factory=set)


class Budget:
    """One GPU's memory, as it will be after the actions so far. It lasts for one plan."""

    def __init__(self, gpu: Gpu, claims: Iterable[Claim], draft: Draft) -> None:
        self.gpu = gpu
        self.settings = draft.settings
        self.now = draft.now
        self.draft = draft
        self.claims = {claim.id: claim for claim in claims}
        self.line = line_on(gpu, self.claims.values(), self.settings)
        self.ahead: set[int] = set()  # the processes whose requests have been looked at
        self._held = sum(claim.held for claim in self.claims.values())
        self._promised = sum(claim.promised for claim in self.claims.values())
        # These three hold until a claim changes.
        self._cushions: int | None = None
        self._kept: int | None = None
        self._for_loans: list[victims.Victim] | None = None
        self.protection = gpu.protection
        self._borrower_waits = False
        self._earmarked = 0  # for earlier requests, which wait for trims and parks
        self._earmarked_for: Counter[str] = Counter()  # the same, by claim
        self._for_borrowing_servers = 0  # the part of that which is theirs for one turn only
        draft.budgets[gpu.uuid] = self

    def budgets_of(self, claim: Claim) -> list["Budget"]:
        return [self.draft.budgets[uuid] for uuid in claim.gang if uuid in self.draft.budgets] or [
            self
        ]

    def may_park(self, claim: Claim) -> bool:
        """A park moves a process off all of its GPUs, so none of them may be halted."""
        if not claim.gang:
            return self.gpu.may_park
        return all(budget.gpu.may_park for budget in self.budgets_of(claim))

    def led_from_here(self, wanted: Callable[[Claim], bool]) -> list[Claim]:
        """A claim of several GPUs is dealt with once, and only if all of them are there."""
        return [
            claim
            for claim in filter(wanted, self.claims.values())
            if not claim.gang
            or (claim.gang[0] == self.gpu.uuid and len(self.budgets_of(claim)) == claim.count)
        ]

    @property
    def free(self) -> int:
        return self.gpu.usable - self.gpu.foreign - self._earmarked - self._held

    def _cushions_of(self, claims: Iterable[Claim]) -> int:
        """What is earmarked for an owner is not free anyway, so it counts towards its cushion."""
        whole = self.now < self.protection.unlent_until
        return sum(
            claim.cushion(claim.held_after_parks + self._earmarked_for[claim.id], self.now, whole)
            for claim in claims
            if claim.guarantee
        )

    @property
    def unwanted(self) -> int:
        """What will be free when all parks have ended and all who wait have been served."""
        claims = self.claims.values()
        free = self.free + self._held + self.gpu.draining - sum(c.held_after_parks for c in claims)
        return free - (self._cushions_of(claims) if self._borrower_waits else 0)

    @cached_property
    def grace_runs(self) -> dict[grace.Who, grace.GraceRun]:
        return grace.schedule(self.gpu, self.claims.values(), self.settings, self.now)

    def grace_is_due(self, request: Request) -> bool:
        who = (request.claim, request.pid)
        run = self.grace_runs.get(who)
        return bool(run and run.due <= self.now) and self.protection.grace_for in (None, who)

    def note_grace(self, request: Request) -> None:
        """Begin the grace run, if that is what this request is being served with."""
        if request.right is Right.GRACE_RUN:
            who = (request.claim, request.pid)
            self.protect(grace.begun(self.protection, who, self.grace_runs[who], self.now))

    def protect(self, protection: Protection) -> None:
        if protection != self.protection:
            self.protection = protection
            self._cushions = None
            self.draft.actions.append(SetProtection(self.gpu.uuid, protection))

    def free_for(self, request: Request) -> int:
        """What is free, less the cushions of other active owners if this request borrows."""
        if request.right not in _BORROWERS:
            return self.free
        if self._cushions is None:
            self._cushions = self._cushions_of(self.claims.values())
        asker = self.claims.get(request.claim)
        return self.free - self._cushions + (self._cushions_of([asker]) if asker else 0)

    @property
    def unshared(self) -> int:
        """What is promised to nobody, now or by a booking."""
        booked = sum(unused_bookings(self.gpu, self.claims.values()))
        return 0 if self.gpu.booked_for else max(0, self.gpu.usable - self._promised - booked)

    @property
    def has_a_job(self) -> bool:
        return any(claim.job and claim.held_after_parks for claim in self.claims.values())

    def _free_soon(self, claims: list[Claim], request: Request) -> int:
        free = self.free + self._held + self.gpu.draining - sum(c.held_after_parks for c in claims)
        if request.right in _BORROWERS:
            free -= self._cushions_of(c for c in claims if c.id != request.claim)
        return free

    def _put(self, claim: Claim) -> None:
        before = self.claims.get(claim.id)
        self._cushions = self._kept = self._for_loans = None
        self.claims[claim.id] = claim
        self._promised += claim.promised - (before.promised if before else 0)
        self._held += claim.held - (before.held if before else 0)
        self.draft.spare_ram -= max(0, claim.owed_ram - (before.owed_ram if before else 0))

    def act(self, claim: str, action: ClaimAction) -> None:
        if not isinstance(action, Trim):
            for budget in self.budgets_of(self.claims[claim]):
                budget._put(preview(budget.claims[claim], action))
        elif action.pid in self.draft.trimmed:
            return
        else:
            self.draft.trimmed.add(action.pid)
        self.draft.actions.append(action)

    def start(self, claim: Claim) -> None:
        for budget in self.budgets_of(claim):
            budget._put(replace(claim, gpu=budget.gpu.uuid))
        self.draft.actions.append(Start(claim))

    def immovable(self, claim: Claim) -> int:
        """What it borrows that cannot be taken back now, as from a process under a debugger."""
        stuck = (p for p in claim.processes if p.stuck_until > self.now or not self.may_park(claim))
        return max(0, claim.pinned + sum(p.held for p in stuck if not p.pinned) - claim.guarantee)

    def beyond_reach(self, claim: Claim, need: int) -> bool:
        """Whether the line could not make this much room for it, even once all turns had ended."""
        stuck = (
            p
            for other in self.claims.values()
            for p in other.processes
            if not (other is claim or p.expendable)
            and (p.pinned or p.stuck_until > self.now or not self.may_park(other))
        )
        return self.gpu.usable - self.gpu.foreign - sum(p.held for p in stuck) < claim.held + need

    def is_stale(self, process: Process, since: float) -> bool:
        fresh_from = max(since, self.now - FRESH_FOR)
        may_have_slack = process.phase in (Phase.RUNNING, Phase.PARKING) and process.grant > 0
        return may_have_slack and process.trimmed_at < fresh_from

    def trim_stale(self, claim: Claim, processes: Iterable[Process], since: float) -> bool:
        stale = [p for p in processes if self.is_stale(p, since)]
        for process in stale:
            self.act(claim.id, Trim(process.pid))
        return bool(stale)

    def keeps(self, claim: Claim) -> int:
        """Return how much of what a claim has cannot be lent now."""
        if claim.reservation:
            once_trimmed = min(claim.held_after_parks, max(claim.reservation, claim.used_on_gpu))
            return 0 if claim.may_lend_all(self.now) else once_trimmed
        staying = (p for p in claim.processes if p.staying)
        in_use = sum(p.used for p in staying if not claim.may_lend(p.activity, self.now))
        return in_use + claim.cushion(claim.used_on_gpu, self.now)

    def most_to_lend(self) -> int:
        """No loan above this could be made room for. It is cheap, where `clearance` is not."""
        if self._kept is None:
            self._kept = sum(
                self.keeps(claim) for claim in self.claims.values() if not claim.stopping
            )
        return self.free + self._held + self.gpu.draining - self._kept

    def most_for(self, request: Request) -> int:
        """The same, with what a job that has aged may take from those that passed it."""
        most = self.most_to_lend()
        if request.passed_since < math.inf:
            most += sum(
                c.held_after_parks for c in self.claims.values() if victims.has_passed(c, request)
            )
        return most

    def is_too_soon_for(self, request: Request, size: int) -> bool:
        """Whether this is a slow loan of room whose owners have only just gone idle."""
        if request.right is not Right.LOAN or self.gpu.costs.park.of(size) <= SLOW_LOAN:
            return False
        recent = sum(
            p.used // claim.count
            for claim in self.claims.values()
            for p in claim.processes
            if claim.guarantee
            and (p.phase is Phase.PARKED or claim.may_lend(p.activity, self.now))
            and not p.activity.idle(claim.idle_after * self.settings.slow_loan_factor, self.now)
        )
        return size + recent > self.most_for(request)

    def _is_from_borrowing_server(self, request: Request) -> bool:
        return request.claim in self.claims and self.claims[request.claim].is_borrowing_server

    def _candidates(self, claims: list[Claim], request: Request) -> list[victims.Victim]:
        if not (self.gpu.lends or request.right in OWNERS_RIGHTS):
            return []
        patience = min(PARK_PATIENCE, self.settings.max_wait / 2)
        impatient = request.right is Right.GUARANTEE and self.now - request.since >= patience
        turns = borrowers_line(self.settings) if self._is_from_borrowing_server(request) else None
        scene = victims.Scene(self.now, self.line, self.ahead, self.may_park, impatient, turns)
        return victims.candidates(claims, request, scene)

    def obtainable(self, request: Request) -> int:
        """The most that this request could be given, once all who must make way have done so."""
        claims = [_trimmed(c, {p.pid for p in c.processes}) for c in self.claims.values()]
        making_way = sum(victim.size for victim in self._candidates(claims, request))
        return self._free_soon(claims, request) + making_way

    def clearance(self, request: Request, need: int) -> Clearance:
        claims = list(self.claims.values())
        free = self._free_soon(claims, request)
        if need <= free:
            return Clearance(request, [], [])
        stale = [
            (claim.id, p.pid)
            for claim in claims
            for p in claim.processes
            if p.grant and p.staying and p.pid != request.pid and self.is_stale(p, request.since)
        ]
        if stale:
            pids = {pid for _, pid in stale}
            claims = [_trimmed(claim, pids) for claim in claims]
            free = self._free_soon(claims, request)
        is_new = request.right is Right.LOAN and request.claim not in self.claims
        if is_new and not stale and request.passed_since == math.inf:
            if self._for_loans is None:
                self._for_loans = self._candidates(claims, request)
            everyone = self._for_loans
        else:
            everyone = self._candidates(claims, request)
        allowed = [v for v in everyone if self._may_go(v, request.right)]
        chosen = victims.quickest(allowed, need - free, self.gpu.costs.park)
        if chosen and not all(victim.ready for victim in chosen):
            # Rather than wait for those, others may go, if that is no worse than a park.
            ready = (v for v in allowed if v.ready and v.harm <= victims.Harm.BURSTER)
            chosen = victims.choose(ready, need - free)
        takes_turns = self._is_from_borrowing_server(request)
        later = sum(v.size for v in everyone) + takes_turns * self._for_borrowing_servers
        postponed = chosen is None and later >= need - free
        awaits_a_move = postponed and (takes_turns or not all(v.ready for v in everyone))
        return Clearance(request, stale, chosen, postponed, awaits_a_move)

    def _just_came(self, victim: victims.Victim) -> bool:
        return self.now - victim.moved_at < self.settings.min_stay

    def _may_go(self, victim: victims.Victim, right: Right) -> bool:
        """`min_stay` never delays a guarantee, and delays a turn only for another burster."""
        if right is Right.GUARANTEE:
            return victim.harm is not victims.Harm.GUARANTEED
        exempt = right is Right.GRACE_RUN and victim.harm is not victims.Harm.BURSTER
        return exempt or not self._just_came(victim)

    def clear(self, clearance: Clearance, need: int) -> None:
        """Trim first; park only on fresh figures. Keep what comes free from later requests."""
        request = clearance.request
        self._earmarked += need
        self._earmarked_for[request.claim] += need
        self._cushions = None
        self._for_borrowing_servers += need * self._is_from_borrowing_server(request)
        self._borrower_waits |= request.right in _BORROWERS
        for claim, pid in clearance.stale:
            self.act(claim, Trim(pid))
        for victim in () if clearance.stale else clearance.victims or ():
            # Or a neighbour that frees and allocates in a loop would move it to and fro.
            borrowed = victim.harm in (victims.Harm.JOB, victims.Harm.BURSTER)
            rest = borrowed and self._just_came(victim)
            if not self.claims[victim.claim].held_after_parks:
                continue  # it has just made way on another of its GPUs
            if borrowed and request.kind is Kind.GROW and request.right is Right.GUARANTEE:
                self._repay_owners(victim)
            self.note_grace(request)
            for action in victim.actions:
                if isinstance(action, Park):
                    action = replace(action, rest=rest, urgent=request.right is Right.GUARANTEE)
                if isinstance(action, Park | Requeue):
                    action = replace(action, for_claim=request.claim)
                self.act(victim.claim, action)

    def _repay_owners(self, victim: victims.Victim) -> None:
        """A borrower whose stay was short beside its moves has cost a busy owner too much.

        The next borrower would do the same. So busy owners lend nothing until that is made good.
        """
        cost = self.gpu.costs.round_trip(victim.size)
        came_at = max(victim.moved_at, self.claims[victim.claim].running_since or victim.moved_at)
        was_grace = self.protection.grace_for is not None
        is_short = self.now - came_at < grace.OWNERS_SHARE * cost
        if self.settings.min_stay and is_short and not was_grace:
            until = max(self.now, self.protection.unlent_until) + (grace.OWNERS_SHARE + 1) * cost
            self.protect(replace(self.protection, unlent_until=until))


def _trimmed(claim: Claim, pids: set[int]) -> Claim:
    if not any(p.pid in pids and p.grant > p.used for p in claim.processes):
        return claim
    processes = (replace(p, grant=p.used) if p.pid in pids else p for p in claim.processes)
    return replace(claim, processes=tuple(processes))
