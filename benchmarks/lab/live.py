"""The week's working hours against a real broker, with real processes, and sped up."""

import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from jupyter_gpufrac.clients.states import ENDED
from jupyter_gpufrac.clients.wire import NewClaim
from jupyter_gpufrac.errors import Unavailable

from ..bench import Bench, bench
from ..chaos.checked import REFUSED
from . import week
from .week import Case, Results, Run, Visit

FASTER = 400
QUEUED_JOBS = 12
PROGRAM = [sys.executable, "-I", "-S", str(Path(__file__).with_name("program.py"))]


class Lab:
    def __init__(self, on: Bench, case: Case, seed: int) -> None:
        self._on, self._case, self._seed = on, case, seed
        # Two looks at the status are most of a minute of the week apart.
        self.results, self._opened = Results(long_wait=300), time.monotonic()
        self.out_of_memory = 0  # which a server that borrows may get
        self._usable = on.broker.status()["gpus"][0]["memory_usable"]
        self._waiting_since: dict[str, float] = {}  # for a guarantee, by claim

    def _time(self, moment: float | None = None) -> float:
        return ((moment or time.monotonic()) - self._opened) * FASTER

    def _sleep_until(self, moment: float) -> None:
        time.sleep(max(0, moment - self._time()) / FASTER)

    def _end_wait(self, claim: str) -> None:
        if (since := self._waiting_since.pop(claim, None)) is not None:
            self.results.guarantee_waits.append(self._time() - since)

    def _command(self, part: float) -> list[str]:
        """A context and a little scratch memory come on top of what a program asks for."""
        return [*PROGRAM, str(int((week.HOLDS * part - 0.03) * self._usable))]

    def _run(self, process: "subprocess.Popen[str]", work: float) -> bool:
        """Do one run, and say whether the process is still there."""
        assert process.stdin
        assert process.stdout
        asked = self._time()
        print(work / FASTER, file=process.stdin, flush=True)
        if line := process.stdout.readline():
            began, ended, done = map(float, line.split())
            self.results.runs.append(
                Run(asked, self._time(began), self._time(ended), done * FASTER)
            )
        elif process.wait() == REFUSED:
            self.out_of_memory += 1
        else:
            self.results.killed += 1
        return bool(line)

    def _server(self, number: int) -> NewClaim | None:
        asked = {"size": str(week.SHARE), "priority": week.PRIORITY, "user": f"person {number}"}
        try:
            return self._on.broker.create_claim(**asked, borrow=self._case.elastic)
        except Unavailable:
            self.results.refused.add(number)
            return None

    def person(self, number: int, visits: list[Visit]) -> None:
        runs, claim, process = week.runs(self._seed, number), None, None
        for visit in (visit for visit in visits if visit.end > self._time()):
            self._sleep_until(visit.start)
            if not (claim := claim or self._server(number)):
                continue
            if self._on.broker.claim(claim["id"])["guarantee"]:
                self.results.guarantee_waits.append(0)
            else:
                self._waiting_since[claim["id"]] = self._time()
            if self._case.keeps == "visit":
                _end(process)
                process = None
            pause, work = 0.0, next(runs)[1]
            while self._time() + pause < visit.end:
                self._sleep_until(self._time() + pause)
                process = process or self._on.start(self._command(week.SHARE), claim["environment"])
                if not self._run(process, work) or self._case.keeps == "run":
                    _end(process)
                    process = None
                pause, work = next(runs)
            self._sleep_until(visit.end)
            self._end_wait(claim["id"])

    def look(self, rng: random.Random) -> None:
        """Measure, and keep the queue full."""
        status = self._on.broker.status()
        parked = sum(claim["parked"] for claim in status["claims"]) / self._usable
        self.results.most_parked = max(self.results.most_parked, parked)
        for claim in (claim for claim in status["claims"] if claim["guarantee"]):
            self._end_wait(claim["id"])
        if failed := [job for job in status["jobs"] if job["state"] == "failed"]:
            raise SystemExit(self._on.broker.logs(failed[0]["id"]).decode())
        setting = {"cwd": "/", "environment": self._on.stack.environment, "umask": 0o22}
        for _ in range(QUEUED_JOBS - sum(job["state"] not in ENDED for job in status["jobs"])):
            part, seconds = rng.randrange(20, 61) / 100, rng.uniform(600, 3600) / FASTER
            command = [*self._command(part), str(seconds)]
            self._on.broker.submit(size=str(part), command=command, setting=setting)


def _end(process: "subprocess.Popen[str] | None") -> None:
    if process:
        process.communicate()


def play(case: Case, seed: int = 0) -> dict[str, float]:
    seconds = {"idle_after": week.IDLE_AFTER, "release_after": week.RELEASE_AFTER * case.elastic}
    seconds |= {"min_stay": 10, "max_wait": 60}  # the defaults
    options = [f"--Broker.{name}={value / FASTER}" for name, value in seconds.items()]
    options.append(f"--Broker.placement={'spread' if case.elastic else 'pack'}")
    with bench(f"{week.GPUS}x256MiB", *options, all_gpus=True) as on:
        lab, rng = Lab(on, case, seed), random.Random(seed)
        with ThreadPoolExecutor(week.PEOPLE) as pool:
            people = [pool.submit(lab.person, *each) for each in enumerate(week.visits(seed, 0))]
            while not all(person.done() for person in people):
                lab.look(rng)
                time.sleep(0.1)
        for person in people:
            person.result()
    return lab.results.figures() | {"runs that got out-of-memory": lab.out_of_memory}
