"""Who held GPU memory when, and when they worked: what `gpufrac replay` reads from a ledger.

A holder is a job, a server, or a process with no claim. Each stretch in which it works, or does
not, is one row.
"""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from ...policy.model.state import Phase
from ..devices.outsiders import Outsider
from ..store.ledger import Ledger
from ..store.records import ClaimRecord

WORKING_FOR = 2.0  # after its last GPU work, since NVML is asked only each second
ROWS_KEPT = 1_000_000


@dataclass(frozen=True)
class Stint:
    """A stretch of time in which one holder of memory worked, or did not."""

    holder: str
    since: float
    until: float
    working: bool
    user: str
    submitted: float | None  # of a job
    size: int
    gpus: int = 1


def _now(
    claims: Mapping[str, ClaimRecord], outsiders: Mapping[tuple[str, int], Outsider]
) -> Iterator[Stint]:
    now, recently = time.time(), time.monotonic() - WORKING_FOR
    for claim in claims.values():
        count = len(claim.gpus)
        if claim.kind == "job" and not claim.ended:
            runs, size = claim.running_since is not None, claim.guarantee or claim.reservation
            yield Stint(f"job {claim.id}", now, now, runs, claim.user, claim.created, size, count)
        elif used := sum(process.used for process in claim.processes):
            works = any(
                p.phase is Phase.RUNNING and p.worked_at > recently for p in claim.processes
            )
            yield Stint(claim.id, now, now, works, claim.user, None, used // count, count)
    for (gpu, pid), each in outsiders.items():
        name = f"process {pid} on {gpu} from {each.seen_at:.0f}"
        yield Stint(name, now, now, each.worked_at > recently, each.user, None, each.used)


class Stints:
    """Follows each holder's present stint, and writes stints to the ledger."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._open: dict[str, Stint] = {}

    def _write(self, stints: list[Stint]) -> None:
        if stints:
            rows = (tuple(vars(stint).values()) for stint in stints)
            self._ledger.write(
                "INSERT INTO stints VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (holder, since) "
                "DO UPDATE SET until = excluded.until, size = excluded.size",
                *rows,
            )

    def note(
        self, claims: Mapping[str, ClaimRecord], outsiders: Mapping[tuple[str, int], Outsider]
    ) -> None:
        before, self._open = self._open, {}
        for stint in _now(claims, outsiders):
            going = before.get(stint.holder)
            if going and going.working == stint.working:
                del before[stint.holder]
                stint = going if going.size >= stint.size else replace(going, size=stint.size)
            self._open[stint.holder] = stint
        self._write([replace(ended, until=time.time()) for ended in before.values()])

    def store(self) -> None:
        if not self._open:
            return
        self._write([replace(stint, until=time.time()) for stint in self._open.values()])
        old = "DELETE FROM stints WHERE rowid <= (SELECT max(rowid) FROM stints) - ?"
        self._ledger.write(old, [ROWS_KEPT])
