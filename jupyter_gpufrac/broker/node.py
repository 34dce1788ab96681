"""All that the broker knows, kept in step with the ledger."""

import asyncio
import logging
import math
import os
import secrets
import time
from collections import defaultdict, deque
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from ..common import environment
from ..common.rate_limit import Bucket
from ..common.timeouts import until, wait_for
from ..errors import GPUFracError, Unavailable
from ..policy.admission.bookings import Booking
from ..policy.jobs.queue import Backlog
from ..policy.mig.fitting import as_granted, needs_instance
from ..policy.model.mig_layout import Place
from ..policy.model.share import Compute
from ..policy.model.state import NEVER, NEXT_PHASES, Hold, Phase, QueuedJob
from .devices.gpus import CardWatch
from .gate.time_slicer import Timekeeper
from .history.metrics import Metrics
from .history.usage import History
from .jobs.cgroups import JobGroups
from .parking.move_times import MoveTimes
from .settings import Options
from .store.ledger import Ledger
from .store.records import (
    RESTARTS,
    ClaimRecord,
    JobRecord,
    NodeRecord,
    Outsider,
    ProcessRecord,
    Stage,
    Stray,
)
from .system import clock, procfs

if TYPE_CHECKING:
    from .parking.restore_guard import RestoreGuard

PLAN_PATIENCE = 0.5
REQUESTS_A_SECOND = 200  # from one uid that is no admin's, after a burst of ten seconds' worth


class Departed(NamedTuple):
    """A process that has ended on a GPU. Children that it forked may keep its memory."""

    identity: str
    claim: ClaimRecord
    size: int
    at: float
    unseen: bool = False  # it ended while no broker was running, so its size is not known


