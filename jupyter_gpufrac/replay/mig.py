"""Jobs on GPUs in MIG mode, under the broker's own plan or a simpler method, in virtual time."""

import heapq
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from itertools import cycle
from statistics import fmean

from ..common.units import GiB, MiB
from ..policy.jobs.life_cycle import requeued
from ..policy.jobs.queue import Backlog
from ..policy.mig.fitting import smallest
from ..policy.model.actions import Action, AwaitSlots, Create, Destroy, Requeue, Start
from ..policy.model.mig_layout import Instance, Layout, Slot
from ..policy.model.share import Compute, Share
from ..policy.model.state import Claim, Gpu, QueuedJob, State
from ..simulator import Model
from .mig_methods import METHODS, Planner, planner_for
from .workload import USUAL, Job

# Compute slices, memory slices, and where each may start; then MiB that the driver keeps, by width.
_PROFILES = (
    (1, 1, range(7)),
    (1, 2, (0, 2, 4, 6)),
    (2, 2, (0, 2, 4)),
    (3, 4, (0, 4)),
    (4, 4, (0,)),
    (7, 8, (0,)),
)
_KEPT_BACK = {1: 256, 2: 384, 4: 512, 8: 768}
STATIC = ((4, 3), (4, 2, 1), (2, 2, 3), (2, 1, 1, 3))  # compute slices, for each GPU in turn


@dataclass(frozen=True)
class Costs:
    """What jobs lose to each other, and to changes of layout."""

    contention: float = 0.15  # how much each neighbour on its GPU slows a job
    change: float = 1.0  # seconds to make an instance, or to destroy one
    saves: bool = False  # a job that is moved goes on where it was, and else starts afresh


@dataclass(frozen=True)
class Outcome:
    """What a replay on MIG has measured."""

    makespan: float
    mean_wait: float  # all the time until a job ends in which it does no work that is kept
    moves: float = 0
    changes: float = 0


def mig_gpu_of(name: str, model: Model) -> Gpu:
    """Return an empty GPU of this model, in MIG mode."""
    eighth, gigabytes = model.total // MiB / 8, (model.total // GiB + 4) // 8
    slots = tuple(
        Slot(f"{slices}g.{gigabytes * width}gb", start, width, slices, size * MiB)
        for slices, width, starts in _PROFILES
        for size in [int(eighth * width) - _KEPT_BACK[width]]
        for start in starts
    )
    return Gpu(name, slots[-1].size, 0, name=model.name, mig=Layout(slots))


def with_static_layouts(gpus: Sequence[Gpu]) -> list[Gpu]:
    """Return the GPUs with fixed instances, as an administrator would make them by hand."""
    fixed = []
    for gpu, sizes in zip(gpus, cycle(STATIC)):
        assert gpu.mig
        slots: list[Slot] = []
        for slices in sizes:
            taken = sum(slot.mask for slot in slots)
            slots.append(
                next(s for s in gpu.mig.slots if s.slices == slices and not s.mask & taken)
            )
        instances = tuple(Instance(slot, ours=False) for slot in slots)
        fixed.append(replace(gpu, mig=replace(gpu.mig, instances=instances, barred=-1)))
    return fixed


def share_of(job: Job) -> Share:
    """Return what a job asks for."""
    return Share(job.size, job.size, Compute(priority=job.priority), isolated=True)


