"""A machine with GPUs, real or simulated, and the processes that a test starts on it."""

import json
import os
import select
import subprocess
import sys
import textwrap
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import psutil

from jupyter_gpufrac.common import environment
from jupyter_gpufrac.local.stack import copy_tour
from jupyter_gpufrac.simulator import simulated

from .broker import Broker
from .waiting import PATIENCE, until

GPUFRAC = str(Path(sys.executable).with_name("gpufrac"))
PUPPET = str(Path(__file__).with_name("puppet.py"))


class ProgramError(Exception):
    pass


class Program:
    """A Python process with cuda-bindings loaded. `program("1 + 1")` gives 2."""

    def __init__(self, process, log):
        self.process, self.pid, self._log = process, process.pid, log

    def begin(self, source):
        self.process.stdin.write(json.dumps(textwrap.dedent(source)) + "\n")
        self.process.stdin.flush()

    def answered(self, patience=0):
        return bool(select.select([self.process.stdout], [], [], patience)[0])

    def load(self, name):
        """Run a file of tests/support there."""
        self(Path(__file__).with_name(name).read_text())
        return self

    def result(self):
        assert self.answered(PATIENCE), "the program is blocked"
        line = self.process.stdout.readline()
        assert line, f"the program died: {self.stderr}"
        answer = json.loads(line)
        if "error" in answer:
            raise ProgramError(answer["error"])
        return answer["value"]

    def __call__(self, source):
        self.begin(source)
        return self.result()

    def fill(self, size):
        """Put `data` on the GPU, and give its checksum."""
        return self(
            f"gpu = Gpu(); data = Array(gpu, {size}); data.step(os.getpid()); data.checksum()"
        )

    @property
    def stderr(self):
        return self._log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()


class Fault:
    def __init__(self, path, order):
        self._path, self._hits = path, path.with_name(f"{path.name}.hit")
        self._hits.unlink(missing_ok=True)
        path.write_text(order)

    @property
    def pids(self):
        return [int(pid) for pid in self._hits.read_text().split()] if self._hits.exists() else []

    @property
    def hits(self):
        return len(self.pids)

    def struck(self):
        until(lambda: self.hits, f"a call of {self._path.name}")
        return self

    def lift(self):
        self._path.unlink(missing_ok=True)


class Machine:
    def __init__(self, folder, gpus, exits):
        self.folder, self._exits, self._count = folder, exits, 0
        self.socket = str(folder / "broker.sock")
        variables = exits.enter_context(simulated(gpus, faults=True)) if gpus else dict(os.environ)
        self.environment = variables | {
            "GPUFRAC_SOCKET": self.socket,
            "STARTED_BY_TEST": self.socket,
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "JUPYTER_CONFIG_DIR": str(folder / "config"),
            "JUPYTER_DATA_DIR": str(folder / "data"),
            "XDG_CACHE_HOME": str(folder / "cache"),
            "PYTHONUNBUFFERED": None,
            "IPYTHONDIR": str(folder / "ipython"),
            "PYTHONPATH": str(folder / "site"),
            "PYTHONDONTWRITEBYTECODE": None,
        }
        # jsonschema does without this, which would add four seconds to each server's start.
        (folder / "site").mkdir()
        (folder / "site/rfc3987_syntax.py").write_text("raise ImportError")
        self.settings = [] if gpus else ["--Broker.gpus=0"]
        copy_tour(folder)
        exits.callback(self._end_everything)

    def start(self, *command, added=None, **options):
        """Returns the process, and the file that gets what it prints."""
        self._count += 1
        log = self.folder / f"{self._count}.log"
        with log.open("w") as file:
            options = {"stdout": file, "stderr": file, "cwd": self.folder, "text": True} | options
            process = subprocess.Popen(command, env=self.variables(added), **options)
        self._exits.callback(_close, process)
        return process, log

    def variables(self, added=None):
        extended = environment.extend(self.environment, added or {})
        return {name: value for name, value in extended.items() if value is not None}

    def run(self, *command, added=None, **options):
        options = {"cwd": self.folder, "timeout": PATIENCE, "text": True} | options
        return subprocess.run(command, env=self.variables(added), capture_output=True, **options)

    def gpufrac(self, *words, **options):
        return self.run(GPUFRAC, *words, **options)

    def program(self, added=None, prefix=()):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return Program(*self.start(*prefix, sys.executable, PUPPET, added=added, **pipes))

    def fault(self, point, order):
        return Fault(Path(self.environment["GPUFRAC_SIM"], "faults", point), order)

    def broker(self, **settings):
        return Broker(self, settings)

    @cached_property
    def observer(self):
        """Outside any claim, with no context."""
        return self.program()

    def on_card(self, index=0):
        """Bytes by pid, from NVML."""
        return dict(self.observer(f"card_processes({index})"))

    @cached_property
    def total(self):
        return self.observer("card_memory().total")

    def processes(self):
        """All that the test started, however deep or orphaned: they carry its socket's path."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if self.socket in map(process.environ().get, ("GPUFRAC_SOCKET", "STARTED_BY_TEST")):
                    found.append(process)
        return found

    def _end_everything(self):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        for log in sorted(self.folder.glob("*.log")):
            print(f"--- {log.name}\n{log.read_text(errors='replace')[-6000:]}")


def _close(process):
    process.kill()
    process.wait()
    for pipe in (process.stdin, process.stdout):
        with suppress(OSError, AttributeError):
            pipe.close()
