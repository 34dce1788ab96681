"""Follows every kernel's cells on its own IOPub stream, with or without a browser.

The server's `execution_state` cannot be used: any other request that ends, such as a progress
bar's, turns it to idle while the cell still runs.
"""

import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

from ..clients.http import Json
from ..clients.wire_requests import KernelReport

# A message older than this has more likely come from a kernel that writes its dates wrongly.
MAX_DELAY = 2.0
RECONNECT_MS = 5


def _sent_at(header: Json) -> float:
    now = time.time()
    try:
        sent = datetime.fromisoformat(header["date"].replace("Z", "+00:00")).timestamp()
    except (KeyError, AttributeError, ValueError):
        return now
    return sent if now - MAX_DELAY < sent < now else now


class KernelWatch:
    """One life of one kernel: a restart gets a new watch."""

    def __init__(self, manager: Any, pid: int, changed: Callable[[], None]) -> None:
        self.pid = pid
        self._changed = changed
        self._session = manager.session
        # By subshell. Each runs one cell at a time, so a lost "idle" is fixed by the next cell.
        self._cells: dict[str | None, Json] = {}
        self.session, self.interrupted = "", False
        self.clears = 0  # how often a cell has cleared its output
        self._cell_at: float | None = None
        self._last_at: float | None = None
        self._stream = manager.connect_iopub()
        self._stream.on_recv(self._receive)
        # The kernel is not listening yet. At ZMQ's usual pace we could miss its first cell.
        socket, address = self._stream.socket, self._stream.socket.last_endpoint.decode()
        socket.reconnect_ivl, socket.reconnect_ivl_max = RECONNECT_MS, RECONNECT_MS * 4
        socket.disconnect(address)
        socket.connect(address)

    def close(self) -> None:
        self._stream.close()

    def _receive(self, frames: list[bytes]) -> None:
        _, (_, header, parent, _, content, *_) = self._session.feed_identities(frames)
        header = self._session.unpack(header)
        if header.get("msg_type") == "clear_output":
            self.clears += 1
        if header.get("msg_type") != "status":
            return
        parent = self._session.unpack(parent)
        if not parent or parent.get("msg_type") != "execute_request":
            return
        shell, self._last_at = parent.get("subshell_id"), _sent_at(header)
        if self._session.unpack(content).get("execution_state") == "busy":
            self._cells[shell], self._cell_at = parent, self._last_at
        elif self._cells.get(shell, {}).get("msg_id") == parent["msg_id"]:
            del self._cells[shell]
        self.session, self.interrupted = header.get("session", ""), False
        self._changed()

    def hint(self) -> None:
        """Someone is typing. To the broker that is a cell that may never use the GPU."""
        self._cell_at = self._last_at = time.time()
        self._changed()

    @property
    def cell(self) -> Json | None:
        """The header of the request that is running."""
        return next(iter(self._cells.values()), None)

    @property
    def report(self) -> KernelReport:
        busy = bool(self._cells)
        return {"pid": self.pid, "busy": busy, "cell_at": self._cell_at, "last_at": self._last_at}


class Kernels:
    """Keeps a watch on each of the server's kernels."""

    def __init__(self, kernel_manager: Any, changed: Callable[[], None]) -> None:
        self._manager = kernel_manager
        self.changed = changed
        self.watches: dict[str, KernelWatch] = {}

    def reconcile(self) -> None:
        """A kernel that is remote, or not yet launched, has no pid and is not followed."""
        managers = {key: self._manager.get_kernel(key) for key in self._manager.list_kernel_ids()}
        pids = {
            key: getattr(getattr(m, "provisioner", None), "pid", None)
            for key, m in managers.items()
        }
        for key in [key for key, watch in self.watches.items() if pids.get(key) != watch.pid]:
            self.watches.pop(key).close()
            self.changed()
        for key, pid in pids.items():
            if pid and key not in self.watches:
                self.watches[key] = KernelWatch(managers[key], pid, self.changed)
                self.changed()

    def close(self) -> None:
        while self.watches:
            self.watches.popitem()[1].close()

    @property
    def report(self) -> list[KernelReport]:
        return [watch.report for watch in self.watches.values()]
