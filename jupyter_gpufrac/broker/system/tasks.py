"""Work that goes on in the background, and that a broker finishes before it stops."""

import asyncio
import time
from collections.abc import Coroutine
from typing import Any

from .log import log

_running: set["asyncio.Task[None]"] = set()


def _forget(task: "asyncio.Task[None]") -> None:
    _running.discard(task)
    if not task.cancelled() and task.exception():
        log.error("A background task failed", exc_info=task.exception())


def spawn(work: Coroutine[Any, Any, None]) -> None:
    """Start a task. If it fails, the error is logged."""
    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(_forget)


async def finish_tasks(patience: float) -> None:
    """Wait for up to `patience` seconds until no task is left, including any that they start."""
    deadline = time.monotonic() + patience
    while _running and time.monotonic() < deadline:
        await asyncio.wait(_running, timeout=deadline - time.monotonic())
