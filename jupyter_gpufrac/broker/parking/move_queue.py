"""A GPU has one move at a time. This decides which goes next."""

import asyncio
import heapq
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from itertools import count

from ...policy.model.transitions import Priority


class MoveQueue:
    """A lock that the most urgent move gets first."""

    def __init__(self, replanned: Callable[[], Awaitable[None]]) -> None:
        self._replanned = replanned
        self._waiting: list[tuple[Priority, int, asyncio.Event]] = []
        self._numbers = count()
        self._busy = False

    @asynccontextmanager
    async def lock(self, priority: Priority) -> AsyncIterator[None]:
        if self._busy:
            called = asyncio.Event()
            heapq.heappush(self._waiting, (priority, next(self._numbers), called))
            await called.wait()
        self._busy = True
        try:
            yield
        finally:
            await self._pass_on()

    async def _pass_on(self) -> None:
        """Moves that have had to wait may no longer be needed. A fresh plan calls those off."""
        if self._waiting and self._waiting[0][0] is not Priority.OWNERS_RESUME:
            await self._replanned()
        if self._waiting:
            heapq.heappop(self._waiting)[2].set()
        else:
            self._busy = False
