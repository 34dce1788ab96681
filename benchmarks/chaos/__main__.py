"""Twenty notebooks, careless jobs and bursters, visitors and an admin, all under random faults.

    python -m benchmarks.chaos [--handoffs 10000] [--faults 1000] [--seed 0]
    tests/with-frameworks python -m benchmarks.chaos --pytorch

Everyone checks their bytes, and each cell must be served within the bound of promise 2. The seed
fixes the faults and the work, though not how they interleave. Any broken promise ends the run.
"""

import os
import random
import signal
import sqlite3
import subprocess
import sys
import time
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from operator import attrgetter
from pathlib import Path
from statistics import median, quantiles

import psutil

from jupyter_gpufrac.clients.http import Client
from jupyter_gpufrac.clients.wire import Status
from jupyter_gpufrac.common import environment
from jupyter_gpufrac.common.children import adopt_orphans, end_descendants
from jupyter_gpufrac.errors import BrokerAway, GPUFracError
from jupyter_gpufrac.simulator import simulated

from ..bench import read_line, show
from ..notebook import Server
from .borrowers import CHECKED, Borrowers
from .checked import DISABLED
from .owners import BOUND, MAX_WAIT, Broken, Notebook, Outages
from .visitors import Visitors

NOTEBOOKS_A_GPU = 4
PATIENCE, GIVING_BACK = 120, 1
SETTINGS = ["--Broker.idle_after=0.05", "--Broker.min_stay=0", f"--Broker.max_wait={MAX_WAIT}"]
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


