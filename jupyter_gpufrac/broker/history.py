"""What has happened on the node: recent events, and each user's GPU-hours."""

import time
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from ..client import Json
from ..policy.holdings import holdings
from ..policy.state import State
from ..units import GiB
from .ledger import Ledger
from .metrics import Metrics

HOUR = 3600
EVENTS_KEPT, HOURS_KEPT = 10_000, 2 * 366 * 24
METER_EVERY, STORE_EVERY = 5.0, 60.0
LONGEST_STEP = 60.0  # a broker that was stopped for longer does not know what happened meanwhile
MEASURES = ("guaranteed", "used", "lent", "borrowed")
PERIODS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m", "all": "all"}


class Event(NamedTuple):
    time: float
    kind: str
    gpu: str | None
    user: str
    claim: str
    size: int
    seconds: float


def _typical_resume(size: int) -> float:
    """From public figures for a large card."""
    return 0.8 + 0.12 * size / GiB


class History:
    def __init__(self, ledger: Ledger, metrics: Metrics) -> None:
        self._ledger, self._metrics = ledger, metrics
        self._at = self._stored_at = time.monotonic()
        self._rates: list[tuple[str, str, list[float]]] = []  # GPUs, by card and user
        self._unstored: dict[tuple[int, str], list[float]] = defaultdict(lambda: [0.0] * 4)
        self._resume_pace = 1.0
        self._metered: list[tuple[int, ...]] = []

    def note(
        self, kind: str, gpu: str | None, user: str, claim: str, size: int = 0, seconds: float = 0
    ) -> None:
        event = Event(time.time(), kind, gpu, user, claim, size, seconds)
        self._ledger.write("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)", event)
        self._metrics.count(kind, gpu, seconds)
        if kind == "resumed":
            self._resume_pace = seconds / _typical_resume(size)

    def expected_resume(self, size: int) -> float:
        return self._resume_pace * _typical_resume(size)

    def meter(self, state: State, users: Mapping[str, str]) -> None:
        """Charge the time since the last call as things stood then."""
        sizes: list[tuple[int, ...]] = [
            (claim.held, claim.shown, claim.guarantee) for claim in state.claims
        ]
        if sizes == self._metered and time.monotonic() - self._at < METER_EVERY:
            return
        self._accrue()
        self._rates, self._metered = [], sizes
        for gpu in state.gpus:
            claims = state.claims_on(gpu)
            for claim, holding in zip(claims, holdings(gpu, claims), strict=True):
                rates = [size / gpu.usable for size in vars(holding).values()]
                self._rates.append((gpu.uuid, users[claim.id], rates))
        if self._at - self._stored_at > STORE_EVERY:
            self.store()

    def _accrue(self) -> None:
        seconds, self._at = min(time.monotonic() - self._at, LONGEST_STEP), time.monotonic()
        hour = int(time.time() // HOUR)
        lent: dict[str, float] = defaultdict(float)
        for gpu, user, rates in self._rates:
            totals = self._unstored[hour, user]
            for index, rate in enumerate(rates):
                totals[index] += rate * seconds / HOUR
            lent[gpu] += rates[MEASURES.index("lent")] * seconds
        for gpu, gpu_seconds in lent.items():
            self._metrics.lend(gpu, gpu_seconds)

    def store(self) -> None:
        self._accrue()
        self._stored_at = self._at
        if not self._unstored:
            return
        added = ", ".join(f"{name} = {name} + excluded.{name}" for name in MEASURES)
        self._ledger.write(
            f"INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (hour, user) "
            f"DO UPDATE SET {added}",
            *((*key, *totals) for key, totals in self._unstored.items()),
        )
        self._unstored.clear()
        oldest_hour = int(time.time() // HOUR) - HOURS_KEPT
        self._ledger.write("DELETE FROM usage WHERE hour < ?", [oldest_hour])
        self._ledger.write(
            "DELETE FROM events WHERE rowid <= (SELECT max(rowid) FROM events) - ?", [EVENTS_KEPT]
        )

    async def events(self, user: str | None, limit: int) -> list[Json]:
        """The newest first."""
        rows = await self._ledger.read(
            "SELECT * FROM events WHERE ?1 IS NULL OR user = ?1 ORDER BY rowid DESC LIMIT ?2",
            [user, limit],
        )
        return [Event(*row)._asdict() for row in rows]

    async def usage(self, user: str | None, since: float, until: float, by: str) -> list[Json]:
        """By period in this machine's time zone, then by user."""
        self.store()
        sums = ", ".join(f"sum({name})" for name in MEASURES)
        rows = await self._ledger.read(
            f"SELECT date(hour * {HOUR}, 'unixepoch', 'localtime') AS day, user, {sums} FROM usage "
            "WHERE hour >= ?2 AND hour < ?3 AND (?1 IS NULL OR user = ?1) GROUP BY day, user",
            [user, since // HOUR, until / HOUR],
        )
        totals: dict[tuple[str, str], Json] = defaultdict(lambda: dict.fromkeys(MEASURES, 0.0))
        for day, name, *hours in rows:
            period = time.strftime(PERIODS[by], time.strptime(day, PERIODS["day"]))
            for measure, value in zip(MEASURES, hours, strict=True):
                totals[period, name][measure] += value
        return [{"period": p, "user": name, **totals[p, name]} for p, name in sorted(totals)]
