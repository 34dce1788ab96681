"""Jobs under `gpufrac run` that end badly."""

import random
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import psutil

from jupyter_gpufrac.clients.http import Client
from jupyter_gpufrac.clients.wire import Job, Status
from jupyter_gpufrac.common.children import RESTART_GRACE
from jupyter_gpufrac.errors import Unavailable

from .cgroups import Cgroups
from .checked import HABITS
from .jobs import began_with_a_loan
from .owners import Broken, Outages
from .programs import MIG_SIZES, MiB, command_for

AT_ONCE = 3
LONGEST_IN_THE_QUEUE = 20  # after which its user cancels it, and so makes room for another
LONGEST_END = RESTART_GRACE + 10
LOSES_LAUNCHER, CANCELLED, TIMED_OUT = "loses its launcher", "is cancelled", "runs out of time"
KILLED = "is killed"  # only then does its worker live on, so only that worker ever ends by itself
CRAMPED = "has too little RAM to be parked"
GIVEN_UP = "is given up in the queue"
SHARES = [
    *[("--gpu=0.35", 70 * MiB)] * 2,
    ("--gpu=2", 160 * MiB),
    ("--mig=1g.5gb", MIG_SIZES["1g.5gb"]),
]


@dataclass
class _Run:
    fate: str
    name: str
    worker: list[str]
    process: "subprocess.Popen[bytes]"
    queued_until: float
    started: float | None = None
    was_cancelled: bool = False


class ForegroundJobs:
    def __init__(
        self,
        client: Client,
        variables: dict[str, str],
        rng: random.Random,
        tally: Counter[str],
        outages: Outages,
        cgroups: Cgroups | None,
    ) -> None:
        self._client, self._variables, self._rng, self._tally = client, variables, rng, tally
        self._outages, self._cgroups = outages, cgroups
        self._runs: list[_Run] = []

    @property
    def any_left(self) -> bool:
        return bool(self._runs)

    def start_one(self) -> None:
        if len(self._runs) >= AT_ONCE:
            return
        fates = [LOSES_LAUNCHER, KILLED, CANCELLED, TIMED_OUT, *[CRAMPED] * bool(self._cgroups)]
        fate = self._rng.choice(fates)
        name = f"run-{self._rng.getrandbits(32):x}"
        share, size = SHARES[0] if fate == CRAMPED else self._rng.choice(SHARES)
        if fate == LOSES_LAUNCHER:
            habit, script = "uses_managed_memory", '"$@" & sleep 1; kill -9 $$'
            options = [share, "--restartable"]
        elif fate == KILLED:
            habit, script = self._rng.choice(HABITS), 'exec "$@"'
            options = [share, "--restartable"]
        elif fate == CRAMPED:
            habit, script, options = "", 'exec "$@"', [share]
        else:
            habit, script = "ignores_sigterm", 'setsid "$@" & wait'
            options = [share, *["--time=2s"] * (fate == TIMED_OUT)]
        worker = command_for(self._rng, size, habit, endless=fate != KILLED)
        run = [sys.executable, "-m", "jupyter_gpufrac", "run", f"--name={name}", *options, "--"]
        command = [*run, "sh", "-c", script, "sh", *worker]
        if self._cgroups and fate == CRAMPED:
            command = self._cgroups.too_small(size).around(command)
        process = subprocess.Popen(
            command, env=self._variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        self._runs.append(
            _Run(fate, name, worker, process, time.monotonic() + LONGEST_IN_THE_QUEUE)
        )

    def _cancel(self, run: _Run, job: Job) -> None:
        run.was_cancelled = True
        with suppress(Unavailable):  # it has just ended
            self._client.cancel(job["id"])

    def _check_end(self, run: _Run) -> None:
        self._runs.remove(run)
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if run.fate != KILLED and process.cmdline() == run.worker:
                    raise Broken(f"a `gpufrac run` that {run.fate} has left {process} behind")
        self._tally[f"gpufrac run that {run.fate}"] += 1

    def check(self, status: Status) -> None:
        jobs, now = {job["name"]: job for job in status["jobs"]}, time.monotonic()
        for run in list(self._runs):
            job = jobs.get(run.name)
            if run.process.poll() is not None:
                self._check_end(run)
            elif job and job["state"] == "queued" and now > run.queued_until:
                run.fate = CRAMPED if run.fate == CRAMPED else GIVEN_UP
                self._cancel(run, job)
            elif run.fate == CRAMPED and job and job["started"]:
                if began_with_a_loan(self._client, job):
                    raise Broken(f"a `gpufrac run` that {CRAMPED} was given a loan: {job}")
                self._cancel(run, job)
            elif not job or job["state"] != "running":
                run.started = run.started if job and job["stopping"] else None
            elif run.started is None:
                run.started = now
            elif run.fate == CANCELLED and not run.was_cancelled and now > run.started + 1:
                self._cancel(run, job)
            elif run.fate == KILLED and now > run.started + 0.5:
                run.process.kill()
            elif self._outages.without(run.started, now) > LONGEST_END:
                raise Broken(f"a `gpufrac run` that {run.fate} has not ended: {job}")
