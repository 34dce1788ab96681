"""Notebooks, careless jobs and bursters, visitors and an admin, all under random faults.

    python -m benchmarks.chaos [--handoffs 10000] [--faults 1000] [--seed 0]
    tests/with-frameworks python -m benchmarks.chaos --pytorch

Everyone checks their bytes, and each cell must be served within the bound of promise 2. The seed
fixes the faults and the work, though not how they interleave. Any broken promise ends the run.
"""

import os
import random
import signal
import subprocess
import sys
import time
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from operator import attrgetter
from pathlib import Path
from statistics import median, quantiles

import psutil

from jupyter_gpufrac.clients.http import Client
from jupyter_gpufrac.clients.wire import NewClaim, Status
from jupyter_gpufrac.common import environment
from jupyter_gpufrac.common.children import adopt_orphans, end_descendants
from jupyter_gpufrac.errors import BrokerAway, GPUFracError
from jupyter_gpufrac.simulator import simulated

from ..bench import read_line, show
from ..notebook import Server
from .broker import MAX_LOGS, Broker
from .bursters import Bursters
from .cgroups import Cgroups, own_cgroups
from .checked import DISABLED
from .disk import Disk, small_disk
from .foreground import ForegroundJobs
from .instances import MIG_BOUND, InstanceOwners
from .jobs import Jobs
from .owners import BOUND, Broken, Notebook, Outages
from .programs import CHECKED, MiB
from .visitors import Visitors

NOTEBOOKS_A_GPU = 4
PATIENCE, GIVING_BACK = 120, 1
LONGEST_WIND_DOWN = 300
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
    ("nvmlDeviceCreateGpuInstanceWithPlacement", "delay"),
    ("nvmlGpuInstanceCreateComputeInstance", "delay"),
    ("nvmlGpuInstanceDestroy", "delay"),
]


