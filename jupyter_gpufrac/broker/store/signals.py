"""How the parts of the broker hear that something has changed."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from ...common.timeouts import until, wait_for

PLAN_PATIENCE = 0.5


class Signals:
    """Wakes the planning loop, requests that wait for a condition, and users' watchers."""

    def __init__(self) -> None:
        self.stopping = False  # the broker is shutting down, so no more plans will be made
        self.needs_plan = asyncio.Event()
        self.hurried: set[str] = set()  # the GPUs on which a CUDA call has begun to wait
        self.awaiting_a_plan: list[tuple[str, asyncio.Event]] = []  # each for one GPU
        self._changed = asyncio.Event()
        self._watchers: dict[str, asyncio.Event] = defaultdict(asyncio.Event)

    def next_change_of(self, user: str) -> asyncio.Event:
        """Return an event that is set when something of this user's may have changed."""
        return self._watchers[user]

    def tell(self, user: str) -> None:
        """Have this user's watchers look again."""
        if user in self._watchers:
            self._watchers.pop(user).set()

    def tell_everyone(self) -> None:
        for user in list(self._watchers):
            self.tell(user)

    def wake(self) -> None:
        """Ask for a new plan, and have everyone in `until` check their condition."""
        self.needs_plan.set()
        self._changed.set()

    async def until(self, condition: Callable[[], object], patience: float) -> bool:
        """Wait for a condition, for up to `patience` seconds, and say whether it holds."""
        await until(condition, self._changed, patience)
        return bool(condition())

    async def replanned(self, gpu: str) -> None:
        """Wait until a plan has been made from how things stand now, and has been acted on."""
        if self.stopping:
            return
        planned = asyncio.Event()
        self.awaiting_a_plan.append((gpu, planned))
        self.wake()
        with suppress(asyncio.TimeoutError):
            await wait_for(planned.wait(), PLAN_PATIENCE)
