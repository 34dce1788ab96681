"""Submitted jobs, most of them careless: on part of a GPU, on two, on MIG, or short of RAM."""

import random
import signal
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import psutil

from jupyter_gpufrac.clients.http import Client
from jupyter_gpufrac.clients.states import ENDED
from jupyter_gpufrac.clients.wire import Job, Status

from .cgroups import Cgroup, Cgroups
from .checked import HABITS, NOT_REFUSED, REFUSED
from .owners import BOUND, Broken, Outages
from .programs import (
    KILLED,
    MAY_BE_REFUSED,
    MIG_SIZES,
    MUST_BE_REFUSED,
    PYTORCH,
    MiB,
    command_for,
    in_words,
)

PART, TWO_GPUS, GUARANTEED, MIG = "on part of a GPU", "on two GPUs", "with a guarantee", "on MIG"
CRAMPED, SQUEEZED = "in a cgroup too small to park them", "whose RAM ran short"
# A job that is stopped may take longer to go than a cell may wait, so these go when they are told.
OBEDIENT = ["", "never_synchronises", "never_ends_a_capture", "fills_its_stderr", "floods_its_log"]
SHORT_LIMIT, LONG_LIMIT = 2, 3000  # only a step of the clock could take a job past the long one


@dataclass
class _Submitted:
    kind: str
    habit: str
    endless: bool
    restartable: bool
    doomed: bool = False
    cgroup: Cgroup | None = None  # until its RAM has run short


def began_with_a_loan(client: Client, job: Job) -> bool:
    """A job may also start in a booking, or in room that is promised to nobody."""
    events = client.events(since=job["started"], limit=10_000)
    starts = (e for e in events if (e["claim"], e["kind"]) == (job["id"], "started"))
    return not any("guaranteed" in start["why"] for start in starts)


