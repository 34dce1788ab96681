"""Starts, stops and collects jobs. The policy says when and where each one starts."""

import asyncio
import json
import signal
import subprocess
import time
from collections.abc import Sequence
from typing import Any

from ...common import environment
from ...common.children import GRACE, RESTART_GRACE
from ...common.units import format_duration, format_size
from ...errors import GPUFracError, Unavailable
from ...policy.jobs.life_cycle import RESTARTS, Stage, last_stage, may_restart
from ...policy.model.state import Claim
from ..devices.gpus import Gpus
from ..gate.files import environment_of
from ..history.usage import History
from ..settings import Options
from ..store.ledger import UNWRITABLE
from ..store.records import ClaimRecord, ClaimState, JobRecord, Reason
from ..store.store import Store
from ..system import clock, procfs
from ..system.log import log
from ..system.tasks import spawn
from . import meter
from .cgroups import JobGroups
from .ended import EndedJobs
from .files import NO_SPACE, JobFiles
from .queue import JobQueue
from .runner import NOT_BEGUN, STOPPED

INTERRUPTED = "interrupted by a shutdown"
TERMINATED = 128 + signal.SIGTERM
LOOK_AT_DISK_EVERY = 0.5


def _grace(job: JobRecord) -> float:
    return RESTART_GRACE if job.restartable else GRACE


def _tell_to_stop(job: JobRecord) -> None:
    procfs.send(job.runner, signal.SIGTERM)
    if job.foreground:  # it may have been suspended with Ctrl-Z
        procfs.send(job.runner, signal.SIGCONT)


def _because_of(failure: JobRecord) -> str:
    name = f"{failure.array}_{failure.index}" if failure.array else failure.id
    how = "was cancelled" if failure.stage is Stage.CANCELLED else "failed"
    return f"It was never started, because job {name} {how}."


def _why_it_ended(job: JobRecord) -> str:
    if job.never_started:
        return job.never_started
    if job.cancelling:
        return "Its owner or an administrator cancelled it."
    if job.timed_out:
        return f"It reached its time limit of {format_duration(job.time_limit or 0)}."
    if job.stop_reason.why:
        return f"{job.stop_reason.why} It had no restarts left."
    if job.interrupted or job.exit_code is None:
        return "It was interrupted."
    return f"Its command exited with code {job.exit_code}."


def variables_of(job: JobRecord) -> dict[str, str]:
    """Return the variables that tell a job which one it is."""
    variables = {environment.JOB_ID: job.id}
    if job.array:
        variables |= {environment.ARRAY_ID: job.array, environment.ARRAY_INDEX: str(job.index)}
    if job.rerun_of:
        variables[environment.RERUN_OF] = job.rerun_of
    return variables


def _send(runner: "subprocess.Popen[bytes]", text: str) -> None:
    assert runner.stdin
    with runner.stdin:
        runner.stdin.write(text.encode())


