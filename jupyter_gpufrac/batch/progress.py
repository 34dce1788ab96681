"""A progress bar for jobs, under a cell or on a terminal."""

from __future__ import annotations

import shutil
import sys
import time
import uuid
from collections.abc import Mapping
from html import escape

from ..clients.job_wording import describe_counts
from ..clients.states import ENDED
from ..common.units import format_duration
from .submission import kernel_shell

WIDTH, REDRAW_AFTER = 20, 0.2


class Bar:
    """Draws itself again in the same place. Where output goes to a file, it draws nothing."""

    def __init__(self) -> None:
        shell = kernel_shell()
        self._publisher = shell.display_pub if hasattr(shell, "kernel") else None
        self.is_seen = self._publisher is not None or sys.stderr.isatty()
        self._id = uuid.uuid4().hex
        self._began = time.monotonic()
        self._drawn_at: float | None = None

    def show(self, counts: Mapping[str, int], last: bool = False) -> None:
        now = time.monotonic()
        too_soon = self._drawn_at is not None and now - self._drawn_at < REDRAW_AFTER
        if not self.is_seen or (too_soon and not last):
            return
        ended, total = sum(counts.get(state, 0) for state in ENDED), sum(counts.values())
        text = f"{ended}/{total} ended after {format_duration(now - self._began)}"
        text += f": {describe_counts(counts)}"
        if self._publisher:
            html = f'<progress value="{ended}" max="{total}"></progress> {escape(text)}'
            self._publisher.publish(
                {"text/plain": text, "text/html": html},
                metadata={"gpufrac": "wait"},
                transient={"display_id": self._id},
                update=self._drawn_at is not None,
            )
        else:
            line = f"[{'#' * (WIDTH * ended // total):-<{WIDTH}}] {text}"
            line = line[: shutil.get_terminal_size().columns - 1]
            print(f"\r{line}\x1b[K", end="\n" if last else "", file=sys.stderr, flush=True)
        self._drawn_at = now
