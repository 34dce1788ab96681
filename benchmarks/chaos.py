"""Twenty notebooks and a stream of jobs, all checking their bytes, under random faults.

    python -m benchmarks.chaos [--handoffs 10000] [--faults 1000] [--seed 0]

The seed fixes the faults and the work, though not how they interleave. Any broken promise ends the
run. Only the notebooks and jobs that it killed itself may fail.
"""

import os
import random
import re
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from operator import attrgetter
from pathlib import Path

import psutil

from jupyter_gpufrac import environment
from jupyter_gpufrac.children import adopt_orphans, end_descendants
from jupyter_gpufrac.client import ENDED, Client, Json
from jupyter_gpufrac.errors import BrokerAway
from jupyter_gpufrac.local.jupyter_api import call
from jupyter_gpufrac.simulator import simulated

from .bench import show
from .notebook import Server

CHECKED = [sys.executable, "-I", "-S", str(Path(__file__).with_name("checked.py"))]
NOTEBOOKS_A_GPU, MiB = 4, 2**20
PATIENCE = 60
SETTINGS = ["--Broker.idle_after=0.05", "--Broker.min_stay=0", "--Broker.max_wait=30"]
STEPS = ["Lock", "Checkpoint", "Restore", "Unlock"]
INJECTIONS = [
    *((f"in-{step}", "delay") for step in STEPS),
    *((f"cuCheckpointProcess{step}", "delay") for step in STEPS),
    ("cuCheckpointProcessLock", "error 600"),
    ("cuCheckpointProcessUnlock", "error 999"),
    ("cuCheckpointProcessGetState", "error 999"),
    ("nvmlDeviceGetMemoryInfo_v2", "error 999"),
    ("nvmlDeviceGetComputeRunningProcesses_v3", "delay"),
    ("cuMemAlloc_v2", "delay"),
]


class Broken(Exception):
    pass


class Notebook(threading.Thread):
    """Someone who runs a cell now and then, and starts a kernel afresh when told to."""

    def __init__(self, server: Server, seed: int) -> None:
        super().__init__(daemon=True)
        self._server, self._rng = server, random.Random(seed)
        self.pid: int | None = None  # of a kernel that is at work
        self.failure: Exception | None = None
        self.cells, self._killed, self.done = 0, False, threading.Event()
        self.start()

    def kill(self) -> None:
        if pid := self.pid:
            self.pid, self._killed = None, True
            os.kill(pid, signal.SIGKILL)
            self._kernel.socket.abort()  # type: ignore[no-untyped-call]

    def _work(self) -> None:
        numbers = self._rng.getrandbits(32), self._rng.randrange(30, 50) * MiB
        start = f"import os, checked; data = checked.Checked{numbers}; [os.getpid()]"
        self.pid = int(re.findall(r"\[(\d+)]", self._kernel.run(start))[0])  # beside a gate's words
        while True:
            last = self.done.wait(self._rng.uniform(0, 1.5))
            self._kernel.run("data.round()")
            self.cells += 1
            if last:
                return

    def run(self) -> None:
        while not (self.done.is_set() or self.failure):
            try:
                self._kernel, self._killed = self._server.kernel(), False
                self._work()
            except Exception as error:
                if not self._killed or "BROKEN" in str(error):
                    self.failure = error
            self.pid = None
            with suppress(OSError):  # the run has ended
                call(self._kernel.url, self._kernel.token, "DELETE")