class Jobs:
    """Takes each job through its life cycle, which `policy/jobs/life_cycle.py` describes."""

    def __init__(self, options: Options, store: Store, gpus: Gpus, history: History) -> None:
        self._options = options
        self._store = store
        self._gpus = gpus
        self._history = history
        self.cgroups = JobGroups(options)
        self.queue = JobQueue(options, store, gpus)
        self._files = JobFiles(options, store.jobs.values())
        self._runners: dict[str, subprocess.Popen[bytes]] = {}
        self.ended = EndedJobs(store, self._files)
        self._inherited = {job.id for job in self.queue.watched.values() if not job.foreground}
        self._in_hand: set[str] = set()  # being started or ended
        self._met_a_full_disk: set[str] = set()  # these never ran, and go back to the queue
        self.is_disk_full = False  # if so, no job starts
        for claim in list(store.claims.values()):
            if claim.kind == "job" and not (claim.ended or claim.external):
                self._take_over(claim)
        for job in [job for job in store.jobs.values() if job.after]:
            self._fail_if_hopeless(job)  # the last broker may have died before it could
        store.on_move.append(lambda claim: meter.measure(store, claim))

    def _fail_if_hopeless(self, job: JobRecord) -> None:
        if job.ended or job.started:
            return
        earlier = (each for name in job.after for each in self._store.members(name))
        failure = next((e for e in earlier if e.ended and e.stage is not Stage.DONE), None)
        if failure:
            self._store.update(job, never_started=_because_of(failure), save=False)
            self.finish(job, None)

    def _take_over(self, claim: ClaimRecord) -> None:
        job = self._store.jobs.get(claim.id)
        if job is None or job.stage is not Stage.RUNNING:
            self._store.end_claim(claim)  # the last broker died between two writes
        elif claim.state is ClaimState.STOPPING:
            _tell_to_stop(job)

    async def submit(self, each: Sequence[dict[str, Any]], new_array: bool) -> list[JobRecord]:
        """Queue jobs that have been admitted. They are in the ledger by the time this returns."""
        jobs = self._store.add_jobs(each, new_array)
        first = jobs[0]
        may_change_the_plan = self.queue.take_in(jobs)
        if first.setting and not first.once:
            self._store.keep_for_reruns(first, first.setting)
        if not await self._store.ledger.save(*jobs):
            for job in (job for job in jobs if not job.ended):
                self.cancel(job)
            raise GPUFracError(UNWRITABLE)
        if may_change_the_plan:  # a sweep of thousands must not cause a round of planning each
            self._store.signals.wake()
        return jobs

    def _enter(self, job: JobRecord, stage: Stage, **changes: Any) -> None:
        self._store.update(job, stage=stage, **changes)
        self.queue.file(job)
        log.info("Job %s of %r is %s", job.id, job.user, stage.value)

    def _note(self, kind: str, job: JobRecord, reason: Reason, seconds: float = 0) -> None:
        claim = self._store.claims.get(job.id)
        gpu, size = (claim.gpu, claim.guarantee or claim.reservation) if claim else (None, 0)
        self._history.events.note(kind, gpu, job.user, job.id, reason, size, seconds)

    def _note_in_log(self, job: JobRecord, line: str) -> None:
        spawn(asyncio.to_thread(self._files.append, job, line))

    def start(self, planned: Claim) -> None:
        """Make the claim that a plan has chosen for a job, and run the job under it."""
        job, instances = self._store.jobs[planned.id], self._gpus[planned.gpu].instances
        instance = instances.at(planned.slot) if instances and planned.slot else None
        # The ledger must not say that a job runs before it can say which process runs it.
        claim = self._store.add_claim(
            save=job.foreground,
            id=job.id,
            kind="job",
            user=job.user,
            uid=job.uid,
            gated=self._options.use_gate,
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
            movable=planned.movable,
            time_limit=job.time_limit,
            running_since=clock.now(),
            in_line_since=clock.from_monotonic(planned.in_line_since),
            slot=planned.slot,
            idle_after=job.idle_after,
            groups=list(job.groups),
            needs_booking=planned.needs_booking,
            instance_uuid=instance.uuid if instance else "",
        )
        indices = [watch.device.index for watch in self._gpus.of(claim)]
        started = job.started or time.time()
        self._enter(job, Stage.RUNNING, save=job.foreground, started=started, gpu_indices=indices)
        why = "Its memory was guaranteed." if claim.guarantee else "There was memory to borrow."
        self._note("started", job, Reason(why), time.monotonic() - job.since)
        if not job.foreground:
            self._in_hand.add(job.id)
            spawn(self._launch(job, claim))

    async def _launch(self, job: JobRecord, claim: ClaimRecord) -> None:
        store, setting = self._store, job.setting or {}
        self._inherited.discard(job.id)
        try:
            if await asyncio.to_thread(self._files.is_disk_full):
                self._hold_for_disk_space(job)
                return
            cgroups = await asyncio.to_thread(self.cgroups.create, job.id)
            max_log = await asyncio.to_thread(self._files.make_room_for_log, job)
            runner = await asyncio.to_thread(self._files.start_runner, job)
            self._runners[job.id] = runner
            identity = procfs.identity(runner.pid)
            saves = store.update(claim, owner=identity), store.update(job, runner=identity)
            stored = all(await asyncio.gather(*saves))
            added = environment_of(claim, self._options) | variables_of(job)
            order = {
                **setting,
                "environment": environment.extend(setting["environment"], added),
                "command": job.command,
                "uid": job.uid,
                "gid": job.gid,
                "grace": _grace(job),
                "max_log": max_log,
                "cgroups": cgroups,
            }
            is_wanted = stored and not (job.cancelling or claim.stop_by)
            text = json.dumps(order) if is_wanted else ""
            await asyncio.to_thread(_send, runner, text)
            if not stored:
                self._hold_for_disk_space(job)
        except OSError as error:
            if error.errno in NO_SPACE:
                self._hold_for_disk_space(job)
            else:
                log.error("Job %s could not be started: %s", job.id, error)
        finally:
            # The setting is kept until now, in case we die and the job has to start again.
            if not (job.restartable or job.id in self._met_a_full_disk):
                store.update(job, setting=None)
            self._in_hand.discard(job.id)
            store.signals.wake()
        if job.cancelling:
            self.cancel(job)
        elif claim.stop_by:
            await self._stop_to_make_way(job, claim)

    def _hold_for_disk_space(self, job: JobRecord) -> None:
        """Stop starting jobs, or each one in the queue would fail in its turn."""
        self._met_a_full_disk.add(job.id)
        if not self.is_disk_full:
            log.error("No job starts until there is free space in %s", self._options.state_dir)
            self.is_disk_full = True
            spawn(self._wait_for_disk_space())

    async def _wait_for_disk_space(self) -> None:
        while self.is_disk_full and not self._store.signals.stopping:
            await asyncio.sleep(LOOK_AT_DISK_EVERY)
            self.is_disk_full = await asyncio.to_thread(self._files.is_disk_full)
        self._store.signals.wake()

    def cancel(self, job: JobRecord) -> None:
        """Take a job off the queue, or tell it to end."""
        if job.ended:
            raise Unavailable(f"Job {job.id} has already ended: it is {job.stage.value}.")
        self._store.update(job, cancelling=True)
        if job.stage is Stage.QUEUED:
            self.finish(job, None)
            return
        claim = self._store.claims.get(job.id)
        if job.foreground and claim and claim.state is ClaimState.ACTIVE:
            self._store.update(claim, stop_by=clock.now() + _grace(job))
        if job.id not in self._in_hand:
            _tell_to_stop(job)

    def make_way(self, job: JobRecord, reason: Reason) -> None:
        """Stop a restartable job. It is queued again once it has ended."""
        log.info("Job %s is told to stop. %s", job.id, reason.why)
        self._store.update(job, stop_reason=reason)
        claim = self._store.claims[job.id]
        self._store.update(claim, stop_by=clock.now() + RESTART_GRACE)
        if job.id not in self._in_hand:  # one that is being started is told once that is over
            spawn(self._stop_to_make_way(job, claim))

    async def _stop_to_make_way(self, job: JobRecord, claim: ClaimRecord) -> None:
        await self._store.save(claim)  # or the next broker would take the job's end for a failure
        if self._store.tracks(claim):
            _tell_to_stop(job)

    def _requeue(self, job: JobRecord, why: str) -> None:
        meter.end_pause(self._store, job, time.time())
        self._enter(job, Stage.QUEUED, restarts=job.restarts + 1)
        self._note_in_log(job, f"{why}; restart {job.restarts} of {RESTARTS} follows")
        made_way = job.stop_reason if job.stop_reason.why else Reason(f"It was {why}.")
        self._note("requeued", job, made_way)
        self._store.update(job, stop_reason=Reason())
        self._end_claim_of(job)

    def _end_claim_of(self, job: JobRecord) -> None:
        if job.id in self._store.claims:
            self._store.end_claim(self._store.claims[job.id])

    def _has_made_way(self, job: JobRecord) -> bool:
        claim = self._store.claims.get(job.id)
        was_told_to = bool(claim and claim.stop_by) and job.stage is Stage.RUNNING
        return was_told_to and not (job.cancelling or job.timed_out)

    def finish(self, job: JobRecord, exit_code: int | None, at: float | None = None) -> None:
        """Record that a job's command has ended. A job that made way is queued again."""
        if job.ended:
            return
        made_way = self._has_made_way(job)
        if made_way and may_restart(job.restartable, job.restarts):
            self._requeue(job, "stopped to make room")
            return
        if made_way:
            line = f"stopped to make room after {RESTARTS} restarts, so it has failed"
            self._note_in_log(job, line)
        if made_way or job.timed_out:  # it may have left in good order, but it is not done
            exit_code = exit_code or TERMINATED
        self._end(job, exit_code, at or time.time())
        self._pass_on_the_end_of(job)

    def _end(self, job: JobRecord, exit_code: int | None, at: float) -> None:
        stage = last_stage(job.stage, exit_code, job.cancelling)
        meter.end_pause(self._store, job, at)
        unannounced = bool(self._options.job_end_command)
        self._enter(
            job, stage, exit_code=exit_code, setting=None, ended_at=at, unannounced=unannounced
        )
        self._note(stage.value, job, Reason(_why_it_ended(job)))
        self._end_claim_of(job)

    def _pass_on_the_end_of(self, first: JobRecord) -> None:
        """Let go the jobs that waited for this one, or fail them and all that come after them."""
        ended = [first]
        for job in ended:  # the list grows, since a chain may be too long for recursion
            for group in self.queue.holds.end(job.id, job.group):
                if job.stage is Stage.DONE:
                    self.queue.release(group)
                    continue
                held = (self._store.jobs[each] for each in self.queue.holds.held_in(group))
                for follower in [each for each in held if not each.ended]:
                    self._store.update(follower, never_started=_because_of(job), save=False)
                    self._end(follower, None, time.time())
                    ended.append(follower)
        self.queue.release(first.group)
        for job in ended:
            self.ended.add(job)

    def reap(self) -> None:
        """Collect the jobs whose runners have ended, and enforce deadlines."""
        for job_id, runner in list(self._runners.items()):
            if runner.poll() is not None:
                del self._runners[job_id]
        for claim in self._store.claims.values():
            meter.measure(self._store, claim)
            if claim.stop_by and claim.stop_by < clock.now():  # its runner may have been killed
                for process in claim.processes:
                    procfs.send(process.id, signal.SIGKILL)
        for job in self.queue.watched.values():
            self._keep_time_limit(job)
            if job.id not in self._in_hand and not procfs.alive(job.runner):
                self._in_hand.add(job.id)
                spawn(self._collect(job))

    def _keep_time_limit(self, job: JobRecord) -> None:
        claim = self._store.claims.get(job.id)
        if not (claim and job.time_limit and job.stage is Stage.RUNNING) or job.id in self._in_hand:
            return
        if claim.ran_for > job.time_limit and not job.timed_out and procfs.alive(job.runner):
            self._store.update(job, timed_out=True)
            self._store.update(claim, stop_by=clock.now() + _grace(job))
            limit = format_duration(job.time_limit)
            self._note_in_log(job, f"stopped at its time limit of {limit}")
            _tell_to_stop(job)

    async def _clean_up_after(self, job: JobRecord) -> bytes:
        """Return what the job's runner has written to its exit file."""
        said = b"" if job.foreground else await asyncio.to_thread(self._files.read, job, "exit")
        await asyncio.to_thread(self._files.close_log, job)
        if not job.foreground and await asyncio.to_thread(self.cgroups.remove, job.id):
            line = (
                "the job ran out of host RAM. A job may use "
                f"{format_size(self._options.job_mem_limit)} of it"
            )
            await asyncio.to_thread(self._files.append, job, line)
        return said

    async def _collect(self, job: JobRecord) -> None:
        said = await self._clean_up_after(job)
        exit_time = await asyncio.to_thread(self._files.exit_time, job)
        claim, code = self._store.claims.get(job.id), said.removesuffix(STOPPED).strip()
        exit_code = int(code) if code.isdigit() else None
        we_stopped_it = job.cancelling or (claim and claim.stop_by)
        # Only then is it certain that nothing of it still runs.
        went_down = said.endswith(STOPPED) or procfs.from_an_earlier_boot(job.runner)
        ended_by_itself = exit_code is not None and not said.endswith(STOPPED)
        # While it was being started, the last broker died or its place was needed.
        was_cut_short = job.id in self._inherited or self._has_made_way(job)
        never_ran = (said == NOT_BEGUN and was_cut_short) or job.id in self._met_a_full_disk
        self._met_a_full_disk.discard(job.id)
        if never_ran and job.setting and not job.cancelling:
            started = job.started if job.restarts else None
            self._enter(job, Stage.QUEUED, stop_reason=Reason(), started=started)
            self._end_claim_of(job)
        elif we_stopped_it or not went_down or ended_by_itself:
            self.finish(job, exit_code, None if exit_code is None else exit_time)
        elif job.setting and may_restart(job.restartable, job.restarts):
            self._requeue(job, INTERRUPTED)
        else:
            await asyncio.to_thread(self._files.append, job, INTERRUPTED)
            self._store.update(job, interrupted=True)
            self.finish(job, exit_code or None)  # it may have left in good order, but is not done
        self._in_hand.discard(job.id)

    async def read_log(self, job: JobRecord, offset: int) -> bytes:
        if job.runner is None or job.foreground:
            return b""
        return await asyncio.to_thread(self._files.read, job, "log", offset)
