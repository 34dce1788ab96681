"""Follows the broker's view of this server's claim and jobs, for the widget and for progress."""

import asyncio
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from ..clients.http import Client
from ..clients.wire import KernelProcess, Process, Watched, WidgetState
from ..common import environment
from ..errors import GPUFracError
from .kernels import Kernels

RETRY_EVERY = 1.0
# What is shown once gpufrac has been disabled, and the broker has been stopped.
GONE: Watched = {"claim": None, "jobs": [], "arrays": [], "mode": "disabled", "version": ""}
HISTORY_SECONDS, HISTORY_STEP = 600, 2


def _next_view(version: str) -> tuple[Watched | None, str]:
    """Return the broker's next answer, or None and what is wrong with this server's settings."""
    try:
        client = Client()
    except GPUFracError as error:
        return None, str(error)
    try:
        return client.watch(version), ""
    except GPUFracError:
        return GONE if client.is_off else None, ""


class Feed:
    """Keeps the broker's last answer, and calls its listeners when that changes."""

    def __init__(self, kernels: Kernels, root: str) -> None:
        self._root = root
        self.kernels = kernels
        self.listeners: set[Callable[[], None]] = set()
        self._view: Watched = {**GONE, "mode": "manage"}
        self.known = False  # the broker has answered, or has been found to be away
        self._link: Literal["up", "no broker"] = "up"
        self._problem = ""  # why no broker can even be asked
        self._history: deque[tuple[float, int, int]] = deque()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        """A daemon thread, since a pool's would hold up the server's exit for a whole long poll."""
        if self._thread is None:
            loop = asyncio.get_running_loop()
            self._thread = threading.Thread(target=self._follow, args=[loop], daemon=True)
            self._thread.start()

    def _follow(self, loop: asyncio.AbstractEventLoop) -> None:
        version = ""
        with suppress(RuntimeError):  # the loop has closed
            while True:
                view, problem = _next_view(version)
                if view is None or view is GONE:
                    loop.call_soon_threadsafe(self._take, view, problem)
                    version = ""
                    time.sleep(RETRY_EVERY)
                elif version != view["version"]:
                    version = view["version"]
                    loop.call_soon_threadsafe(self._take, view, problem)

    def _take(self, view: Watched | None, problem: str) -> None:
        unchanged = self._link == "no broker" if view is None else view is self._view
        if unchanged and problem == self._problem:
            return
        self._problem = problem
        if view and self._link == "no broker":
            self.kernels.changed()  # a new broker knows nothing of them
        self._view = view or self._view
        self._link = "up" if view else "no broker"
        self.known = True
        if claim := self._view["claim"]:
            self._sample(time.time(), claim["used"], claim["parked"])
        self.announce()

    def _sample(self, now: float, used: int, parked: int) -> None:
        history = self._history
        if history and history[-1][1:] == (used, parked):
            return
        if len(history) > 1 and now - history[-2][0] < HISTORY_STEP:
            history.pop()
        history.append((now, used, parked))
        while len(history) > 1 and history[1][0] < now - HISTORY_SECONDS:
            history.popleft()

    def announce(self) -> None:
        for listener in list(self.listeners):
            listener()

    @property
    def processes(self) -> list[KernelProcess]:
        claim = self._view["claim"]
        return [self._with_kernel(process) for process in claim["processes"]] if claim else []

    @property
    def state(self) -> WidgetState:
        claim = self._view["claim"]
        return {
            "link": self._link,
            "problem": self._problem,
            "mode": self._view["mode"],
            "now": time.time(),
            "may_take_share": environment.TICKET in os.environ,
            "claim": {**claim, "processes": [*self.processes]} if claim else None,
            # A job's command can be a whole cell, and the widget does not show it.
            "jobs": [{**job, "command": []} for job in self._view["jobs"]],
            "arrays": self._view.get("arrays", []),
            "root": self._root,
            "history": list(self._history),
        }

    def _with_kernel(self, process: Process) -> KernelProcess:
        for kernel_id, watch in self.kernels.watches.items():
            if watch.pid == process["kernel"]:
                return {**process, "kernel_id": kernel_id, "interrupted": watch.interrupted}
        return {**process, "kernel_id": None, "interrupted": False}
