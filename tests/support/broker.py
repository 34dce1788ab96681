"""A real broker process, and short ways to ask it things."""

import json
import re
import sys

import psutil

from jupyter_gpufrac.clients.http import Client
from jupyter_gpufrac.common.share_fields import read_share
from jupyter_gpufrac.errors import BrokerAway

from .waiting import becomes, until

# Holds 90% of its share and works on it until the file `finish` appears, then checks the result.
JOB = """
import os
from tour_gpu import Array, Gpu, expected_word
gpu = Gpu()
data = Array(gpu, 0.9 * gpu.memory()[0])
data.step(0)
print("working as", os.getpid(), flush=True)
while not os.path.exists("finish"):
    gpu.spin(0.01)
    gpu.wait()
data.step(1)
spots = range(0, data.length, data.length // 100)
print("right" if all(data[i] == expected_word(i, range(2)) for i in spots) else "wrong")
"""


class Broker:
    def __init__(self, machine, settings):
        self.machine, self.state_dir = machine, machine.folder / "state"
        self.settings = {"state_dir": self.state_dir, "idle_after": 0.3, "min_stay": 0} | settings
        self.client = Client(machine.socket, secret="", timeout=30)
        self.start()

    def restart(self, **changed):
        self.process.terminate()
        self.process.wait()
        self.settings |= changed
        self.start()

    def start(self):
        config = self.machine.folder / "broker.json"
        nested = {k: v for k, v in self.settings.items() if isinstance(v, dict | list)}
        config.write_text(json.dumps({"Broker": nested}))
        settings = [
            f"--Broker.{name}={value}"
            for name, value in self.settings.items()
            if name not in nested
        ]
        settings += [f"--config={config}"] * bool(nested)
        command = (
            sys.executable,
            "-m",
            "jupyter_gpufrac",
            "broker",
            *settings,
            *self.machine.settings,
        )
        self.process, self._log = self.machine.start(*command)
        until(self._answers, "the broker")

    def _answers(self):
        assert self.process.poll() is None, self.log
        try:
            return self.client.status()
        except BrokerAway:
            return None

    @property
    def helper(self):
        """The process that makes the checkpoint calls for the first card."""
        children = psutil.Process(self.process.pid).children()
        return next(child for child in children if child.cmdline()[-1].endswith("helper.py"))

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return self._log.read_text()

    @property
    def usable(self):
        return self.client.status()["gpus"][0]["memory_usable"]

    def claims(self, kind="notebook"):
        return [claim for claim in self.client.status()["claims"] if claim["kind"] == kind]

    def claim(self, size, limit=None, **more):
        """A notebook claim, which lasts as long as the test's own process."""
        share = read_share({"size": size, "limit": limit, **more})
        return Claim(self, self.client.create_claim(**more | share))

    def submit(self, size, *command, options=()):
        submitted = self.machine.gpufrac("submit", "--gpu", str(size), *options, "--", *command)
        assert submitted.returncode == 0, submitted.stderr
        return Job(self, submitted.stdout.strip())

    def train(self, size=0.8, options=()):
        (self.machine.folder / "finish").unlink(missing_ok=True)
        return self.submit(size, "python", "-c", JOB, options=options)

    def let_it_plan(self):
        """Return once the broker has planned at least once more: a tiny job has come and gone."""
        assert self.submit(0.03, "true").wait() == 0


class Claim:
    def __init__(self, broker, created):
        self._broker, self.id, self.environment = broker, created["id"], created["environment"]

    def __getitem__(self, key):
        return self._broker.client.claim(self.id)[key]

    def becomes(self, state):
        becomes(lambda: self["state"], state)

    def program(self, **added):
        return self._broker.machine.program(self.environment | added)

    def park(self):
        return self._broker.client.move("park", self.id)

    def resize(self, **change):
        return self._broker.client.resize(self.id, **change | read_share(change))

    def notes(self):
        return " ".join(process["note"] for process in self["processes"])


class Job:
    def __init__(self, broker, job_id):
        self._broker, self.id = broker, job_id

    @property
    def state(self):
        return self._broker.client.job(self.id)["state"]

    @property
    def output(self):
        return self._broker.client.logs(self.id).decode()

    def becomes(self, state):
        becomes(lambda: self.state, state)

    def working(self):
        """Wait for a `train` job to have filled its share, and give its pid."""

        def announcement():  # a framework may print warnings first
            found = re.search(r"^working as (\d+)\n", self.output, re.M)
            assert found or self.state != "failed", self.output
            return found

        return int(until(announcement, "the job to work")[1])

    def wait(self):
        return self._broker.machine.gpufrac("wait", self.id).returncode

    def finishes_right(self):
        (self._broker.machine.folder / "finish").touch()
        return self.wait() == 0 and "right" in self.output.splitlines()
