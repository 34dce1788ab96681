"""The week in virtual time, decided by the broker's own policy."""

import math
import random
from collections.abc import Iterable
from dataclasses import replace

from jupyter_gpufrac.common.units import GiB
from jupyter_gpufrac.errors import Unavailable
from jupyter_gpufrac.policy.admission import standing
from jupyter_gpufrac.policy.admission.first_call import place_at_first_call
from jupyter_gpufrac.policy.admission.guarantees import sizes_on
from jupyter_gpufrac.policy.admission.servers import Applicant, admit_borrower, admit_server
from jupyter_gpufrac.policy.model.actions import CallOff, Guarantee, Park, StandingAction
from jupyter_gpufrac.policy.model.share import parse_amount, parse_share
from jupyter_gpufrac.policy.model.state import Activity, Claim, Gpu, Phase, Process, State, changed
from jupyter_gpufrac.policy.model.transitions import on_standing
from jupyter_gpufrac.replay.baselines import REGIMES
from jupyter_gpufrac.replay.engine import Jobs
from jupyter_gpufrac.replay.gpus import Holder
from jupyter_gpufrac.replay.node import Node
from jupyter_gpufrac.replay.workload import Job, Setup

from . import week
from .week import Case, Results, Run, Visit

USABLE, HOST_RAM = 39 * GiB, 768 * GiB
A_HAIR = 1e-6