class _Node:
    def __init__(self, gpus: Sequence[Gpu], jobs: Sequence[Job], costs: Costs) -> None:
        self.gpus, self.costs, self.now = {gpu.uuid: gpu for gpu in gpus}, costs, 0.0
        self.jobs = {f"{number:08}": job for number, job in enumerate(jobs)}
        self.backlog = Backlog()
        self.claims: dict[str, Claim] = {}
        self.left: dict[str, float] = {name: job.work for name, job in self.jobs.items()}
        self.queued: dict[str, QueuedJob] = {}  # each job, as it was last in the queue
        self.changing: dict[str, tuple[float, Create | Destroy]] = {}
        self.queued_at: dict[str, float] = {}
        self.waited = self.changes = 0.0

    def submit(self, name: str) -> None:
        job = self.jobs[name]
        share = share_of(job)
        self.queue(QueuedJob(name, share, False, True, job.submitted, job.restartable, job.user))

    def queue(self, job: QueuedJob) -> None:
        self.queued[job.id] = job
        self.queued_at[job.id] = self.now
        self.backlog.add(job, self.now)

    def state(self) -> State:
        gpus, claims = tuple(self.gpus.values()), tuple(self.claims.values())
        slots = self.backlog.awaited_slots
        return State(USUAL, gpus, claims, self.backlog.window, awaited_slots=slots)

    def _set_layout(self, uuid: str, instances: Sequence[Instance], changing: bool) -> None:
        layout = self.gpus[uuid].mig
        assert layout
        changed = replace(layout, instances=tuple(instances), changing=changing)
        self.gpus[uuid] = replace(self.gpus[uuid], mig=changed)

    def _others(self, change: Create | Destroy) -> list[Instance]:
        layout = self.gpus[change.gpu].mig
        return [i for i in layout.instances if i.slot != change.slot] if layout else []

    def carry_out(self, action: Action) -> None:
        match action:
            case AwaitSlots():
                self.backlog.carry_out(action)
            case Start(claim=claim):
                self.backlog.remove(claim.id, self.now)
                self.claims[claim.id] = claim
                self.waited += self.now - self.queued_at.pop(claim.id)
            case Requeue(claim=name):
                ran = self.claims.pop(name).ran_for(self.now)
                if not self.costs.saves:
                    self.left[name], self.waited = self.jobs[name].work, self.waited + ran
                self.queue(requeued(self.queued[name]))
            case Create() | Destroy():
                self._set_layout(action.gpu, self._others(action), changing=True)
                self.changing[action.gpu] = self.now + self.costs.change, action
                self.changes += 1

    def advance(self, until: float) -> bool:
        """To that moment or the next event before it. False if there is neither."""
        tenants = Counter(claim.gpu for claim in self.claims.values())
        pace = {n: 1 + self.costs.contention * (tenants[c.gpu] - 1) for n, c in self.claims.items()}
        ends = [self.now + self.left[name] * pace[name] for name in pace]
        then = min([until, *ends, *(at for at, _ in self.changing.values())])
        if then == math.inf:
            return False
        for name, end in zip(pace, ends, strict=True):
            self.left[name] -= (then - self.now) / pace[name]
            if end <= then:
                del self.claims[name], self.left[name]
        self.now = then
        for uuid, (_, change) in [item for item in self.changing.items() if item[1][0] <= then]:
            made = [Instance(change.slot)] if isinstance(change, Create) else []
            self._set_layout(uuid, self._others(change) + made, changing=False)
            del self.changing[uuid]
        return True


def replay(gpus: Sequence[Gpu], jobs: Sequence[Job], costs: Costs, plan: Planner) -> Outcome | None:
    """Replay jobs under this plan.

    `jobs` are in the order submitted. None if some could never start.
    """
    node = _Node(gpus, jobs, costs)
    coming = list(node.jobs)[::-1]
    while node.advance(node.jobs[coming[-1]].submitted if coming else math.inf):
        while coming and node.jobs[coming[-1]].submitted <= node.now:
            node.submit(coming.pop())
        while (node.backlog or node.claims) and (actions := plan(node.state(), node.now)):
            for action in actions:
                node.carry_out(action)
    if node.left:
        return None
    moves = sum(job.restarts for job in node.queued.values())
    return Outcome(node.now, node.waited / len(jobs), moves, node.changes)


def lower_bound(gpus: Sequence[Gpu], jobs: Sequence[Job]) -> Outcome:
    """Return an outcome that no method could beat.

    For one strict queue on GPUs that are alike: as if their slices were one pool, jobs never slowed
    each other, and changes were free.
    """
    layout = gpus[0].mig
    assert layout
    running: list[tuple[float, int, Slot]] = []
    now = waited = makespan = 0.0

    def fits(slots: list[Slot]) -> bool:
        most = Counter(slot.profile for slot in layout.slots)
        return (
            sum(slot.slices for slot in slots) <= layout.whole.slices * len(gpus)
            and sum(slot.width for slot in slots) <= layout.whole.width * len(gpus)
            and all(n <= most[p] * len(gpus) for p, n in Counter(s.profile for s in slots).items())
        )

    for number, job in enumerate(jobs):
        slot = smallest(gpus[0], share_of(job))
        assert slot
        now = max(now, job.submitted)
        while running and (running[0][0] <= now or not fits([slot, *(r[2] for r in running)])):
            now = max(now, heapq.heappop(running)[0])
        heapq.heappush(running, (now + job.work, number, slot))
        waited, makespan = waited + now - job.submitted, max(makespan, now + job.work)
    return Outcome(makespan, waited / len(jobs))


def mean_of(outcomes: Sequence[Outcome | None]) -> Outcome | None:
    """Return the mean outcome, or None if any replay could not finish."""
    if None in outcomes:
        return None
    return Outcome(*map(fmean, zip(*(astuple(each) for each in outcomes if each), strict=True)))


def compare(
    gpus: Sequence[Gpu], workloads: Sequence[Sequence[Job]], costs: Costs, strict: bool
) -> dict[str, Outcome | None]:
    """Replay the workloads under every method, and return the mean outcome of each."""
    results = {}
    for name, board in METHODS.items():
        devices = with_static_layouts(gpus) if name == "static" else gpus
        plan = planner_for(board, strict)
        results[name] = mean_of([replay(devices, jobs, costs, plan) for jobs in workloads])
    if strict and len({(job.user, job.priority) for jobs in workloads for job in jobs}) == 1:
        results["lower_bound"] = mean_of([lower_bound(gpus, jobs) for jobs in workloads])
    return results
