"""What has happened on the node: recent events, and each user's GPU-hours."""

import shlex
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple, cast

from ...clients import wire
from ...policy.jobs.queue import faded
from ...policy.memory.accounting import holdings
from ...policy.model.state import Claim, Phase, State
from ..devices.outsiders import Outsider
from ..store.ledger import Ledger
from ..store.records import ClaimRecord, JobRecord
from .activity import Stints
from .events import Events
from .metrics import Metrics

HOUR = 3600
HOURS_KEPT = 2 * 366 * 24
METER_EVERY, STORE_EVERY = 1.5, 60.0
LONGEST_STEP = 60.0  # a broker that was stopped for longer does not know what happened meanwhile
MEASURES = ("guaranteed", "used", "lent", "borrowed", "idle", "computing")
COMPUTING_FOR = 3.0  # after its last GPU work, since NVML is asked only each second
SUBJECTS = ("user", "group", "job")
PERIODS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m", "all": "all"}


class Account(NamedTuple):
    """Something that GPU-hours are put down to, apart from a user: a server, a job or a group."""

    kind: str
    id: str
    user: str
    name: str = ""


def _accounts_of(claim: ClaimRecord, jobs: Mapping[str, JobRecord]) -> list[Account]:
    job = jobs.get(claim.id)
    name = (job.name or shlex.join(job.command))[:200] if job else claim.external
    kind = "job" if claim.kind == "job" else "server"
    groups = (Account("group", group, claim.user) for group in claim.groups)
    return [Account(kind, claim.id, claim.user, name), *groups]


def _period_of(day: str, by: str) -> str:
    return time.strftime(PERIODS[by], time.strptime(day, PERIODS["day"]))