class Lab(Node):
    """A node that also has servers with no process, and reviews their guarantees."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.results = Results()
        self.unused: dict[str, Claim] = {}
        self.waiting_since: dict[str, float] = {}  # for a guarantee
        self._review_at = -math.inf

    def state(self) -> State:
        state = super().state()
        return changed(state, claims=(*state.claims, *self.unused.values()))

    def note(self, kind: str, holder: Holder) -> None:
        super().note(kind, holder)
        parked = (HOST_RAM - self.state().host_ram) / USABLE
        self.results.most_parked = max(self.results.most_parked, parked)

    def claim(self, name: str) -> Claim:
        return self.unused.get(name) or self.holders[name].claim

    def change(self, name: str, **changes: object) -> None:
        if name in self.unused:
            self.unused[name] = changed(self.unused[name], **changes)
        else:
            self.holders[name].change(**changes)

    def rearrange(self, actions: Iterable[StandingAction]) -> None:
        for action in actions:
            self.change(
                action.claim, **on_standing(self.claim(action.claim), action, self.clock.now)
            )
            if isinstance(action, Guarantee):
                self.end_wait(action.claim)
            self.clock.at(self.clock.now, self.plan, self.devices.values())

    def end_wait(self, name: str) -> None:
        if name in self.waiting_since:
            self.results.guarantee_waits.append(self.clock.now - self.waiting_since.pop(name))

    def review(self) -> None:
        now = self.clock.now
        self.rearrange(standing.review(self.state(), now))
        due = min((at for at in standing.deadlines(self.state()) if at > now), default=math.inf)
        if due < math.inf and not now < self._review_at <= due + A_HAIR:
            self._review_at = due + A_HAIR
            self.clock.at(self._review_at, self.review)


class Person:
    """Starts a server at the first visit, never stops it, and runs things during each visit."""

    def __init__(self, lab: Lab, case: Case, number: int, visits: list[Visit], seed: int) -> None:
        self._lab, self._case, self._number, self._name = lab, case, number, f"person {number}"
        self._visits, self._runs = iter(visits), week.runs(seed, number)
        self._holder: Holder | None = None
        self._has_server = False
        self._asked = self._began = self._work = 0.0
        self._come_later()

    def _come_later(self) -> None:
        self._lab.end_wait(self._name)
        later = (visit for visit in self._visits if visit.end > self._lab.clock.now)
        if visit := next(later, None):
            self._lab.clock.at(visit.start, self._come, visit)

    def _start_server(self) -> bool:
        lab, now, who = self._lab, self._lab.clock.now, Applicant(self._name, ())
        share = parse_share(week.SHARE, priority=week.PRIORITY)
        try:
            admission, borrows = admit_server(lab.state(), share, "", who, now), False
        except Unavailable:
            if not self._case.elastic:
                return False
            admission, borrows = admit_borrower(lab.state(), share, "", who), True
        lab.rearrange(admission.actions)
        size, limit = sizes_on(admission.gpus[0], share)
        claim = Claim(self._name, admission.gpus[0].uuid, 0 if borrows else size, limit)
        lab.unused[self._name] = replace(
            claim,
            idle_after=week.IDLE_AFTER,
            compute=share.compute,
            server=True,
            floats=True,
            awaited=size if borrows else 0,
            release_after=week.RELEASE_AFTER if self._case.elastic else math.inf,
        )
        return True

    def _come(self, visit: Visit) -> None:
        lab, self._visit = self._lab, visit
        self._has_server = self._has_server or self._start_server()
        if not self._has_server:
            lab.results.refused.add(self._number)
            return self._come_later()
        if self._case.keeps == "visit":
            self._end_process()
        lab.waiting_since[self._name] = lab.clock.now
        if lab.claim(self._name).guarantee:
            lab.end_wait(self._name)
        self._begin_run(next(self._runs)[1])

    def _end_process(self) -> None:
        if holder := self._holder:
            self._lab.remove(holder)
            self._lab.unused[self._name] = changed(holder.claim, processes=(), floats=True)
            self._holder = None
            self._lab.plan(holder.devices)

    def _start_process(self) -> Holder:
        lab, now = self._lab, self._lab.clock.now
        if self._case.elastic:
            lab.rearrange(place_at_first_call(lab.state(), lab.claim(self._name), now))
        claim = lab.unused.pop(self._name)
        process = Process(self._number + 1, want=int(week.HOLDS * claim.limit), asked_at=now)
        claim = changed(claim, processes=(process,), floats=False)
        holder = Holder(claim, [lab.devices[claim.gpu]], self._end_run, self._arrive)
        lab.add(holder)
        return holder

    def _begin_run(self, work: float) -> None:
        lab, now = self._lab, self._lab.clock.now
        self._asked, self._work = now, work
        lab.change(self._name, worked_at=math.inf)  # it works until the run has ended
        if lab.claim(self._name).awaited:
            lab.review()
        holder = self._holder = self._holder or self._start_process()
        order = holder.devices[0].queued.get(holder)
        if isinstance(order, Park) and order.if_idle:
            lab.order(holder, CallOff(holder.process.pid))
        woken_at = None if holder.process.phase is Phase.RUNNING else now
        holder.change_process(activity=Activity(now, now, busy=True), woken_at=woken_at)
        if holder.is_ready:
            self._arrive(holder)
        lab.plan(holder.devices)

    def _arrive(self, holder: Holder) -> None:
        if holder.left is None and self._work:
            holder.devices[0].advance()
            self._began, holder.left = self._lab.clock.now, self._work

    def _end_run(self, holder: Holder) -> None:
        lab, now = self._lab, self._lab.clock.now
        lab.results.runs.append(Run(self._asked, self._began, now, self._work))
        self._work = 0
        holder.change(worked_at=now)
        holder.change_process(activity=Activity(now, self._asked), woken_at=None)
        lab.plan(holder.devices)
        lab.clock.at(now + week.IDLE_AFTER + A_HAIR, lab.plan, holder.devices)
        if self._case.keeps == "run":
            self._end_process()
        lab.review()
        pause, work = next(self._runs)
        if now + pause < self._visit.end:
            lab.clock.at(now + pause, self._begin_run, work)
        else:
            lab.clock.at(self._visit.end, self._come_later)


def replay(case: Case, seed: int) -> dict[str, float]:
    gpus = tuple(Gpu(str(n), USABLE, GiB // 2) for n in range(week.GPUS))
    lab, rng = Lab(Setup(gpus, HOST_RAM, week.DAYS * 86400)), random.Random(seed)
    for number, visits in enumerate(week.visits(seed, night=86400 - week.WORKING_DAY)):
        Person(lab, case, number, visits, seed)
    sizes = (parse_amount(f"{rng.randrange(20, 61)}%") for _ in range(3000))
    backlog = [Job(0, rng.lognormvariate(math.log(1200), 1), size, "queue") for size in sizes]
    Jobs(lab, backlog, REGIMES["gpufrac"], [])
    lab.clock.run_until(lab.setup.seconds)
    return lab.results.figures() | {
        "GPU time on useful work, %": lab.tally.figures()["useful_percent"]
    }
