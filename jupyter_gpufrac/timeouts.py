"""Waits that give up."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


async def wait_for(work: Coroutine[Any, Any, T], seconds: float) -> T:
    """Before Python 3.12, asyncio's own swallows a cancellation that comes as the wait ends."""
    task = asyncio.create_task(work)
    try:
        await asyncio.wait([task], timeout=max(0, seconds))
        if not task.done():
            raise asyncio.TimeoutError
        return task.result()
    finally:
        task.cancel()


async def until(condition: Callable[[], object], changed: asyncio.Event, patience: float) -> None:
    """Or until the patience has run out. It is looked at whenever `changed` is set."""
    deadline = time.monotonic() + patience
    with suppress(asyncio.TimeoutError):
        while not condition():
            changed.clear()
            await wait_for(changed.wait(), deadline - time.monotonic())
