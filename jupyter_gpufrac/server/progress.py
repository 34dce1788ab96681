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
class _Line:
    """The one line under a cell that tells of all its waits."""

    cell: Json
    session: str
    since: float | None = None  # when the present wait began
    earlier: float = 0  # the seconds of the waits that are over
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    content: Json | None = None
    clears: int = 0  # how often the kernel had cleared its output when this was last shown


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
        self._lines: dict[str, _Line] = {}
        self._timer = PeriodicCallback(self._update, REDRAW_MS)
        feed.listeners.add(self._update)

    def _update(self) -> None:
        now, watches, processes = time.time(), self._feed.kernels.watches, self._feed.processes
        waiting = {p["kernel_id"]: p for p in processes if p["wait"] and p["kernel_id"]}
        for kernel, line in list(self._lines.items()):
            cell_has_ended = kernel not in watches or watches[kernel].cell != line.cell
            if cell_has_ended or kernel not in waiting:
                self._end_wait(kernel, line, now)
            if cell_has_ended:
                del self._lines[kernel]
        for kernel, process in waiting.items():
            if cell := watches[kernel].cell:
                line = self._lines.setdefault(kernel, _Line(cell, watches[kernel].session))
                self._continue_wait(kernel, line, process, now)
        if bool(waiting) != self._timer.is_running():
            (self._timer.start if waiting else self._timer.stop)()

    def _continue_wait(self, kernel: str, line: _Line, process: KernelProcess, now: float) -> None:
        line.since = line.since or now
        if now - line.since < SHOW_AFTER:
            return
        clears = self._feed.kernels.watches[kernel].clears
        if clears != line.clears:  # the line has gone with the cell's other output
            line.content, line.clears = None, clears
        self._show(kernel, line, *_words(process, line.earlier + now - line.since))

    def _end_wait(self, kernel: str, line: _Line, now: float) -> None:
        if line.since:
            line.earlier += now - line.since
            line.since = None
            if line.content:
                self._show(kernel, line, f"Waited {line.earlier:.1f} s for the GPU.")

    def _show(self, kernel: str, line: _Line, text: str, fraction: float | None = None) -> None:
        bar = "" if fraction is None else f'<progress value="{fraction:.2f}"></progress> '
        data = {"text/plain": text, "text/html": f"{bar}<small>{escape(text)}</small>"}
        content = {
            "data": data,
            "metadata": {"gpufrac": "wait"},
            "transient": {"display_id": line.id},
        }
        if content == line.content:
            return
        kind = "update_display_data" if line.content else "display_data"
        line.content = content
        for connection in _connections(kernel):
            message = connection.session.msg(kind, content, parent=line.cell)
            # JupyterLab takes a message from any other session for a sign of a restart.
            message["header"]["session"] = line.session
            connection.handle_outgoing_message("iopub", connection.session.serialize(message))


def _connections(kernel: str) -> list[Any]:
    """jupyter_server has no public list of them. Without this one, only the widget shows a wait."""
    every: Any = getattr(ZMQChannelsWebsocketConnection, "_open_sockets", ())
    return [c for c in list(every) if c.kernel_id == kernel and "iopub" in c.channels]