class History:
    """Records events and use, in the ledger and in the metrics."""

    def __init__(self, ledger: Ledger, indices: dict[str, int], idle_after: float) -> None:
        self._ledger = ledger
        self._idle_after = idle_after
        self.metrics = Metrics(indices)
        self.events = Events(ledger, self.metrics)
        self._at = self._metered_at = self._stored_at = time.monotonic()
        self._rates: list[tuple[str, str, list[Account], list[float]]] = []  # by GPU and user
        self._unstored: dict[tuple[int, str | Account], list[float]] = defaultdict(
            lambda: [0.0] * len(MEASURES)
        )
        self.recent_use: dict[str, float] = defaultdict(float)  # GPU-hours borrowed, as they fade
        self._faded_at = self._at
        for user, hour, hours in ledger.recent_borrowing(time.time() // HOUR - 14 * 24):
            self.recent_use[user] += faded(hours, max(0, time.time() - (hour + 1) * HOUR))
        self.stints = Stints(ledger)
        self._metered: list[object] = []

    def meter(
        self,
        state: State,
        records: Mapping[str, ClaimRecord],
        jobs: Mapping[str, JobRecord],
        outsiders: Mapping[tuple[str, int], Outsider],
    ) -> None:
        """Charge the time since the last call as things stood then."""
        sizes: list[object] = [(c.held, c.shown, c.guarantee) for c in state.claims]
        sizes += [outsider.used for outsider in outsiders.values()]
        if sizes == self._metered and time.monotonic() - self._metered_at < METER_EVERY:
            return
        self._accrue()
        self.stints.note(records, outsiders)
        self._rates, self._metered, self._metered_at = [], sizes, self._at
        for gpu in state.gpus:
            claims = state.claims_on(gpu)
            rows = [
                (
                    c.user,
                    _accounts_of(records[c.id], jobs),
                    [*vars(held).values(), *self._by_work(records[c.id], c)],
                )
                for c, held in zip(claims, holdings(gpu, claims), strict=True)
            ]
            for o in (outsider for (uuid, _), outsider in outsiders.items() if uuid == gpu.uuid):
                rest = self._at - o.worked_at
                idle = o.used if rest >= self._idle_after else 0
                computing = o.used if rest < COMPUTING_FOR else 0
                rows.append((o.user, [], [0, o.used, 0, 0, idle, computing]))
            for user, accounts, sizes_held in rows:
                self._rates.append((gpu.uuid, user, accounts, [n / gpu.usable for n in sizes_held]))
        if self._at - self._stored_at > STORE_EVERY:
            self.store()

    def _by_work(self, record: ClaimRecord, claim: Claim) -> tuple[int, int]:
        """What it has on the GPU that is idle, and that is computing."""
        idle = computing = 0
        idle_after = self._idle_after if record.idle_after is None else record.idle_after
        for kept, process in zip(record.processes, claim.processes, strict=False):
            if process.phase is Phase.RUNNING and process.activity.idle(idle_after, self._at):
                idle += process.used
            elif process.phase is Phase.RUNNING and self._at - kept.worked_at < COMPUTING_FOR:
                computing += process.used
        return idle // claim.count, computing // claim.count

    def _accrue(self) -> None:
        seconds, self._at = min(time.monotonic() - self._at, LONGEST_STEP), time.monotonic()
        hour = int(time.time() // HOUR)
        lent: dict[str, float] = defaultdict(float)
        for gpu, user, accounts, rates in self._rates:
            whose: list[str | Account] = [user, *accounts]
            for totals in (self._unstored[hour, each] for each in whose):
                for index, rate in enumerate(rates):
                    totals[index] += rate * seconds / HOUR
            self.recent_use[user] += rates[MEASURES.index("borrowed")] * seconds / HOUR
            lent[gpu] += rates[MEASURES.index("lent")] * seconds
        for gpu, gpu_seconds in lent.items():
            self.metrics.lend(gpu, gpu_seconds)

    def store(self) -> None:
        self._accrue()
        self._stored_at = self._at
        for user, hours in self.recent_use.items():
            self.recent_use[user] = faded(hours, self._at - self._faded_at)
        self._faded_at = self._at
        self.stints.store()
        self.events.forget_the_oldest()
        if not self._unstored:
            return
        added = ", ".join(f"{name} = {name} + excluded.{name}" for name in MEASURES)
        of_users, of_accounts = [], []
        for (hour, whose), totals in self._unstored.items():
            if isinstance(whose, Account):
                of_accounts.append((whose.kind, hour, *whose[1:], *totals))
            else:
                of_users.append((hour, whose, *totals))
        self._unstored.clear()
        self._ledger.write(
            f"INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (hour, user) "
            f"DO UPDATE SET {added}",
            *of_users,
        )
        self._ledger.write(
            f"INSERT INTO usage_of VALUES ({', '.join('?' * 11)}) "
            f"ON CONFLICT (kind, hour, id, user) DO UPDATE SET {added}",
            *of_accounts,
        )
        oldest_hour = int(time.time() // HOUR) - HOURS_KEPT
        self._ledger.write("DELETE FROM usage WHERE hour < ?", [oldest_hour])
        self._ledger.write(
            "DELETE FROM usage_of WHERE kind = ? AND hour < ?",
            *([kind, oldest_hour] for kind in ("server", "job", "group")),
        )

    async def usage(
        self, user: str | None, since: float, until: float, by: str, per: str = "user"
    ) -> list[wire.UsageRow]:
        """By period in this machine's time zone, then by user, group or job."""
        self.store()
        values = [user, since // HOUR, until / HOUR]
        totals: dict[tuple[str, ...], dict[str, float]] = defaultdict(
            lambda: dict.fromkeys((*MEASURES, "never_used"), 0.0)
        )
        whose, source = _SOURCES[per]
        sums = ", ".join(f"sum({name})" for name in MEASURES)
        for day, *row in await self._ledger.read(
            f"SELECT {_DAY}, {whose}, {sums} FROM {source} AND {_IN_RANGE} GROUP BY 1, 2, 3, 4",
            values,
        ):
            for measure, value in zip(MEASURES, row[3:], strict=True):
                totals[(_period_of(day, by), *row[:3])][measure] += value
        for day, *row in await self._ledger.read(_never_used(per), values):
            totals[(_period_of(day, by), *row[:3])]["never_used"] += row[3]
        keys = sorted(totals, key=lambda key: (key[0], len(key[2]) * (per == "job"), *key[2:], key))
        return [_usage_row(per, key, totals[key]) for key in keys]


_DAY = f"date(hour * {HOUR}, 'unixepoch', 'localtime')"
_IN_RANGE = "hour >= ?2 AND hour < ?3 AND (?1 IS NULL OR user = ?1)"
# For each kind of report: the columns that give a row's user, id and name, and where its rows are.
_SOURCES = {
    "user": ("user, '', ''", "usage WHERE 1"),
    "group": ("'', id, ''", "usage_of WHERE kind = 'group'"),
    "job": ("user, id, name", "usage_of WHERE kind = 'job'"),
}


def _never_used(per: str) -> str:
    """Return a query for the guarantees of claims that had no GPU memory in the whole range."""
    claims = f"usage_of WHERE kind IN ('server', 'job') AND {_IN_RANGE}"
    unused = f"SELECT id FROM {claims} GROUP BY id HAVING sum(used) = 0"
    hours = f"SELECT * FROM {claims} AND guaranteed > 0 AND id IN ({unused})"
    source = f"({hours}) WHERE kind = 'job'" if per == "job" else f"({hours})"
    if per == "group":
        members = f"SELECT hour, user, id FROM usage_of WHERE kind = 'group' AND {_IN_RANGE}"
        source = (
            f"(SELECT hour, user, guaranteed FROM ({hours})) JOIN ({members}) USING (hour, user)"
        )
    return f"SELECT {_DAY}, {_SOURCES[per][0]}, sum(guaranteed) FROM {source} GROUP BY 1, 2, 3, 4"


def _usage_row(per: str, key: tuple[str, ...], hours: dict[str, float]) -> wire.UsageRow:
    period, user, own_id, name = key
    whose = {"user": {}, "group": {"group": own_id}, "job": {"job": own_id, "name": name}}[per]
    return cast(wire.UsageRow, {"period": period, "user": user, **whose, **hours})