class Chaos:
    def __init__(
        self,
        variables: dict[str, str],
        disk: Disk,
        cgroups: Cgroups | None,
        seed: int,
        gpus: int,
        pytorch: bool,
    ) -> None:
        self.folder, self.rng = Path(variables["GPUFRAC_SIM"]), random.Random(seed)
        self.variables = variables | {"GPUFRAC_SOCKET": str(self.folder / "broker.sock")}
        self.client = Client(self.variables["GPUFRAC_SOCKET"], secret="", timeout=PATIENCE)
        self.tally: Counter[str] = Counter()
        self.outages, self.looked_at = Outages(), time.monotonic()
        self.disk, self.broker = disk, Broker(self.variables, disk.folder)
        self.start_broker()
        self.claims = [self.client.create_claim(size="2", user="user\udce9")]  # not UTF-8
        self.claims += [
            self.client.create_claim(size="0.23", user=f"user{n}")
            for n in range(NOTEBOOKS_A_GPU * gpus)
        ]
        common = self.client, self.variables, self.rng, self.tally
        self.bursters = Bursters(*common, cgroups, count=gpus + 1)
        self.park_a_sleeper()
        self.visitors = Visitors(*common)
        self.jobs = Jobs(*common, self.outages, cgroups, gpus, pytorch)
        self.foreground = ForegroundJobs(*common, self.outages, cgroups)
        self.on_mig = InstanceOwners(*common, self.outages)
        self.users = self.bursters, self.visitors, self.jobs, self.foreground, self.on_mig
        self.notebooks = [self.start_notebook(claim) for claim in self.claims]
        for notebook in self.notebooks:
            self.until("a kernel", partial(attrgetter("pid"), notebook))

    def start_notebook(self, claim: NewClaim) -> Notebook:
        server = Server(environment.extend(self.variables, claim["environment"]), self.folder)
        size = 200 * MiB if len(claim["gpus"]) > 1 else 48 * MiB
        return Notebook(server, self.rng.getrandbits(32), self.outages, size)

    def until(self, what: str, condition: Callable[[], object], patience: float = PATIENCE) -> None:
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline:
            with suppress(BrokerAway):
                if condition():
                    return
            time.sleep(0.05)
        raise Broken(f"gave up waiting for {what}")

    def start_broker(self) -> None:
        self.broker.start()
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
        self.broker.check_log()
        for claim_id, notebook in zip((c["id"] for c in self.claims), self.notebooks, strict=True):
            if notebook.failure:
                raise Broken(f"the notebook of {claim_id} failed: {notebook.failure!r}")
            if notebook.waited > BOUND:
                raise Broken(f"a cell of {claim_id} has waited for more than {BOUND:.0f} s")
        for claim in status["claims"]:
            if claim["state"] == "lost" or claim["used"] + claim["parked"] > claim["limit"]:
                raise Broken(f"{claim}")
        if submit and self.sleeper.poll() is not None:
            raise Broken(f"the sleeper ended with {self.sleeper.returncode}")
        for users in self.users:
            users.check(status)
        for gpu in (gpu for gpu in status["gpus"] if "cut short" in (gpu["problem"] or "")):
            with self.outages.during(since=self.looked_at):
                self.client.clear(gpu["uuid"])
            self.tally["restores cut short, then cleared"] += 1
        self.looked_at = time.monotonic()
        if submit:
            self.bursters.top_up(status)
            self.visitors.top_up()
            for top_up in (self.jobs.top_up, self.on_mig.top_up):
                with self.disk.may_refuse(self.tally):
                    top_up()
        return status

    def count_handoffs(self) -> int:
        for kind, claim in self.broker.new_events():
            if kind == "lost":
                raise Broken("a process was lost")
            if kind == "parked" and claim in self.jobs.guaranteed:
                raise Broken(f"job {claim} was paused, although it has a guarantee")
            self.tally["handoffs"] += kind in ("parked", "resumed")
            if kind in ("lapsed", "guaranteed"):
                self.tally[f"guarantees: {kind}"] += 1
        return self.tally["handoffs"]

    # The faults

    def kill_the_broker(self, status: Status) -> None:
        with self.outages.during():
            self.broker.process.send_signal(
                self.rng.choice([signal.SIGKILL] * 3 + [signal.SIGTERM])
            )
            self.until("the broker to stop", lambda: self.broker.process.poll() is not None)
            self.start_broker()

    def kill_a_helper(self, status: Status) -> None:
        children = psutil.Process(self.broker.process.pid).children()
        with suppress(psutil.Error, IndexError):
            self.rng.choice([c for c in children if "helper.py" in "".join(c.cmdline())]).kill()

    def kill_a_kernel(self, status: Status) -> None:
        self.rng.choice([notebook for notebook in self.notebooks if notebook.pid]).kill()

    def kill_a_job_or_its_runner(self, status: Status) -> None:
        self.rng.choice([self.jobs.kill_one, self.jobs.kill_a_runner])(status)

    def suspend_a_job(self, status: Status) -> None:
        self.jobs.suspend_one(status)

    def put_the_clock_forward(self, status: Status) -> None:
        self.broker.put_the_clock_forward()

    def stop_a_kernel(self, status: Status) -> None:
        pid = self.rng.choice([pid for notebook in self.notebooks if (pid := notebook.pid)])
        with self.outages.during(), suppress(ProcessLookupError):
            os.kill(pid, signal.SIGSTOP)
            time.sleep(self.rng.uniform(0, 0.7))
            os.kill(pid, signal.SIGCONT)

    def start_a_run_that_ends_badly(self, status: Status) -> None:
        self.foreground.start_one()

    def start_short_programs(self, status: Status) -> None:
        self.bursters.start_short_programs()

    def stir_the_visitors(self, status: Status) -> None:
        self.visitors.stir()

    def fill_the_disk(self, status: Status) -> None:
        self.disk.fill(self.rng.uniform(1, 8))

    def reload_the_settings(self, status: Status) -> None:
        self.broker.process.send_signal(signal.SIGHUP)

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
                self.jobs.cancel_one()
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
        kinds = [self.kill_the_broker, self.kill_a_kernel, self.stop_a_kernel]
        kinds += [self.kill_a_job_or_its_runner]
        kinds += [self.kill_a_helper] * 2 + [self.inject_into_a_call] * 4
        kinds += [self.start_a_run_that_ends_badly, self.start_short_programs, self.suspend_a_job]
        kinds += [self.put_the_clock_forward, *[self.step_in_as_the_admin] * 3]
        kinds += [self.reload_the_settings, *[self.stir_the_visitors] * 4]
        kinds += [self.fill_the_disk] * self.disk.is_our_own
        struck = 0
        while (done := self.count_handoffs()) < handoffs or struck < faults:
            status = self.look()
            if struck < faults and struck * handoffs <= done * faults:
                fault, on_a_full_disk = self.rng.choice(kinds), self.disk.is_full
                with self.disk.may_refuse(self.tally):
                    fault(status)
                self.tally["faults that met a full disk"] += on_a_full_disk
                self.tally[f"fault: {fault.__name__.replace('_', ' ')}"] += 1
                struck += 1
            time.sleep(self.rng.uniform(0.05, 0.25))
        self.wind_down()

    def wind_down(self) -> None:
        self.sleeper.kill()
        for notebook in self.notebooks:
            notebook.done.set()

        def all_ended() -> bool:
            self.on_mig.stop_idle_servers()
            status = self.look(submit=False)
            left = any(c["processes"] or c["kind"] == "job" for c in status["claims"])
            left |= any(gpu["memory_used"] for gpu in status["gpus"])
            return not (left or any(users.any_left for users in self.users))

        self.until("every process to end, and free its memory", all_ended, LONGEST_WIND_DOWN)
        self.until("the last cells", lambda: not any(n.is_alive() for n in self.notebooks))
        self.look(submit=False)
        self.tally["cells"] = sum(len(notebook.waits) for notebook in self.notebooks)
        self.count_handoffs()
        self.tally["relocations"] = self.broker.log.count(" is now on GPU ")
        self.tally["MIG instances made"] = self.broker.log.count("Made the MIG instance")
        if self.broker.size_of_job_logs > MAX_LOGS:
            raise Broken(f"the jobs' logs have grown to {self.broker.size_of_job_logs} bytes")


