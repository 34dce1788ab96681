"""The GPU-hours of each user or group in a chosen period, as a table, a chart and a CSV file."""

import io
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Any, NamedTuple

from ..clients.http import Client
from ..clients.usage_files import MEASURES, write_usage
from ..clients.wire import UsageRow
from ..errors import BadInput, GPUFracError, Unavailable
from .nodes import client_of, from_each, is_cluster

MEANINGS = {
    "used": "Memory that they had on the GPUs.",
    "computing": "The part of Used that was in processes doing GPU work.",
    "idle": "The part of Used that was in idle processes.",
    "guaranteed": "Memory that was guaranteed to them, whether or not they used it.",
    "borrowed": "Memory that they used beyond their guarantee.",
    "lent": "The part of their guarantee that others used.",
    "never_used": "Guarantees of servers and jobs that never had memory on a GPU in the period.",
}
MOST_COLOURS = 6
DAYS_KEPT = 2 * 366  # a broker forgets older usage
_DAY = timedelta(days=1)
Hours = dict[str, float]  # by measure


class Query(NamedTuple):
    """What a report covers. The first and the last day are both included."""

    first: date
    last: date
    per: str  # "user" or "group"
    measure: str  # what the chart shows


class Column(NamedTuple):
    """A day, week or month in the chart, with the hours of each of the chart's names."""

    label: str
    hours: list[float]


class Chart(NamedTuple):
    """Stacked columns. A last name of None stands for everyone else."""

    step: str
    names: list[str | None]
    columns: list[Column]
    top: float


class Unused(NamedTuple):
    """The hours of someone's guarantees, and how many of those they left empty."""

    name: str
    guaranteed: float
    empty: float
    lent: float
    never_used: float


@dataclass(frozen=True)
class Report:
    """The answer to a query."""

    query: Query
    daily: dict[tuple[str, str], Hours]  # by day and name
    totals: dict[str, Hours]  # by name, the heaviest first
    chart: Chart
    missing: dict[str, GPUFracError]  # the nodes that did not answer

    @property
    def unused(self) -> list[Unused]:
        """Those who left at least half of their guarantees empty, the most hours first."""
        rows = []
        for name, hours in self.totals.items():
            empty = hours["guaranteed"] - (hours["used"] - hours["borrowed"])
            empty = min(hours["guaranteed"], max(empty, hours["never_used"]))
            if empty >= hours["guaranteed"] / 2 > 0:
                rows.append(
                    Unused(name, hours["guaranteed"], empty, hours["lent"], hours["never_used"])
                )
        return sorted(rows, key=lambda row: -row.empty)


def periods(today: date) -> dict[str, tuple[date, date]]:
    """Return the first and last days of the periods that one click chooses."""
    monday, first = today - today.weekday() * _DAY, today.replace(day=1)
    return {
        "Today": (today, today),
        "Last 7 days": (today - 6 * _DAY, today),
        "Last week": (monday - 7 * _DAY, monday - _DAY),
        "This month": (first, today),
        "Last month": ((first - _DAY).replace(day=1), first - _DAY),
        "This year": (first.replace(month=1), today),
    }


def _parse_day(text: str) -> date:
    try:
        day = datetime.strptime(text, "%Y-%m-%d").date()
    except ValueError:
        day = None
    if day is None or not 2000 <= day.year < 3000:
        raise BadInput(f"{text[:40]!r} is not a date in use here. Write it as in 2027-01-31.")
    return day


def parse_query(first: str, last: str, per: str, measure: str, today: date) -> Query:
    """Read the fields of the form. By default a report is for each user in the last 7 days."""
    last_day = _parse_day(last) if last else today
    first_day = _parse_day(first) if first else last_day - 6 * _DAY
    if first_day > last_day:
        raise BadInput(f"The first day, {first_day}, is after the last day, {last_day}. Swap them.")
    if per not in ("", "user", "group"):
        raise BadInput(f"Usage cannot be shown for each {per[:40]!r}. Choose user or group.")
    if measure not in ("", *MEASURES):
        raise BadInput(f"The chart cannot show {measure[:40]!r}. Choose from its list.")
    return Query(first_day, last_day, per or "user", measure or "used")


