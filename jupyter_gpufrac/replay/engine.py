"""Replays a workload under one regime: plays its jobs, and sets its notebooks going."""

from collections.abc import Callable
from dataclasses import replace

from ..policy.jobs.life_cycle import requeued
from ..policy.model.share import Compute, Share, parse_amount
from ..policy.model.state import Activity, Claim, Process, QueuedJob
from .baselines import Regime
from .gpus import Holder
from .node import Node
from .notebooks import Notebook, admit_waiting
from .tally import Run, Tally
from .workload import Job, Setup, Workload

STEPS = 100  # of progress


class Jobs:
    """Submits a workload's jobs, and plays each one while it runs."""

    def __init__(self, node: Node, jobs: list[Job], regime: Regime, line: list[Notebook]) -> None:
        self._node = node
        self._regime = regime
        self._line = line
        self._jobs = {f"job {number}": job for number, job in enumerate(jobs, 1)}
        self._queued: dict[str, QueuedJob] = {}  # each job, as it was last in the queue
        self._started: dict[str, float] = {}
        node.on_start, node.on_requeue = self._start, self._requeue
        for name, job in self._jobs.items():
            node.clock.at(job.submitted, self._queue, name)

    def _queue(self, name: str) -> None:
        job = self._jobs[name]
        size = parse_amount(job.size.count) if self._regime.whole else job.size
        share = Share(size, size, Compute(priority=job.priority))
        since = job.submitted + int(name[4:]) * 1e-9  # those that came together keep their order
        guaranteed = not self._regime.lends
        self._enqueue(QueuedJob(name, share, guaranteed, True, since, job.restartable, job.user))

    def _enqueue(self, job: QueuedJob) -> None:
        self._queued[job.id] = job
        if self._node.backlog.add(job, self._node.clock.now):
            self._node.clock.at(self._node.clock.now, self._node.plan)

    def _start(self, claim: Claim) -> None:
        node, job = self._node, self._jobs[claim.id]
        devices = [node.devices[uuid] for uuid in claim.gang or [claim.gpu]]
        used = len(devices) * job.size.of(devices[0].gpu.usable)
        process = Process(-int(claim.id[4:]), used=used, activity=Activity(busy=True))
        holder = Holder(replace(claim, processes=(process,)), devices, self._end, left=job.work)
        self._started.setdefault(claim.id, node.clock.now)
        node.add(holder)
        node.note("started", holder)

    def _record(self, holder: Holder, ended: bool) -> None:
        job, began = self._jobs[holder.claim.id], self._started[holder.claim.id]
        size = holder.process.used / holder.devices[0].gpu.usable
        times = began - job.submitted, self._node.clock.now - began, job.work - (holder.left or 0)
        self._node.tally.runs.append(Run(size, *times, ended))

    def _leave(self, holder: Holder, kind: str) -> None:
        node = self._node
        node.note(kind, holder)
        node.remove(holder)
        admit_waiting(node, self._line)
        node.plan(holder.devices)

    def _end(self, holder: Holder) -> None:
        self._record(holder, ended=True)
        self._leave(holder, "done")

    def _requeue(self, holder: Holder) -> None:
        if self._node.holders.get(holder.claim.id) is holder:
            self._leave(holder, "requeued")
            lost = self._jobs[holder.claim.id].work - (holder.left or 0)
            self._node.tally.useful -= lost * len(holder.devices)
            self._enqueue(requeued(self._queued[holder.claim.id]))

    def close(self) -> None:
        for name in self._started.keys() & self._node.holders.keys():
            self._record(self._node.holders[name], ended=False)
        self._node.tally.runs.sort()


def replay(
    workload: Workload,
    setup: Setup,
    regime: Regime,
    progress: Callable[[], object] = lambda: None,
) -> Tally:
    """Replay a workload, and return what was measured."""
    node = Node(setup)
    line: list[Notebook] = []
    notebooks = [Notebook(node, pid, s, regime, line) for pid, s in enumerate(workload.sessions, 1)]
    jobs = Jobs(node, workload.jobs, regime, line)
    for step in range(1, STEPS + 1):
        node.clock.run_until(setup.seconds * step / STEPS)
        progress()
    for device in node.devices.values():
        device.advance()
    jobs.close()
    for notebook in notebooks:
        notebook.close()
    node.tally.turned_away = len(line)
    return node.tally