def show_processes(status: Status) -> None:
    numbers = {gpu["uuid"]: gpu["index"] for gpu in status["gpus"]}
    rows = (
        (
            [numbers[uuid] for uuid in claim["gpus"]],
            claim["id"],
            claim["guarantee"] // MiB,
            *(process["pid"], process["state"], (process["used"] + process["parked"]) // MiB),
            f"{process['wait'] or ''} {process['note']}",
        )
        for claim in status["claims"]
        for process in claim["processes"]
    )
    show(["GPUs", "claim", "guarantee", "process", "state", "MiB", "wait"], sorted(rows))


def show_where_programs_wait(status: Status) -> None:
    """Say what Linux knows of the processes of jobs, since the broker may be the one in error."""
    jobs = (claim for claim in status["claims"] if claim["kind"] == "job")
    for pid in (process["pid"] for claim in jobs for process in claim["processes"]):
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            calls = [call.read_text() for call in Path(f"/proc/{pid}/task").glob("*/syscall")]
            print(pid, process.status(), process.cmdline()[-5:], [c.split()[:2] for c in calls])


def show_waiting_jobs(status: Status) -> None:
    waiting = (job for job in status["jobs"] if job["state"] in ("queued", "paused"))
    rows = ((job["id"], job["share"], job["state"], job["reason"]) for job in waiting)
    show(["job", "share", "state", "reason"], list(rows))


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
        # One more GPU is for visitors, and two more are for a notebook that has both.
        gpus = f"{arguments.gpus + 3}x256MiB,a100-40gb:mig"
        variables = exits.enter_context(simulated(gpus, faults=True))
        disk = exits.enter_context(small_disk(Path(variables["GPUFRAC_SIM"], "broker")))
        cgroups = exits.enter_context(own_cgroups())
        if not disk.is_our_own:
            print("The disk is never filled in this run, because only root can mount one.")
        if not cgroups:
            print("RAM is never short in this run, because that takes root and cgroup v1.")
        exits.callback(end_descendants, 2)
        chaos = Chaos(variables, disk, cgroups, arguments.seed, arguments.gpus, arguments.pytorch)
        try:
            chaos.run(arguments.handoffs, arguments.faults)
        except Broken as broken:
            print(f"BROKEN: {broken}\nThat was after {dict(chaos.tally)}.", flush=True)
            with suppress(BrokerAway):
                status = chaos.client.status()
                show_processes(status)
                show_where_programs_wait(status)
                show_waiting_jobs(status)
            sys.exit(chaos.broker.log)
    print(f"On simulated GPUs, in {time.monotonic() - began:.0f} s: nothing was lost.")
    waits = [wait for notebook in chaos.notebooks for wait in notebook.waits]
    print(
        f"Cells took {median(waits):.2f} s at the median, {quantiles(waits, n=100)[-1]:.1f} s at "
        f"p99, and {max(waits):.1f} s at most, against a bound of {BOUND:.0f} s."
    )
    print(
        f"On MIG, owners waited {max(chaos.on_mig.waits, default=0):.1f} s at most, against a "
        f"bound of {MIG_BOUND:.0f} s."
    )
    show(["what", "how many"], sorted(chaos.tally.items()))


if __name__ == "__main__":
    main()
