"""The job queue's life cycle. The policy says when and where a job starts."""

import asyncio
import json
import signal
import subprocess
import time
from collections import deque
from typing import Any

from ...common import environment
from ...common.children import GRACE, RESTART_GRACE
from ...common.units import format_duration, format_size
from ...errors import GPUFracError, Unavailable
from ...policy.model.state import Claim
from ..node import Node
from ..store.ledger import UNWRITABLE
from ..store.records import NEXT_STAGES, RESTARTS, ClaimRecord, JobRecord, Stage
from ..system import clock, procfs
from .files import JobFiles
from .runner import NOT_BEGUN, STOPPED

HISTORY = 1000  # ended jobs that are kept, with their logs
INTERRUPTED = "interrupted by a shutdown"


def _grace(job: JobRecord) -> float:
    return RESTART_GRACE if job.restartable else GRACE


def _tell_to_stop(job: JobRecord) -> None:
    procfs.send(job.runner, signal.SIGTERM)
    if job.foreground:  # it may have been suspended with Ctrl-Z
        procfs.send(job.runner, signal.SIGCONT)


class Jobs:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._files = JobFiles(node.options, node.jobs.values())
        self._shepherds: dict[str, subprocess.Popen[bytes]] = {}
        self._ended = deque(job for job in node.jobs.values() if job.ended)
        self._inherited = {job.id for job in node.watched.values() if not job.foreground}
        self._in_hand: set[str] = set()  # being started or ended
        for claim in [
            c for c in node.claims.values() if c.kind == "job" and not (c.ended or c.placed)
        ]:
            if claim.id not in node.jobs or node.jobs[claim.id].stage is not Stage.RUNNING:
                node.end_claim(claim)  # the last broker died between two writes
            elif claim.stop_by:
                _tell_to_stop(node.jobs[claim.id])

    async def submit(self, host_ram: float, **fields: Any) -> JobRecord:
        node = self._node
        number = int(next(reversed(node.jobs), 0)) + 1
        job = JobRecord(id=str(number), created=time.time(), **fields)
        job.host_ram = host_ram
        counts = node.file_job(job)
        if not await node.ledger.save(job):
            self.cancel(job)
            raise GPUFracError(UNWRITABLE)
        # Further back it changes no plan, and a sweep of thousands must not cause a round each.
        if counts:
            node.wake()
        node.tell(job.user)
        return job

    def _enter(self, job: JobRecord, stage: Stage) -> None:
        assert stage in NEXT_STAGES[job.stage], (job.stage, stage)
        job.stage = stage
        self._node.file_job(job)
        self._node.log.info("Job %s of %r is %s", job.id, job.user, stage.value)
        self._node.wake(job.user)

    def _note(self, kind: str, job: JobRecord, seconds: float = 0) -> None:
        claim = self._node.claims.get(job.id)
        gpu, size = (claim.gpu, claim.guarantee or claim.reservation) if claim else (None, 0)
        self._node.history.note(kind, gpu, job.user, job.id, size, seconds)

    def start(self, planned: Claim) -> None:
        job, instances = self._node.jobs[planned.id], self._node.cards[planned.gpu].instances
        instance = instances.at(planned.slot) if instances and planned.slot else None
        self._enter(job, Stage.RUNNING)
        claim = self._node.new_claim(
            id=job.id,
            kind="job",
            user=job.user,
            uid=job.uid,
            gpu=planned.gpu,
            guarantee=planned.guarantee,
            limit=planned.limit,
            created=job.created,
            reservation=planned.reservation,
            reserved=planned.reserved,
            owner=job.runner if job.foreground else None,
            compute=planned.compute,
            restartable=planned.restartable,
            gang=list(planned.gang),
            model=job.model,
            movable=job.restartable and job.restarts < RESTARTS,
            time_limit=job.time_limit,
            running_since=clock.now(),
            in_line_since=clock.from_monotonic(planned.in_line_since),
            slot=planned.slot,
            device=instance.uuid if instance else "",
        )
        self._note("started", job, time.monotonic() - job.since)
        if job.foreground:
            self._node.ledger.save(claim)
            self._node.ledger.save(job)
        else:
            self._in_hand.add(job.id)
            self._node.spawn(self._launch(job, claim))

    async def _launch(self, job: JobRecord, claim: ClaimRecord) -> None:
        node, setting = self._node, job.setting or {}
        self._inherited.discard(job.id)
        try:
            cgroups = await asyncio.to_thread(node.job_groups.create, job.id)
            max_log = await asyncio.to_thread(self._files.make_room_for_log, job)
            shepherd = await asyncio.to_thread(self._files.start_shepherd, job)
            self._shepherds[job.id] = shepherd
            job.runner = claim.owner = procfs.identity(shepherd.pid)
            stored = all(await asyncio.gather(node.ledger.save(claim), node.ledger.save(job)))
            variables = environment.extend(setting["environment"], node.environment_of(claim))
            order = {**setting, "environment": variables, "command": job.command}
            text = json.dumps(
                {
                    **order,
                    "uid": job.uid,
                    "gid": job.gid,
                    "grace": _grace(job),
                    "max_log": max_log,
                    "cgroups": cgroups,
                }
            )
            await asyncio.to_thread(_send, shepherd, text if stored and not job.cancelling else "")
        except OSError as error:
            node.log.error("Job %s could not be started: %s. Is the disk full?", job.id, error)
        finally:
            if job.setting and not job.restartable:
                job.setting = None  # not before, in case we die and the job has to start again
                node.ledger.save(job)
            self._in_hand.discard(job.id)
            node.wake()
        if job.cancelling:
            self.cancel(job)

    def cancel(self, job: JobRecord) -> None:
        if job.ended:
            raise Unavailable(f"Job {job.id} has already ended: it is {job.stage.value}.")
        job.cancelling = True
        if job.stage is Stage.QUEUED:
            self.finish(job, None)
            return
        self._node.ledger.save(job)
        claim = self._node.claims.get(job.id)
        if job.foreground and claim and not claim.stop_by:
            claim.stop_by = clock.now() + _grace(job)
            self._node.ledger.save(claim)
            self._node.wake(job.user)
        if job.id not in self._in_hand:
            _tell_to_stop(job)

    def make_way(self, job: JobRecord, move: bool) -> None:
        """Stop a restartable job. It is queued again once it has ended."""
        node, claim = self._node, self._node.claims[job.id]
        claim.stop_by = clock.now() + RESTART_GRACE
        why = "to start again elsewhere" if move else "to make room, as it cannot be parked"
        node.log.info("Job %s is stopped %s", job.id, why)
        node.wake(job.user)

        async def stop() -> None:
            await node.ledger.save(claim)  # first, or the next broker would take it for a failure
            _tell_to_stop(job)

        node.spawn(stop())

    def _note_in_log(self, job: JobRecord, line: str) -> None:
        self._node.spawn(asyncio.to_thread(self._files.append, job, line))

    def _requeue(self, job: JobRecord, why: str) -> None:
        job.restarts += 1
        self._note_in_log(job, f"{why}; restart {job.restarts} of {RESTARTS} follows")
        self._enter(job, Stage.QUEUED)
        self._note("requeued", job)
        self._node.ledger.save(job)
        if claim := self._node.claims.get(job.id):
            self._node.end_claim(claim)

    def finish(self, job: JobRecord, exit_code: int | None) -> None:
        if job.ended:
            return
        node, claim = self._node, self._node.claims.get(job.id)
        if (
            claim
            and claim.stop_by
            and job.stage is Stage.RUNNING
            and not (job.cancelling or job.timed_out)
        ):
            if job.restarts < RESTARTS:
                return self._requeue(job, "stopped to make room")
            self._note_in_log(
                job, f"stopped to make room after {RESTARTS} restarts, so it has failed"
            )
            exit_code = exit_code or 128 + signal.SIGTERM  # it may have left in good order
        if job.timed_out:
            exit_code = exit_code or 128 + signal.SIGTERM
        job.exit_code, job.setting = exit_code, None
        outcome = Stage.DONE if exit_code == 0 and job.stage is Stage.RUNNING else Stage.FAILED
        self._enter(job, Stage.CANCELLED if job.cancelling else outcome)
        self._note(job.stage.value, job)
        node.ledger.save(job)
        if claim:
            node.end_claim(claim)
        # The newest is always kept, so no id is ever given twice.
        self._ended.append(job)
        while len(self._ended) > HISTORY:
            old = self._ended.popleft()
            if old.id in node.claims or old.id == next(reversed(node.jobs)):
                self._ended.append(old)
                break
            del node.jobs[old.id], node.jobs_of[old.user][old.id]
            node.ledger.delete(old)
            node.spawn(asyncio.to_thread(self._files.remove, old))

    def reap(self) -> None:
        for job_id in [i for i, child in self._shepherds.items() if child.poll() is not None]:
            del self._shepherds[job_id]
        for claim in self._node.claims.values():
            if claim.stop_by and claim.stop_by < clock.now():  # its runner may have been killed
                for process in claim.processes:
                    procfs.send(process.id, signal.SIGKILL)
        for job in self._node.watched.values():
            self._keep_time_limit(job)
            if job.id not in self._in_hand and not procfs.alive(job.runner):
                self._in_hand.add(job.id)
                self._node.spawn(self._collect(job))

    def _keep_time_limit(self, job: JobRecord) -> None:
        claim = self._node.claims.get(job.id)
        if not (claim and job.time_limit and job.stage is Stage.RUNNING) or job.id in self._in_hand:
            return
        if claim.ran_for > job.time_limit and not job.timed_out and procfs.alive(job.runner):
            job.timed_out, claim.stop_by = True, clock.now() + _grace(job)
            self._node.ledger.save(job), self._node.ledger.save(claim)
            self._note_in_log(
                job, f"stopped at its time limit of {format_duration(job.time_limit)}"
            )
            _tell_to_stop(job)

    async def _collect(self, job: JobRecord) -> None:
        node = self._node
        said = b"" if job.foreground else await asyncio.to_thread(self._files.read, job, "exit")
        await asyncio.to_thread(self._files.close_log, job)
        if not job.foreground and await asyncio.to_thread(node.job_groups.remove, job.id):
            limit = format_size(node.options.job_mem_limit)
            await asyncio.to_thread(
                self._files.append, job, f"it ran out of host RAM; a job has {limit}"
            )
        claim, code = node.claims.get(job.id), said.removesuffix(STOPPED).strip()
        exit_code = int(code) if code.isdigit() else None
        ours = job.cancelling or (claim and claim.stop_by)
        # Only then is it certain that nothing of it still runs.
        went_down = said.endswith(STOPPED) or procfs.from_an_earlier_boot(job.runner)
        if said == NOT_BEGUN and job.id in self._inherited and job.setting and not job.cancelling:
            self._enter(job, Stage.QUEUED)  # the last broker died as it was starting it
            node.ledger.save(job)
            if claim:
                node.end_claim(claim)
        elif ours or not went_down or (exit_code is not None and not said.endswith(STOPPED)):
            self.finish(job, exit_code)
        elif job.restartable and job.setting and job.restarts < RESTARTS:
            self._requeue(job, INTERRUPTED)
        else:
            await asyncio.to_thread(self._files.append, job, INTERRUPTED)
            job.interrupted = True
            self.finish(job, exit_code or None)  # it may have left in good order, but is not done
        self._in_hand.discard(job.id)

    async def read_log(self, job: JobRecord, offset: int) -> bytes:
        if job.runner is None or job.foreground:
            return b""
        return await asyncio.to_thread(self._files.read, job, "log", offset)


def _send(shepherd: "subprocess.Popen[bytes]", text: str) -> None:
    assert shepherd.stdin
    with shepherd.stdin:
        shepherd.stdin.write(text.encode())
