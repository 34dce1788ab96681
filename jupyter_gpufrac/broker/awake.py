"""The driver moves a process on that process's own threads, so one that is stopped would hang."""

import asyncio
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from . import procfs
from .records import ProcessRecord

LOOK_EVERY = 0.05


@asynccontextmanager
async def kept_awake(process: ProcessRecord) -> AsyncIterator[None]:
    """Let it run through the block though it is, or gets, suspended; then suspend it again."""
    woken = False

    def wake() -> None:
        nonlocal woken
        if procfs.suspended(process.pid):
            woken = True
            procfs.send(process.id, signal.SIGCONT)

    async def watch() -> None:
        while True:
            await asyncio.sleep(LOOK_EVERY)
            wake()

    wake()
    watcher = asyncio.create_task(watch())
    try:
        yield
    finally:
        watcher.cancel()
        if woken:
            procfs.send(process.id, signal.SIGSTOP)
