"""Waits that give up."""

import asyncio
from collections.abc import Callable, Coroutine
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
    """Wait until the condition holds, or the patience has run out.

    The condition is tested whenever `changed` is set. Several waiters can share that event, because
    each is on its list before any other gets the chance to clear it.
    """
    expired = False

    def expire() -> None:
        nonlocal expired
        expired = True
        changed.set()

    timer = asyncio.get_running_loop().call_later(max(0, patience), expire)
    try:
        while not (condition() or expired):
            changed.clear()
            await changed.wait()
    finally:
        timer.cancel()