class Chaos:
    def __init__(self, variables: dict[str, str], seed: int, gpus: int) -> None:
        self.folder, self.rng = Path(variables["GPUFRAC_SIM"]), random.Random(seed)
        self.variables = variables | {"GPUFRAC_SOCKET": str(self.folder / "broker.sock")}
        self.client = Client(self.variables["GPUFRAC_SOCKET"], secret="", timeout=PATIENCE)
        self.tally: Counter[str] = Counter()
        self.outages, self.looked_at = Outages(), time.monotonic()
        self.start_broker()
        self.claims = [
            self.client.create_claim(size="0.23", user=f"user{n}")
            for n in range(NOTEBOOKS_A_GPU * gpus)
        ]
        self.borrowers = Borrowers(self.client, self.variables, self.rng, self.tally)
        self.park_a_sleeper()
        self.visitors = Visitors(self.client, self.variables, self.rng, self.tally)
        under = (environment.extend(self.variables, claim["environment"]) for claim in self.claims)
        servers = [Server(variables, self.folder) for variables in under]
        self.notebooks = [Notebook(s, self.rng.getrandbits(32), self.outages) for s in servers]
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
            what += f": {[c for c in self.client.status()['claims'] if c['processes']]}"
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

    def park_a_sleeper(self) -> None:
        """While anything is parked, processes that start on a disabled node still use the gate.

        One that does not would be an outsider, against which no promise is made.
        """
        claim = self.client.create_claim(size="0.028")
        variables = environment.extend(self.variables, claim["environment"])
        command = [*CHECKED, "0", str(2**20), "1", "1e9"]
        self.sleeper = subprocess.Popen(
            command, env=variables, stdout=subprocess.PIPE, text=True, start_new_session=True
        )
        while read_line(self.sleeper) != "filled":
            pass
        self.client.move("park", claim["id"])
        self.sleeper.send_signal(signal.SIGSTOP)

    def look(self, submit: bool = True) -> Status:
        """Check the promises, and play the admin and the users who submit."""
        status = self.client.status()
        for notebook in (notebook for notebook in self.notebooks if notebook.failure):
            raise Broken(f"a notebook failed: {notebook.failure!r}")
        for claim in status["claims"]:
            if claim["state"] == "lost" or claim["used"] + claim["parked"] > claim["limit"]:
                raise Broken(f"{claim}")
        if submit and self.sleeper.poll() is not None:
            raise Broken(f"the sleeper ended with {self.sleeper.returncode}")
        self.borrowers.check(status)
        self.visitors.check(status)
        for gpu in (gpu for gpu in status["gpus"] if "cut short" in (gpu["problem"] or "")):
            with self.outages.during(since=self.looked_at):
                self.client.clear(gpu["uuid"])
            self.tally["restores cut short, then cleared"] += 1
        self.looked_at = time.monotonic()
        if submit:
            self.borrowers.top_up(status)
            self.visitors.top_up()
        return status

    def count_handoffs(self) -> int:
        with closing(sqlite3.connect(self.folder / "broker/ledger.sqlite")) as ledger:
            rows = ledger.execute("SELECT rowid, kind FROM events WHERE rowid > ?", [self._seen])
            for self._seen, kind in rows:
                if kind == "lost":
                    raise Broken("a process was lost")
                self.tally["handoffs"] += kind in ("parked", "resumed")
                if kind in ("lapsed", "guaranteed"):
                    self.tally[f"guarantees: {kind}"] += 1
        return self.tally["handoffs"]

    _seen = 0

    # The faults

    def kill_the_broker(self, status: Status) -> None:
        with self.outages.during():
            self.broker.send_signal(self.rng.choice([signal.SIGKILL] * 3 + [signal.SIGTERM]))
            self.until("the broker to stop", lambda: self.broker.poll() is not None)
            self.start_broker()

    def kill_a_helper(self, status: Status) -> None:
        children = psutil.Process(self.broker.pid).children()
        with suppress(psutil.Error, IndexError):
            self.rng.choice([c for c in children if "helper.py" in "".join(c.cmdline())]).kill()

    def kill_a_kernel(self, status: Status) -> None:
        self.rng.choice([notebook for notebook in self.notebooks if notebook.pid]).kill()

    def kill_a_job(self, status: Status) -> None:
        running = [c for c in status["claims"] if c["kind"] == "job" and c["processes"]]
        with suppress(ProcessLookupError, IndexError):
            self.borrowers.doomed.add((claim := self.rng.choice(running))["id"])
            os.kill(claim["processes"][0]["pid"], signal.SIGKILL)

    def stop_a_kernel(self, status: Status) -> None:
        pid = self.rng.choice([pid for notebook in self.notebooks if (pid := notebook.pid)])
        with self.outages.during(), suppress(ProcessLookupError):
            os.kill(pid, signal.SIGSTOP)
            time.sleep(self.rng.uniform(0, 0.7))
            os.kill(pid, signal.SIGCONT)

    def lose_a_launcher(self, status: Status) -> None:
        self.borrowers.run_and_lose_the_launcher()

    def start_short_programs(self, status: Status) -> None:
        self.borrowers.start_short_programs()

    def stir_the_visitors(self, status: Status) -> None:
        self.visitors.stir()

    def reload_the_settings(self, status: Status) -> None:
        self.broker.send_signal(signal.SIGHUP)

    def disable_for_a_moment(self) -> None:
        """No promise holds until what was taken meanwhile has been given back."""
        (marker := Path(self.client.path + DISABLED)).touch()
        with self.outages.during():
            with suppress(BrokerAway):  # it answers only when nothing has moved for a while
                Client(self.client.path, "", 0.5).send("POST", "/disable", {"disabled": True})
            self.client.disable(False)
            time.sleep(GIVING_BACK)
        marker.unlink()

    def step_in_as_the_admin(self, status: Status) -> None:
        """In the middle of a move, if one comes soon."""
        for _ in range(20):
            if any(c["state"] in ("parking", "resuming") for c in self.client.status()["claims"]):
                break
        claim, gpu = self.rng.choice(self.claims)["id"], self.rng.choice(status["gpus"])["uuid"]
        action = self.rng.choice(["disable", "drain", "cancel", "park", "resume", "keep", "resize"])
        self.tally[f"admin: {action}"] += 1
        if action == "disable":
            self.disable_for_a_moment()
        elif action == "drain":
            self.client.drain(gpu)
            self.client.drain(gpu, drained=False)
        with suppress(GPUFracError):  # as for a job that has just ended
            if action == "cancel":
                self.borrowers.doomed.add(job := self.rng.choice(sorted(self.borrowers.jobs)))
                self.client.cancel(job)
            elif action in ("park", "resume"):
                self.client.move(action, claim, wait=False)
            elif action == "keep":
                self.client.keep(1, claim)
            elif action == "resize":
                self.client.resize(claim, size="0.225")
                self.client.resize(claim, size="0.23")

    def inject_into_a_call(self, status: Status) -> None:
        point, order = self.rng.choice(INJECTIONS)
        order += f" {self.rng.randrange(600)}" * (order == "delay")
        (fresh := self.folder / "faults/new").write_text(f"{order} once")
        fresh.replace(fresh.with_name(point))

    def run(self, handoffs: int, faults: int) -> None:
        kinds = [self.kill_the_broker, self.kill_a_kernel, self.kill_a_job, self.stop_a_kernel]
        kinds += [self.kill_a_helper] * 2 + [self.inject_into_a_call] * 4
        kinds += [self.lose_a_launcher, self.start_short_programs, *[self.step_in_as_the_admin] * 3]
        kinds += [self.reload_the_settings, *[self.stir_the_visitors] * 4]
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
        self.sleeper.kill()
        for notebook in self.notebooks:
            notebook.done.set()

        def all_ended() -> bool:
            status = self.look(submit=False)
            left = any(c["processes"] or c["kind"] == "job" for c in status["claims"])
            return not (
                self.borrowers.any_left
                or self.visitors.any_left
                or left
                or any(gpu["memory_used"] for gpu in status["gpus"])
            )

        self.until("every process to end, and its memory to come back", all_ended)
        self.until("the last cells", lambda: not any(n.is_alive() for n in self.notebooks))
        self.look(submit=False)
        self.tally["cells"] = sum(len(notebook.waits) for notebook in self.notebooks)
        self.count_handoffs()
        self.tally["relocations"] = (
            (self.folder / "broker.log").read_text().count(" is now on GPU ")
        )
        if "Traceback" in (self.folder / "broker.log").read_text():
            raise Broken("the broker met a bug")


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    for name, default in (("handoffs", 10_000), ("faults", 1000), ("seed", 0), ("gpus", 5)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument(
        "--pytorch", action="store_true", help="some of the jobs train with PyTorch"
    )
    arguments, began = parser.parse_args(), time.monotonic()
    adopt_orphans()
    with ExitStack() as exits:
        variables = exits.enter_context(
            simulated(f"{arguments.gpus + 1}x256MiB", faults=True)
        )  # one is for visitors
        exits.callback(end_descendants, 2)
        chaos = Chaos(variables, arguments.seed, arguments.gpus)
        chaos.borrowers.with_pytorch = arguments.pytorch
        try:
            chaos.run(arguments.handoffs, arguments.faults)
        except Broken as broken:
            log = (chaos.folder / "broker.log").read_text()
            start = log.find("Traceback") if "Traceback" in log else len(log) - 60000
            print(f"BROKEN: {broken}\nThat was after {dict(chaos.tally)}.", flush=True)
            sys.exit(log[max(0, start) :][:60000])
    print(f"On simulated GPUs, in {time.monotonic() - began:.0f} s: nothing was lost.")
    waits = [wait for notebook in chaos.notebooks for wait in notebook.waits]
    print(
        f"Cells took {median(waits):.2f} s at the median, {quantiles(waits, n=100)[-1]:.1f} s at "
        f"p99, and {max(waits):.1f} s at most, against a bound of {BOUND:.0f} s."
    )
    show(["what", "how many"], sorted(chaos.tally.items()))


if __name__ == "__main__":
    main()