def _summed(rows: Iterable[tuple[Any, Mapping[str, Any]]]) -> dict[Any, Hours]:
    sums: dict[Any, Hours] = defaultdict(lambda: dict.fromkeys(MEASURES, 0.0))
    for key, row in rows:
        for measure in MEASURES:
            sums[key][measure] += row.get(measure, 0)  # an older broker has fewer measures
    return dict(sums)


def _step_for(days: int) -> tuple[str, Callable[[date], str]]:
    """Choose what a column stands for, and how to label the column that a day is in."""
    if days <= 45:
        return "day", lambda day: f"{day:%b} {day.day}"
    if days <= 190:
        return "week", lambda day: f"{day - day.weekday() * _DAY:%b %d}"
    return "month", lambda day: f"{day:%b %Y}"


def _round_up(value: float) -> float:
    unit = 10.0 ** math.floor(math.log10(max(value, 0.01)))
    return next(unit * times for times in (1, 2, 3, 4, 6, 8, 10, 20) if unit * times >= value)


def _chart(
    query: Query, daily: dict[tuple[str, str], Hours], totals: dict[str, Hours], today: date
) -> Chart:
    first, last = max(query.first, today - DAYS_KEPT * _DAY), min(query.last, today)
    days = [first + number * _DAY for number in range((last - first).days + 1)]
    step, label_of = _step_for(len(days))
    names: list[str | None] = [name for name in totals if totals[name][query.measure] > 0]
    if len(names) > MOST_COLOURS + 1:
        names[MOST_COLOURS:] = [None]
    columns = {label_of(day): [0.0] * len(names) for day in days}
    for (day, name), hours in daily.items():
        if hours[query.measure] > 0:
            column = columns.setdefault(label_of(date.fromisoformat(day)), [0.0] * len(names))
            column[names.index(name if name in names else None)] += hours[query.measure]
    top = _round_up(max(map(sum, columns.values()), default=0))
    return Chart(step, names, [Column(*each) for each in columns.items()], top)


def report_of(
    query: Query, rows: Iterable[Mapping[str, Any]], missing: dict[str, GPUFracError], today: date
) -> Report:
    """Add up the daily rows of any number of nodes."""
    daily = _summed(((row["period"], row[query.per]), row) for row in rows)
    totals = _summed((name, hours) for (_, name), hours in daily.items())
    totals = dict(sorted(totals.items(), key=lambda item: (-item[1][query.measure], item[0])))
    return Report(query, daily, totals, _chart(query, daily, totals, today), missing)


def read_report(node: str, query: Query, today: date) -> Report:
    """Ask one node for its usage. In a cluster, an empty name stands for all the nodes."""

    def read(client: Client) -> list[UsageRow]:
        since, until = (
            datetime.combine(day, time()).timestamp() for day in (query.first, query.last + _DAY)
        )
        rows = client.usage(since=since, until=until, by="day", per=query.per)
        if rows and query.per not in rows[0]:
            raise Unavailable("Its broker is too old to report on groups. Upgrade and restart it.")
        return rows

    if node or not is_cluster():
        return report_of(query, read(client_of(node)), {}, today)
    answers = from_each(read)
    rows = [row for answer in answers.values() if isinstance(answer, list) for row in answer]
    missing = {name: error for name, error in answers.items() if isinstance(error, GPUFracError)}
    return report_of(query, rows, missing, today)


def as_csv(report: Report, daily: bool) -> bytes:
    """Return a row for each name, or for each day and name. Excel needs the byte order mark."""
    query, file = report.query, io.StringIO()
    period = f"{query.first} to {query.last}"
    hours = report.daily if daily else {(period, name): h for name, h in report.totals.items()}
    rows = ({"period": when, query.per: name, **hours[when, name]} for when, name in sorted(hours))
    write_usage(file, ("period", query.per), rows)
    return file.getvalue().encode("utf-8-sig", errors="replace")
