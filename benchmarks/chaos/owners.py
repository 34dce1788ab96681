"""The owners of guarantees, and how long they had to wait."""

import os
import random
import re
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from jupyter_gpufrac.broker.claims import leftovers
from jupyter_gpufrac.broker.parking import quieting
from jupyter_gpufrac.local.jupyter_api import call
from jupyter_gpufrac.policy.model.transitions import LOAN_PARK_RETRY

from ..notebook import Server

MAX_WAIT = 30
# What promise 2 allows here, in seconds. One request can meet several of these, but each only once.
ALLOWED = {
    "work already queued": 2.0,
    "an idle capture": quieting.IDLE_CAPTURE + 2 * quieting.ONE_TRY,
    "a dead script's children": leftovers.GRACE + 1,
    "a grace run": MAX_WAIT / 10,
    "a Lock that fails": LOAN_PARK_RETRY,
    "moves, some of them delayed": 3.0,
}
BOUND = sum(ALLOWED.values())


class Outages:
    """The times in which nobody could be served: no broker, a halt, or gpufrac disabled."""

    def __init__(self) -> None:
        self._spans: list[list[float]] = []

    @contextmanager
    def during(self, since: float | None = None) -> Iterator[None]:
        self._spans.append(span := [since or time.monotonic(), float("inf")])
        try:
            yield
        finally:
            span[1] = time.monotonic()

    def without(self, began: float, ended: float) -> float:
        """The length of a wait, less these."""
        overlaps = (min(ended, end) - max(began, start) for start, end in self._spans[-100:])
        return max(0, ended - began - sum(overlap for overlap in overlaps if overlap > 0))


class Broken(Exception):
    pass


class Notebook(threading.Thread):
    """Someone who runs a cell now and then, and starts a kernel afresh when told to."""

    def __init__(self, server: Server, seed: int, outages: Outages, size: int) -> None:
        super().__init__(daemon=True)
        self._outages, self._size = outages, size
        self.waits: list[float] = []
        self._cell_began: float | None = None
        self._server, self._rng = server, random.Random(seed)
        self.pid: int | None = None  # of a kernel that is at work
        self.failure: Exception | None = None
        self._killed, self.done = False, threading.Event()
        self.start()

    @property
    def waited(self) -> float:
        """How long the cell that is running has taken so far."""
        began = self._cell_began
        return self._outages.without(began, time.monotonic()) if began else 0

    def kill(self) -> None:
        if pid := self.pid:
            self.pid, self._killed = None, True
            os.kill(pid, signal.SIGKILL)
            self._kernel.socket.abort()  # type: ignore[no-untyped-call]

    def _run(self, cell: str) -> str:
        self._cell_began = time.monotonic()
        try:
            output = self._kernel.run(cell)
            self.waits.append(self.waited)
        finally:
            self._cell_began = None
        if self.waits[-1] > BOUND:
            raise Broken(f"BROKEN: a cell of process {self.pid} waited {self.waits[-1]:.1f} s")
        return output

    def _work(self) -> None:
        numbers = self._rng.getrandbits(32), self._rng.randrange(self._size * 3 // 5, self._size)
        start = f"import os, checked; data = checked.Checked{numbers}; [os.getpid()]"
        self._kernel.run("0")  # the kernel's own start is no wait for the GPU
        self.pid = int(re.findall(r"\[(\d+)]", self._run(start))[0])  # beside a gate's words
        while True:
            last = self.done.wait(self._rng.uniform(0, 1.5))
            self._run("data.round()")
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
