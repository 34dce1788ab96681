"""Shows a long wait for the GPU under the cell that waits.

The kernel cannot: a blocked CUDA call may hold Python's lock. So the server writes a display into
the kernel's websockets itself, as if from that cell. It needs no extension in the front end.
"""

import time
import uuid
from dataclasses import dataclass, field
from html import escape
from typing import Any

from jupyter_server.services.kernels.connection.channels import ZMQChannelsWebsocketConnection
from tornado.ioloop import PeriodicCallback

from ..clients.http import Json
from ..clients.states import awaited
from ..clients.wire import KernelProcess
from ..common.units import format_size
from .feed import Feed

SHOW_AFTER, REDRAW_MS = 1.0, 250


@dataclass
class _Shown:
    cell: Json
    session: str
    since: float
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    content: Json | None = None


def _words(process: KernelProcess, waited: float) -> tuple[str, float | None]:
    wait, fraction = process["wait"], None
    assert wait
    if wait["for"] == "resume":
        fraction = min(0.95, (time.time() - wait["since"]) / (wait["expected"] or 0.001))
        text = f"Bringing {format_size(process['used'])} back to the GPU: about {fraction:.0%}."
    elif wait["for"] == "line":
        text = f"Notebooks take turns on this GPU. You are number {wait['place']} in line."
    else:
        text = f"This cell has waited {waited:.0f} s for {awaited(wait['for'])}."
    if process["interrupted"]:
        text += " Your interrupt takes effect after that."
    return text, fraction


class Progress:
    """Keeps the display under each waiting cell up to date."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._shown: dict[str, _Shown] = {}
        self._timer = PeriodicCallback(self._update, REDRAW_MS)
        feed.listeners.add(self._update)

    def _update(self) -> None:
        now, watches, processes = time.time(), self._feed.kernels.watches, self._feed.processes
        waiting = {p["kernel_id"]: p for p in processes if p["wait"] and p["kernel_id"]}
        for kernel, shown in list(self._shown.items()):
            if kernel not in waiting or watches[kernel].cell != shown.cell:
                del self._shown[kernel]
                if shown.content:
                    self._show(kernel, shown, f"Waited {now - shown.since:.1f} s for the GPU.")
        for kernel, process in waiting.items():
            if cell := watches[kernel].cell:
                shown = self._shown.setdefault(kernel, _Shown(cell, watches[kernel].session, now))
                if now - shown.since >= SHOW_AFTER:
                    self._show(kernel, shown, *_words(process, now - shown.since))
        if bool(waiting) != self._timer.is_running():
            (self._timer.start if waiting else self._timer.stop)()

    def _show(self, kernel: str, shown: _Shown, text: str, fraction: float | None = None) -> None:
        bar = "" if fraction is None else f'<progress value="{fraction:.2f}"></progress> '
        data = {"text/plain": text, "text/html": f"{bar}<small>{escape(text)}</small>"}
        content = {
            "data": data,
            "metadata": {"gpufrac": "wait"},
            "transient": {"display_id": shown.id},
        }
        if content == shown.content:
            return
        kind = "update_display_data" if shown.content else "display_data"
        shown.content = content
        for connection in _connections(kernel):
            message = connection.session.msg(kind, content, parent=shown.cell)
            # JupyterLab takes a message from any other session for a sign of a restart.
            message["header"]["session"] = shown.session
            connection.handle_outgoing_message("iopub", connection.session.serialize(message))


def _connections(kernel: str) -> list[Any]:
    """jupyter_server has no public list of them. Without this one, only the widget shows a wait."""
    every: Any = getattr(ZMQChannelsWebsocketConnection, "_open_sockets", ())
    return [c for c in list(every) if c.kernel_id == kernel and "iopub" in c.channels]
