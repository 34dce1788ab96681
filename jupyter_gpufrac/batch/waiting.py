"""Follows jobs until they end, through restarts of the broker."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from ..clients.http import LONG_POLL, RESTART_PATIENCE, Client
from ..clients.job_wording import describe_counts
from ..clients.states import ENDED
from ..common.units import format_duration
from ..errors import BrokerAway, GPUFracError, NotFound, StillRunning, TooMuch
from .progress import Bar

if TYPE_CHECKING:
    from ..clients.wire import Job, JobProgress

RETRY_AFTER, REDRAW_EVERY = 0.2, 1.0


class Follower:
    """Asks the broker for news of jobs, and tells it whether this kernel is waiting for them."""

    def __init__(self, client: Client, patience: float) -> None:
        self._client = client
        self._patience = patience  # for a broker that is away
        self._away_since: float | None = None
        self._lends = False

    def news(self, ids: list[str], seconds: float, lends: bool) -> JobProgress | None:
        """Wait for one of the jobs to end. Return None if the broker has to be asked again."""
        lending = "continue" if self._lends else "begin"
        if not lends:
            lending = "end" if self._lends else ""
        self._lends = self._lends or lends
        try:
            news = self._client.progress(ids, seconds, lending or None)
        except (BrokerAway, TooMuch):
            self._away_since = self._away_since or time.monotonic()
            if time.monotonic() - self._away_since > self._patience:
                raise
            time.sleep(RETRY_AFTER)
            return None
        self._away_since = None
        self._lends = lends and len(news["ended"]) < len(ids)
        return news

    def stop_lending(self) -> None:
        if self._lends:
            self._lends = False
            with suppress(GPUFracError):
                self._client.progress([], 0, "end")


def until_ended(
    client: Client, jobs: Sequence[Job], timeout: float | None = None, progress: bool = True
) -> list[Job]:
    """Wait for all these jobs to end, and return them as they then are."""
    known = {job["id"]: job for job in jobs}
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    follower, bar = Follower(client, RESTART_PATIENCE), Bar()
    bar.is_seen = bar.is_seen and progress and any(job["state"] not in ENDED for job in jobs)

    def counts() -> Counter[str]:
        return Counter(job["state"] for job in known.values())

    try:
        while ids := [name for name, job in known.items() if job["state"] not in ENDED]:
            left = deadline - time.monotonic()
            if left <= 0:
                raise StillRunning(
                    f"Stopped waiting after {format_duration(timeout or 0)}, with "
                    f"{describe_counts(counts())}. The jobs go on."
                )
            bar.show(counts())
            news = follower.news(ids, min(left, REDRAW_EVERY if bar.is_seen else LONG_POLL), True)
            if news and news["forgotten"]:
                raise NotFound(f"The broker no longer knows job {news['forgotten'][0]}.")
            if news:
                for name in ids:
                    known[name] = {**known[name], "state": news["started"].get(name, "queued")}
                known.update({job["id"]: job for job in news["ended"]})
    finally:
        follower.stop_lending()
        bar.show(counts(), last=True)
    return list(known.values())