class Node:
    def __init__(
        self, options: Options, ledger: Ledger, cards: dict[str, CardWatch], log: logging.Logger
    ) -> None:
        self.options, self.ledger, self.cards, self.log = options, ledger, cards, log
        self.claims = {claim.id: claim for claim in ledger.load(ClaimRecord)}
        self.record = next(iter(ledger.load(NodeRecord)), NodeRecord("node"))
        self.bookings = {booking.id: booking for booking in ledger.load(Booking)}
        self.job_groups = JobGroups(options)
        self.jobs = {job.id: job for job in sorted(ledger.load(JobRecord), key=lambda j: int(j.id))}
        self.jobs_of: dict[str, dict[str, JobRecord]] = defaultdict(dict)
        # So that no round looks at every job: the queue, and the rest.
        self.backlog = Backlog()
        self.hold: Hold | None = None
        self.places: Mapping[str, Place] = {}
        self.has_mig = any(watch.instances for watch in cards.values())
        self.explained: dict[str, JobRecord] = {}  # see `reasons`
        self.explained_at = NEVER
        self.watched: dict[str, JobRecord] = {}  # they end when a process does
        for job in self.jobs.values():
            self.file_job(job)
        self._claims_on: dict[str, dict[str, ClaimRecord]] = defaultdict(dict)
        for known in self.claims.values():
            self._file_claim(known)
        self.metrics = Metrics({uuid: watch.card.index for uuid, watch in cards.items()})
        self.history = History(ledger, self.metrics, options.idle_after)
        self.changes: dict[str, asyncio.Event] = defaultdict(asyncio.Event)  # by user
        self.move_times = MoveTimes(ledger, cards)
        self.guards: set[RestoreGuard] = set()  # of the restores in flight
        self.departed: deque[Departed] = deque()
        self.processes: dict[int, ProcessRecord] = {}
        for process in ledger.load(ProcessRecord):
            if procfs.alive(process.id) and process.claim in self.claims:
                self._index(process)
            else:
                ledger.delete(process)
                if claim := self.claims.get(process.claim):
                    self.departed.append(
                        Departed(process.left_by or process.id, claim, 0, NEVER, True)
                    )
        self.timekeepers = {uuid: Timekeeper() for uuid in cards}
        self.strays: dict[tuple[str, int], Stray] = {}
        self.outsiders: dict[tuple[str, int], Outsider] = {}
        self.request_rates: dict[int, Bucket] = defaultdict(
            lambda: Bucket(REQUESTS_A_SECOND, 10 * REQUESTS_A_SECOND)
        )
        self.nvml_rates = self.request_rates.copy()
        self.run_rates = self.request_rates.copy()  # for what `gpufrac run` asks about its own job
        self.host_ram = math.inf
        self.orphans: list[ProcessRecord] = []  # closed gates that the ledger did not have
        self.stopping = False
        self.restores_ahead = False  # although the node is disabled
        self.awaiting_a_plan: list[tuple[str, asyncio.Event]] = []  # each for a GPU
        self.needs_plan = asyncio.Event()
        self.hurried: set[str] = set()  # cards on which a call has begun to wait
        self._changed = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def passive(self) -> bool:
        return self.record.disabled or self.options.observes

    def require_managing(self) -> None:
        if self.passive:
            cause = "only observes" if self.options.observes else "is disabled on"
            raise Unavailable(
                f"gpufrac {cause} this node. Use the GPUs directly, or ask your admin."
            )

    def tell(self, user: str) -> None:
        """Something of theirs may have changed: have their watchers look."""
        if changed := self.changes.pop(user, None):
            changed.set()

    def wake(self, user: str | None = None) -> None:
        if user is not None:
            self.tell(user)
        self.needs_plan.set()
        self._changed.set()

    async def until(self, condition: Callable[[], object], patience: float) -> bool:
        await until(condition, self._changed, patience)
        return bool(condition())

    async def replanned(self, gpu: str) -> None:
        """Wait until a plan has been made from how things stand now, and has been acted on."""
        if not self.stopping:
            self.awaiting_a_plan.append((gpu, planned := asyncio.Event()))
            self.wake()
            with suppress(asyncio.TimeoutError):
                await wait_for(planned.wait(), PLAN_PATIENCE)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        def ended(task: "asyncio.Task[None]") -> None:
            self._tasks.discard(task)
            if not task.cancelled() and task.exception():
                self.log.error("A background task failed", exc_info=task.exception())

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(ended)

    async def finish_tasks(self, patience: float) -> None:
        deadline = time.monotonic() + patience
        while self._tasks and (left := deadline - time.monotonic()) > 0:
            await asyncio.wait(self._tasks, timeout=left)

    def file_job(self, job: JobRecord) -> bool:
        """For a new job, and after each change of stage. False if that can change no plan."""
        self.jobs[job.id] = self.jobs_of[job.user][job.id] = job
        job.view, job.reason, self.explained_at = None, "", NEVER
        queued, now = job.stage is Stage.QUEUED, time.monotonic()
        self.backlog.remove(job.id, now)
        self.watched.pop(job.id, None)
        if job.stage is Stage.RUNNING or (queued and job.foreground):
            self.watched[job.id] = job
        return not queued or self.backlog.add(self._queued(job), now)

    def _queued(self, job: JobRecord) -> QueuedJob:
        gated, several = self.options.use_gate, job.share.size.count > 1
        queued = QueuedJob(
            id=job.id,
            share=job.share,
            # A job that could never be paused may only run where its room can be promised.
            guaranteed=job.guaranteed or not (gated or self.options.park_ungated),
            reserves=several or not (job.guaranteed and gated),
            since=job.since,
            restartable=job.restartable,
            user=job.user,
            time_limit=job.time_limit or math.inf,
            host_ram=job.host_ram,
        )
        gpus = [watch.gpu for watch in self.cards.values()] if self.has_mig else []
        if not needs_instance(gpus, job.share):
            return queued
        with suppress(GPUFracError):  # the cards have changed since it was submitted
            job.granted = as_granted(gpus, job.share)
        return replace(
            queued,
            share=replace(job.share, isolated=True),
            guaranteed=job.guaranteed,
            restartable=job.restartable and job.restarts < RESTARTS,
        )

    # Claims

    def _file_claim(self, claim: ClaimRecord) -> None:
        for uuid in claim.gpus:
            self._claims_on[uuid][claim.id] = claim

    def cards_of(self, claim: ClaimRecord) -> list[CardWatch]:
        return [self.cards[uuid] for uuid in claim.gpus if uuid in self.cards]

    def claims_on(self, uuid: str) -> list[ClaimRecord]:
        return list(self._claims_on[uuid].values())

    def new_claim(self, **fields: Any) -> ClaimRecord:
        claim = ClaimRecord(secret=secrets.token_hex(16), gated=self.options.use_gate, **fields)
        self.claims[claim.id] = claim
        self._file_claim(claim)
        self.wake()
        return claim

    def claim_by_secret(self, secret: str, uid: int) -> ClaimRecord | None:
        if secret == environment.LOGIN:
            logins = (claim for claim in self.claims.values() if claim.login and not claim.ended)
            return next((claim for claim in logins if claim.uid == uid), None)
        for claim in self.claims.values() if secret.isascii() and secret else ():
            if secrets.compare_digest(claim.secret, secret) and claim.uid in (None, uid):
                if claim.uid is None:
                    claim.uid = uid
                    self.ledger.save(claim)
                return claim
        return None

    def claim_by_key(self, key: str) -> ClaimRecord | None:
        return next((c for c in self.claims.values() if key and c.key == key and not c.ended), None)

    def environment_of(self, claim: ClaimRecord | None) -> dict[str, str]:
        secret, gpu = (claim.secret, claim.visible) if claim else (environment.NO_GPU, "")
        gate = self.options.gate if (claim.gated if claim else self.options.use_gate) else None
        return environment.for_claim(os.environ, self.options.socket, secret, gpu, gate)

    def end_claim(self, claim: ClaimRecord) -> None:
        """Its guarantee is free at once. Processes that outlive it go on as borrowers."""
        if not claim.ended:
            self.log.info("Claim %s of %r ended", claim.id, claim.user)
        claim.ended, claim.guarantee = True, 0
        claim.reservation *= bool(claim.gang)  # what is left of it still moves as one
        claim.compute = Compute(limit=claim.compute.limit, priority=min(0, claim.compute.priority))
        if claim.processes:
            self.ledger.save(claim)
        elif self.claims.get(claim.id) is claim:
            del self.claims[claim.id]
            for uuid in claim.gpus:
                del self._claims_on[uuid][claim.id]
            self.ledger.delete(claim)
        self.wake(claim.user)

    # Processes

    def _index(self, process: ProcessRecord) -> None:
        self.processes[process.pid], process.handle = process, procfs.Handle(process.id)
        self.claims[process.claim].processes.append(process)

    def add_process(
        self, identity: str, claim: ClaimRecord, escaped: bool = False
    ) -> ProcessRecord:
        process = ProcessRecord(identity, claim.id, escaped=escaped)
        self._index(process)
        self.ledger.save(process)
        self.tell(claim.user)
        return process

    def tracks(self, process: ProcessRecord) -> bool:
        return self.processes.get(process.pid) is process

    def drop_process(self, process: ProcessRecord) -> None:
        if not self.tracks(process):
            return
        claim = self.claims[process.claim]
        del self.processes[process.pid]
        claim.processes.remove(process)
        self.ledger.delete(process)
        if process.handle:
            process.handle.close()
        if process.link:
            process.link.close()
        if process.phase is not Phase.PARKED and process.used:
            for watch in self.cards_of(claim):
                watch.expect_back(process.used // len(claim.gpus))
            identity = process.left_by or process.id
            self.departed.append(Departed(identity, claim, process.used, time.monotonic()))
        if claim.ended or (claim.login and not claim.processes):
            self.end_claim(claim)
        self.wake(claim.user)

    def set_phase(self, process: ProcessRecord, phase: Phase) -> None:
        assert phase in NEXT_PHASES[process.phase], (process.phase, phase)
        process.phase = phase
        if phase in (Phase.PARKING, Phase.RESUMING):
            process.moving_since = time.monotonic()
        claim = self.claims.get(process.claim)
        for watch in self.cards_of(claim) if claim else ():
            watch.epoch += 1
        self.wake(claim.user if claim else None)

    def reap(self) -> None:
        """Forget dead processes, and end the claims of servers that died or never came up."""
        for process in [p for p in self.processes.values() if not p.link]:
            if not process.alive:
                self.drop_process(process)
        alive = cache(procfs.alive)
        for claim in [
            claim for claim in self.claims.values() if claim.ended and not claim.processes
        ]:
            self.end_claim(claim)  # they ended while no broker was there
        for claim in [c for c in self.claims.values() if c.kind == "notebook" and not c.ended]:
            for server in [s for s in claim.kernels if s != claim.owner and not alive(s)]:
                del claim.kernels[server]
            expired = claim.expires is not None and claim.expires < clock.now()
            expired |= claim.login and not claim.processes
            if expired or (claim.owner and not alive(claim.owner)):
                claim.kernels.clear()
                self.end_claim(claim)