class Chaos:
    def __init__(self, variables: dict[str, str], seed: int, gpus: int) -> None:
        self._gpus = gpus
        self.folder, self.rng = Path(variables["GPUFRAC_SIM"]), random.Random(seed)
        self.variables = variables | {"GPUFRAC_SOCKET": str(self.folder / "broker.sock")}
        self.client = Client(self.variables["GPUFRAC_SOCKET"], secret="", timeout=PATIENCE)
        self.tally: Counter[str] = Counter()
        self.jobs: set[str] = set()
        self.doomed: set[str] = set()
        self.stopped: set[int] = set()
        self.start_broker()
        claims = [self.client.create_claim(size="0.25") for _ in range(NOTEBOOKS_A_GPU * gpus)]
        under = (environment.extend(self.variables, claim["environment"]) for claim in claims)
        self.notebooks = [Notebook(Server(v, self.folder), self.rng.getrandbits(32)) for v in under]
        for notebook in self.notebooks:
            self.until("a kernel", partial(attrgetter("pid"), notebook))

    def until(self, what: str, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            with suppress(BrokerAway):
                if condition():
                    return
            time.sleep(0.05)
        with suppress(BrokerAway):
            what += f": {self.client.status()['claims']}"
        raise Broken(f"gave up waiting for {what}")

    def start_broker(self) -> None:
        command = [sys.executable, "-m", "jupyter_gpufrac", "broker", *SETTINGS]
        with (self.folder / "broker.log").open("a") as log:
            self.broker = subprocess.Popen(
                [*command, f"--Broker.state_dir={self.folder}/broker"],
                env=self.variables,
                stderr=log,
            )
        self.until("the broker", self.client.status)

    def submit(self) -> None:
        tenths = self.rng.randrange(3, 7)
        numbers = (self.rng.getrandbits(32), tenths * 20 * MiB, self.rng.randrange(20, 60), 0.1)
        job = self.client.submit(
            size=f"0.{tenths}",
            command=[*CHECKED, *map(str, numbers)],
            setting={"cwd": "/", "environment": self.variables, "umask": 0o022},
        )
        self.jobs.add(job["id"])

    def look(self, submit: bool = True) -> Json:
        """Check the promises, and play the admin and the users who submit."""
        self.continue_kernels()
        status = self.client.status()
        for notebook in (notebook for notebook in self.notebooks if notebook.failure):
            raise Broken(f"a notebook failed: {notebook.failure!r}")
        for claim in status["claims"]:
            if claim["state"] == "lost" or claim["used"] + claim["parked"] > claim["limit"]:
                raise Broken(f"{claim}")
        if vanished := self.jobs - {job["id"] for job in status["jobs"]}:
            raise Broken(f"jobs {vanished} have vanished")
        for job in (j for j in status["jobs"] if j["id"] in self.jobs and j["state"] in ENDED):
            output = self.client.logs(job["id"]).decode()
            well = job["exit_code"] == 0 or job["id"] in self.doomed
            if not well or output.count("began") > 1 or "BROKEN" in output:
                raise Broken(f"{job}\n{output}")
            self.jobs.remove(job["id"])
            self.tally["jobs that ended"] += 1
        for gpu in (gpu for gpu in status["gpus"] if "cut short" in (gpu["problem"] or "")):
            self.client.clear(gpu["uuid"])
            self.tally["restores cut short, then cleared"] += 1
        while submit and len(self.jobs) < self._gpus + 2:
            self.submit()
        return status

    def count_handoffs(self) -> int:
        with closing(sqlite3.connect(self.folder / "broker/ledger.sqlite")) as ledger:
            rows = ledger.execute("SELECT rowid, kind FROM events WHERE rowid > ?", [self._seen])
            for self._seen, kind in rows:
                if kind == "lost":
                    raise Broken("a process was lost")
                self.tally["handoffs"] += kind in ("parked", "resumed")
        return self.tally["handoffs"]

    _seen = 0

    # The faults

    def kill_the_broker(self, status: Json) -> None:
        self.broker.send_signal(self.rng.choice([signal.SIGKILL] * 3 + [signal.SIGTERM]))
        self.until("the broker to stop", lambda: self.broker.poll() is not None)
        self.start_broker()

    def kill_a_helper(self, status: Json) -> None:
        children = psutil.Process(self.broker.pid).children()
        with suppress(psutil.Error, IndexError):
            self.rng.choice([c for c in children if "helper.py" in "".join(c.cmdline())]).kill()

    def kill_a_kernel(self, status: Json) -> None:
        self.rng.choice([notebook for notebook in self.notebooks if notebook.pid]).kill()

    def kill_a_job(self, status: Json) -> None:
        running = [c for c in status["claims"] if c["kind"] == "job" and c["processes"]]
        with suppress(ProcessLookupError, IndexError):
            self.doomed.add((claim := self.rng.choice(running))["id"])
            os.kill(claim["processes"][0]["pid"], signal.SIGKILL)

    def stop_a_kernel(self, status: Json) -> None:
        pid = self.rng.choice([pid for notebook in self.notebooks if (pid := notebook.pid)])
        os.kill(pid, signal.SIGSTOP)
        time.sleep(self.rng.uniform(0, 0.7))
        self.stopped.add(pid)

    def continue_kernels(self) -> None:
        """Again and again, since the broker suspends once more what it found suspended."""
        self.stopped &= {notebook.pid for notebook in self.notebooks}
        for pid in self.stopped:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)

    def inject_into_a_call(self, status: Json) -> None:
        point, order = self.rng.choice(INJECTIONS)
        order += f" {self.rng.randrange(600)}" * (order == "delay")
        (fresh := self.folder / "faults/new").write_text(f"{order} once")
        fresh.replace(fresh.with_name(point))

    def run(self, handoffs: int, faults: int) -> None:
        kinds = [self.kill_the_broker, self.kill_a_kernel, self.kill_a_job, self.stop_a_kernel]
        kinds += [self.kill_a_helper] * 2 + [self.inject_into_a_call] * 4
        struck = 0
        while (done := self.count_handoffs()) < handoffs or struck < faults:
            status = self.look()
            if struck < faults and struck * handoffs <= done * faults:
                (fault := self.rng.choice(kinds))(status)
                self.tally[f"fault: {fault.__name__.replace('_', ' ')}"] += 1
                struck += 1
            time.sleep(self.rng.uniform(0.05, 0.25))
        self.wind_down()

    def wind_down(self) -> None:
        for notebook in self.notebooks:
            notebook.done.set()

        def all_ended() -> bool:
            status = self.look(submit=False)
            left = any(c["processes"] or c["kind"] == "job" for c in status["claims"])
            return not (self.jobs or left or any(gpu["memory_used"] for gpu in status["gpus"]))

        self.until("every process to end, and its memory to come back", all_ended)
        self.until("the last cells", lambda: not any(n.is_alive() for n in self.notebooks))
        self.look(submit=False)
        self.tally["cells"] = sum(notebook.cells for notebook in self.notebooks)
        self.count_handoffs()
        if "Traceback" in (self.folder / "broker.log").read_text():
            raise Broken("the broker met a bug")


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    for name, default in (("handoffs", 10_000), ("faults", 1000), ("seed", 0), ("gpus", 5)):
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments, began = parser.parse_args(), time.monotonic()
    adopt_orphans()
    with ExitStack() as exits:
        variables = exits.enter_context(simulated(f"{arguments.gpus}x256MiB", faults=True))
        exits.callback(end_descendants, 2)
        chaos = Chaos(variables, arguments.seed, arguments.gpus)
        try:
            chaos.run(arguments.handoffs, arguments.faults)
        except Broken as broken:
            log = (chaos.folder / "broker.log").read_text()
            start = log.find("Traceback") if "Traceback" in log else len(log) - 5000
            sys.exit(f"{log[max(0, start) :][:5000]}\nBROKEN after {dict(chaos.tally)}: {broken}")
    print(f"On simulated GPUs, in {time.monotonic() - began:.0f} s: nothing was lost.")
    show(["what", "how many"], sorted(chaos.tally.items()))


if __name__ == "__main__":
    main()