class Jobs:
    def __init__(
        self,
        client: Client,
        variables: dict[str, str],
        rng: random.Random,
        tally: Counter[str],
        outages: Outages,
        cgroups: Cgroups | None,
        gpus: int,
        with_pytorch: bool,
    ) -> None:
        self._client, self._variables, self._rng, self._tally = client, variables, rng, tally
        self._wanted = Counter({PART: 2 * gpus, TWO_GPUS: 1, GUARANTEED: 1, MIG: 3})
        self._outages, self._cgroups = outages, cgroups
        if cgroups:
            self._wanted.update({CRAMPED: 1, SQUEEZED: 2})
        self._habits = ["", "", *HABITS, *[PYTORCH] * with_pytorch]
        self._jobs: dict[str, _Submitted] = {}
        self._suspended: dict[psutil.Process, float] = {}  # with when to continue each
        self.guaranteed: set[str] = set()

    @property
    def any_left(self) -> bool:
        return bool(self._jobs or self._suspended)

    def _share_for(self, kind: str, habit: str) -> tuple[dict[str, object], int]:
        """Return what the job asks for, and the bytes that its program takes on each GPU."""
        if kind == MIG:
            profile = self._rng.choice(sorted(MIG_SIZES))
            return {"mig": profile}, MIG_SIZES[profile]
        if kind == TWO_GPUS:
            return {"size": "2"}, 160 * MiB
        tenths = 6 if habit == PYTORCH else self._rng.randrange(3, 7)
        if kind == GUARANTEED:
            return {"size": f"0.{tenths}", "guaranteed": True}, tenths * 20 * MiB
        idle_after = 0.05 if self._rng.random() < 0.2 else None
        return {"size": f"0.{tenths}", "idle_after": idle_after}, tenths * 20 * MiB

    def _submit(self, kind: str) -> None:
        habit = self._rng.choice(self._habits)
        endless = habit != PYTORCH and self._rng.random() < 0.1
        restartable = habit == "uses_managed_memory" or (kind == MIG and self._rng.random() < 0.7)
        share, size = self._share_for(kind, habit)
        job = self._client.submit(
            **share,
            command=command_for(self._rng, size, habit, endless),
            restartable=restartable,
            time_limit=SHORT_LIMIT if endless else LONG_LIMIT,
            setting={"cwd": "/", "environment": self._variables, "umask": 0o022},
        )
        self._jobs[job["id"]] = _Submitted(kind, habit, endless, restartable)
        if kind == GUARANTEED:
            self.guaranteed.add(job["id"])

    def _submit_in_a_cgroup(self, kind: str, cgroups: Cgroups) -> None:
        """A job that can be neither parked nor stopped is refused memory from then on."""
        habit, restartable = self._rng.choice(OBEDIENT), self._rng.random() < 0.6
        share, size = self._share_for(kind, habit)
        cgroup = cgroups.too_small(size) if kind == CRAMPED else cgroups.ample(size)
        refusal = {} if restartable else MUST_BE_REFUSED if kind == CRAMPED else MAY_BE_REFUSED
        job = self._client.submit(
            **share,
            command=cgroup.around(command_for(self._rng, size, habit)),
            restartable=restartable,
            setting={"cwd": "/", "environment": self._variables | refusal, "umask": 0o022},
        )
        self._jobs[job["id"]] = submitted = _Submitted(kind, habit, False, restartable)
        submitted.cgroup = cgroup if kind == SQUEEZED else None

    def top_up(self) -> None:
        for kind in (self._wanted - Counter(job.kind for job in self._jobs.values())).elements():
            if self._cgroups and kind in (CRAMPED, SQUEEZED):
                self._submit_in_a_cgroup(kind, self._cgroups)
            else:
                self._submit(kind)

    def _take_ram_away(self, status: Status) -> None:
        """Do so once the loan has begun. No promise holds for a job that cannot be stopped."""
        for claim in status["claims"]:
            job = self._jobs.get(claim["id"])
            if not (job and job.cgroup and claim["used"] > claim["limit"] // 2):
                continue
            cgroup, job.cgroup = job.cgroup, None
            cgroup.narrow()
            if not job.restartable:
                with self._outages.during():
                    time.sleep(self._rng.uniform(0.2, 2))
                    cgroup.widen()

    def _pick_a_process(self, status: Status) -> tuple[str, psutil.Process]:
        running = [c for c in status["claims"] if c["id"] in self._jobs and c["processes"]]
        claim = self._rng.choice(running)
        return claim["id"], psutil.Process(self._rng.choice(claim["processes"])["pid"])

    def kill_one(self, status: Status) -> None:
        with suppress(psutil.NoSuchProcess, IndexError):
            job, process = self._pick_a_process(status)
            self._jobs[job].doomed = True
            process.kill()

    def kill_a_runner(self, status: Status) -> None:
        """Its job fails, and the job's program goes on as a borrower."""
        with suppress(psutil.NoSuchProcess, IndexError):
            job, process = self._pick_a_process(status)
            runners = [p for p in process.parents() if "jobs.runner" in " ".join(p.cmdline())]
            if not self._jobs[job].endless:
                self._jobs[job].doomed = True
                self.guaranteed.discard(job)
                runners[0].kill()

    def cancel_one(self) -> None:
        job = self._rng.choice(sorted(self._jobs))
        self._jobs[job].doomed = True
        self._client.cancel(job)

    def suspend_one(self, status: Status) -> None:
        """Press Ctrl-Z, in effect. This is no excuse for making an owner wait."""
        with suppress(psutil.NoSuchProcess, IndexError):
            job, process = self._pick_a_process(status)
            submitted = self._jobs[job]
            # A job that is told to stop is continued, so that it can.
            may_be_stopped = submitted.endless or submitted.restartable or submitted.doomed
            if not (may_be_stopped or submitted.kind == CRAMPED):
                process.send_signal(signal.SIGSTOP)
                self._suspended[process] = time.monotonic() + self._rng.uniform(0.2, 5)

    def _continue_those_due(self) -> None:
        """A process runs while it is being moved, but must be suspended again after that."""
        now = time.monotonic()
        for process, due in list(self._suspended.items()):
            with suppress(psutil.NoSuchProcess):
                if now < due:
                    continue
                if process.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE):
                    if now > due + BOUND:
                        raise Broken(f"process {process.pid} was suspended, and now runs")
                    continue
                process.send_signal(signal.SIGCONT)
                self._tally["suspended jobs that were continued"] += 1
            del self._suspended[process]

    def _check_end(self, job: Job) -> None:
        submitted, output = self._jobs.pop(job["id"]), self._whole_log(job["id"])
        excused = submitted.doomed or job["restarts"] == 3
        excused |= submitted.endless and job["timed_out"]
        excused |= submitted.habit == "forks_and_is_killed" and job["exit_code"] in KILLED
        if submitted.habit == PYTORCH and job["exit_code"] == REFUSED:
            excused = True
            self._tally["PyTorch jobs that ran out of memory on a disabled node"] += 1
        if submitted.kind in (CRAMPED, SQUEEZED):
            was_refused = job["exit_code"] == REFUSED
            excused |= was_refused
            excused |= job["exit_code"] == NOT_REFUSED and not began_with_a_loan(self._client, job)
            self._tally[f"jobs {submitted.kind}: refused"] += was_refused
            self._tally[f"jobs {submitted.kind}: stopped"] += job["restarts"] > 0
        wrongly_stopped = job["timed_out"] > submitted.endless or (
            job["restarts"] and not submitted.restartable
        )
        ran_twice = output.splitlines().count("began") > 1 + job["restarts"]
        failed = job["exit_code"] != 0 and not excused
        if failed or wrongly_stopped or ran_twice or "BROKEN" in output:
            raise Broken(f"{submitted}: {job}\n{output[-3000:]}")
        self._tally[f"jobs {submitted.kind}"] += 1
        self._tally[f"job: {in_words(submitted.habit)}"] += 1
        self._tally["jobs that reached their time limit"] += job["timed_out"]
        self._tally["restarts of jobs"] += job["restarts"]

    def _whole_log(self, job: str) -> str:
        log = b""
        while piece := self._client.logs(job, len(log)):
            log += piece
        return log.decode()

    def check(self, status: Status) -> None:
        listed = {job["id"]: job for job in status["jobs"]}
        for name in list(self._jobs):
            job = listed.get(name) or self._client.job(name)  # this fails if it has vanished
            if job["state"] in ENDED:
                self._check_end(job)
        self._continue_those_due()
        self._take_ram_away(status)
