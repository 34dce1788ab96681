"""`asyncio.wait_for`, less its fault before Python 3.12.

There it swallows a cancellation that comes as the wait ends, so a cancelled loop goes on.
"""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


async def wait_for(work: Coroutine[Any, Any, T], seconds: float) -> T:
    task = asyncio.create_task(work)
    try:
        await asyncio.wait([task], timeout=max(0, seconds))
        if not task.done():
            raise asyncio.TimeoutError
        return task.result()
    finally:
        task.cancel()
