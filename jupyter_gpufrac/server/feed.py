"""Follows the broker's view of this server's claim and jobs, for the widget and for progress."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from ..clients.http import Client, Json
from ..errors import GPUFracError
from .kernels import Kernels

RETRY_EVERY = 1.0
GONE: Json = {"claim": None, "jobs": [], "mode": "disabled"}  # and the broker has been stopped
HISTORY_SECONDS, HISTORY_STEP = 600, 2


class Feed:
    def __init__(self, kernels: Kernels) -> None:
        self.kernels = kernels
        self.listeners: set[Callable[[], None]] = set()
        self._view: Json = {"claim": None, "jobs": []}
        self._link = ""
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
                try:
                    view = Client().watch(version)
                except GPUFracError:
                    loop.call_soon_threadsafe(self._take, GONE if Client().is_off else None)
                    version = ""
                    time.sleep(RETRY_EVERY)
                    continue
                if version != (version := view["version"]):
                    loop.call_soon_threadsafe(self._take, view)

    def _take(self, view: Json | None) -> None:
        if (view is None and self._link == "no broker") or view is self._view:
            return
        if view and self._link == "no broker":
            self.kernels.changed()  # a new broker knows nothing of them
        self._view, self._link = view or self._view, "up" if view else "no broker"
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
    def known(self) -> bool:
        return bool(self._link)

    @property
    def state(self) -> Json:
        """As labextension/src/model.ts reads it."""
        if claim := self._view["claim"]:
            claim = {**claim, "processes": [self._process(p) for p in claim["processes"]]}
        return {
            "link": self._link,
            "mode": self._view.get("mode", "manage"),
            "now": time.time(),
            "claim": claim,
            "jobs": [
                {k: v for k, v in job.items() if k != "command"} for job in self._view["jobs"]
            ],
            "history": list(self._history),
        }

    def _process(self, process: Json) -> Json:
        watches = self.kernels.watches.items()
        key, watch = next(((k, w) for k, w in watches if w.pid == process["kernel"]), (None, None))
        return {**process, "kernel_id": key, "interrupted": bool(watch and watch.interrupted)}
