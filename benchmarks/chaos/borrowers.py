"""Jobs and bursters, most of them careless."""

import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

from jupyter_gpufrac.clients.http import Client
from jupyter_gpufrac.clients.states import ENDED
from jupyter_gpufrac.clients.wire import Job, NewClaim, Status
from jupyter_gpufrac.common import environment

from .checked import HABITS, REFUSED
from .owners import Broken, MiB

CHECKED = [sys.executable, "-I", "-S", str(Path(__file__).with_name("checked.py"))]
TRAINING = [sys.executable, str(Path(__file__).with_name("training.py"))]
ONLY_CUINIT = "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)"
KILLED = (-9, 137)


class Borrowers:
    def __init__(
        self, client: Client, variables: dict[str, str], rng: random.Random, tally: Counter[str]
    ) -> None:
        self._client, self._variables, self._rng, self._tally = client, variables, rng, tally
        self._gpus = len(client.status()["gpus"])
        self._claims = [client.create_claim(size="0.05", limit="0.8") for _ in range(self._gpus)]
        self._bursters: dict[str, tuple[subprocess.Popen[str], str]] = {}  # by claim
        self._runs: list[subprocess.Popen[bytes]] = []
        self.jobs: dict[str, str] = {}  # their habits
        self.doomed: set[str] = set()
        self.with_pytorch = False

    @property
    def any_left(self) -> bool:
        return bool(self.jobs or self._bursters)

    def _program(self, size: int, habit: str) -> list[str]:
        self._tally[f"borrower: {habit.replace('_', ' ') or 'well behaved'}"] += 1
        seed = self._rng.getrandbits(32)
        if habit == "trains_with_PyTorch":
            return [*TRAINING, str(seed), str(size // 4), "300"]
        numbers = (seed, size, self._rng.randrange(20, 60), 0.1)
        return [*CHECKED, *map(str, numbers), *[habit] * (habit in HABITS)]

    def _submit(self) -> None:
        habits = ["", "", *HABITS]
        if self._gpus > 2 and "has_two_GPUs" not in self.jobs.values():  # these seldom get to start
            habits.append("has_two_GPUs")
        habit = self._rng.choice(habits + ["trains_with_PyTorch"] * self.with_pytorch)
        tenths = 6 if habit == "trains_with_PyTorch" else self._rng.randrange(3, 7)
        job = self._client.submit(
            size="2" if habit == "has_two_GPUs" else f"0.{tenths}",
            command=self._program(tenths * 20 * MiB, habit),
            idle_after=0.05 if self._rng.random() < 0.2 else None,
            restartable=habit == "uses_managed_memory",
            setting={"cwd": "/", "environment": self._variables, "umask": 0o022},
        )
        self.jobs[job["id"]] = habit

    def _burst(self, claim: NewClaim) -> None:
        habit = self._rng.choice(["", *(h for h in HABITS if h != "uses_managed_memory")])
        variables = environment.extend(self._variables, claim["environment"])
        command = self._program(self._rng.randrange(60, 150) * MiB, habit)
        log = Path(self._variables["GPUFRAC_SIM"], f"{claim['id']}.log")
        with log.open("w") as output:
            process = subprocess.Popen(
                command,
                env=variables | {"MAY_BE_REFUSED": "1"},
                stdout=output,
                stderr=output,
                text=True,
            )
        self._bursters[claim["id"]] = process, habit

    def top_up(self, status: Status) -> None:
        while len(self.jobs) < 2 * self._gpus:
            self._submit()
        empty = {claim["id"] for claim in status["claims"] if not claim["processes"]}
        for claim in self._claims:
            if claim["id"] in empty - self._bursters.keys() and self._rng.random() < 0.1:
                self._burst(claim)

    def run_and_lose_the_launcher(self) -> None:
        """The launcher of a restartable `gpufrac run` dies. Its worker has managed memory."""
        worker = self._program(70 * MiB, "uses_managed_memory")
        run = [sys.executable, "-m", "jupyter_gpufrac", "run", "--gpu=0.35", "--restartable", "--"]
        launcher = ["sh", "-c", '"$@" & sleep 1; kill -9 $$', "sh"]
        silent = subprocess.DEVNULL
        self._runs = [run for run in self._runs if run.poll() is None]
        if len(self._runs) < 2:
            command = [*run, *launcher, *worker]
            self._runs.append(
                subprocess.Popen(command, env=self._variables, stdout=silent, stderr=silent)
            )

    def start_short_programs(self) -> None:
        variables = environment.extend(
            self._variables, self._rng.choice(self._claims)["environment"]
        )
        loop = 'for n in $(seq 20); do "$0" -I -S -c "$1"; done 2>/dev/null &'
        subprocess.run(["sh", "-c", loop, sys.executable, ONLY_CUINIT], env=variables, check=True)

    def _check_job(self, job: Job) -> None:
        habit, output = self.jobs.pop(job["id"]), self._client.logs(job["id"]).decode()
        excused = job["id"] in self.doomed or job["restarts"] == 3
        excused |= habit == "forks_and_is_killed" and job["exit_code"] in KILLED
        ran_twice = output.count("began") > 1 + job["restarts"]
        if not (job["exit_code"] == 0 or excused) or ran_twice or "BROKEN" in output:
            raise Broken(f"{job}\n{output}")
        self._tally["jobs that ended"] += 1

    def check(self, status: Status) -> None:
        if vanished := self.jobs.keys() - {job["id"] for job in status["jobs"]}:
            raise Broken(f"jobs {vanished} have vanished")
        for job in status["jobs"]:
            if job["id"] in self.jobs and job["state"] in ENDED:
                self._check_job(job)
        for claim, (process, habit) in list(self._bursters.items()):
            if process.poll() is None:
                continue
            del self._bursters[claim]
            output = Path(self._variables["GPUFRAC_SIM"], f"{claim}.log").read_text()
            if process.returncode not in (0, REFUSED, *KILLED) or "BROKEN" in output:
                raise Broken(f"a burster that {habit} ended with {process.returncode}:\n{output}")
            self._tally[
                "bursters that were refused"
                if process.returncode == REFUSED
                else "bursters that ran"
            ] += 1
