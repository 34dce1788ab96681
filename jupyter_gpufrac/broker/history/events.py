"""What has happened to each process, claim and job, why, and for whom.

The ledger's table `events` has the columns that the first release reads. `event_details` has every
event again with its reason, and also the extra kinds, which only a reader who asks for them gets.
"""

import time
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from ..store.ledger import Ledger, Statement
from ..store.records import ClaimRecord, Reason
from .metrics import Metrics

EVENTS_KEPT = 10_000  # of the extra kinds, and as many of the others
EXTRA_KINDS = ("attached", "exited", "moved", "waited", "shared")
SHORTEST_SPAN = 1.0


class Event(NamedTuple):
    """Something that has happened."""

    time: float
    kind: str
    gpu: str | None
    user: str
    claim: str
    size: int
    seconds: float
    reason: Reason


class Span(NamedTuple):
    """A wait that is still going on, or a time of sharing a GPU. It ends as an event."""

    kind: str
    gpu: str | None
    user: str
    claim: str
    since: float  # monotonic
    reason: Reason

    def until_now(self) -> Event:
        seconds = time.monotonic() - self.since
        return Event(
            time.time(), self.kind, self.gpu, self.user, self.claim, 0, seconds, self.reason
        )


_WHICH = "(?1 IS NULL OR user = ?1) AND time >= ?2"
_PLAIN = (
    "SELECT e.*, coalesce(d.why, ''), coalesce(d.cause, ''), d.for_user "
    f"FROM (SELECT * FROM events WHERE {_WHICH} ORDER BY rowid DESC LIMIT ?3) e "
    "LEFT JOIN event_details d USING (time, claim, kind)"
)
_EXTRA = f"SELECT * FROM event_details WHERE kind IN {EXTRA_KINDS} AND {_WHICH}"


class Events:
    """Writes events to the ledger, counts them in the metrics, and reads them back."""

    def __init__(self, ledger: Ledger, metrics: Metrics) -> None:
        self._ledger = ledger
        self._metrics = metrics
        self.spans: dict[Hashable, Span] = {}

    def note(
        self,
        kind: str,
        gpu: str | None,
        user: str,
        claim: str,
        reason: Reason,
        size: int = 0,
        seconds: float = 0,
    ) -> None:
        self._write(Event(time.time(), kind, gpu, user, claim, size, seconds, reason))

    def note_first_or_last_process(self, claim: ClaimRecord) -> None:
        if claim.kind == "notebook" and claim.processes:
            self.note("attached", claim.gpu, claim.user, claim.id, Reason("It began to use CUDA."))
        elif claim.kind == "notebook":
            reason = Reason("Its last process on the GPU ended.")
            self.note("exited", claim.gpu, claim.user, claim.id, reason)

    def _write(self, event: Event) -> None:
        row = event[:-1]
        detailed = f"REPLACE INTO event_details VALUES ({', '.join('?' * 10)})"
        statements: list[Statement] = [(detailed, [(*row, *event.reason)])]
        if event.kind not in EXTRA_KINDS:
            statements.append(("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)", [row]))
        self._ledger.write_together(*statements)
        self._metrics.count(event.kind, event.gpu, event.seconds)

    def follow(self, present: Mapping[Hashable, Span]) -> None:
        """Take in the spans that are going on now. Those that have ended become events."""
        before, self.spans = self.spans, {}
        for key, span in present.items():
            going = before.get(key)
            if going and going.reason.cause == span.reason.cause:
                del before[key]
                span = span._replace(since=going.since)
            elif going:
                span = span._replace(since=time.monotonic())
            self.spans[key] = span
        for event in (span.until_now() for span in before.values()):
            if event.seconds >= SHORTEST_SPAN:
                self._write(event)

    def forget_the_oldest(self) -> None:
        self._ledger.write(
            "DELETE FROM events WHERE rowid <= (SELECT max(rowid) FROM events) - ?", [EVENTS_KEPT]
        )
        for kinds in (f"kind IN {EXTRA_KINDS}", f"kind NOT IN {EXTRA_KINDS}"):
            these = f"event_details WHERE {kinds}"
            last_kept = f"SELECT time FROM {these} ORDER BY time DESC LIMIT 1 OFFSET ?"
            self._ledger.write(f"DELETE FROM {these} AND time < ({last_kept})", [EVENTS_KEPT])

    async def read(
        self, user: str | None, limit: int, since: float = 0, every: bool = False
    ) -> list[Event]:
        """Return events, the newest first. With `every`, the extra kinds are among them."""
        query = f"{_PLAIN} UNION ALL {_EXTRA}" if every else _PLAIN
        rows = await self._ledger.read(f"{query} ORDER BY 1 DESC LIMIT ?3", [user, since, limit])
        return [Event._make([*row[:7], Reason(*row[7:])]) for row in rows]
