"""Wakes a parked process whose CUDA call is blocked where its gate cannot see. See `gpu/stacks.py`.

Where this works, the process is *watched*, and a running cell says nothing about its use of the
GPU. Elsewhere a cell that has run for two seconds is taken to be blocked in such a call.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field

from ...gpu.stacks import Call, Stacks
from ...policy.model.state import NEVER, Phase
from ..devices.gpus import Gpus
from ..store.records import ProcessRecord
from ..store.store import Store
from ..system.log import log

LOOK_EVERY, CONFIRM_AFTER = 1.0, 0.1


def can_be_watched(pid: int, gpus: Gpus) -> bool:
    """Say whether a call of this process would be seen, if it blocked in the driver."""
    with suppress(OSError):
        return any(watch.record.sees_blocked_calls for watch in gpus.values()) and bool(Stacks(pid))
    return False


@dataclass
class _Findings:
    stacks: Stacks | None = None  # made for each park, since the process may load more libraries
    woke_for: set[Call] = field(default_factory=set)
    false_alarms: set[Call] = field(default_factory=set)


class BlockedCalls:
    """Looks at each parked process once a second."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._findings: dict[ProcessRecord, _Findings] = {}

    async def watch(self) -> None:
        """Go on looking for as long as the broker runs."""
        while True:
            await asyncio.sleep(LOOK_EVERY)
            self._findings = {p: f for p, f in self._findings.items() if self._store.tracks(p)}
            await self._learn_false_alarms()
            await self._wake_the_blocked()

    def _sleeps(self, process: ProcessRecord) -> bool:
        """An ordinary job is left out, since it comes back as soon as it can anyway."""
        claim = self._store.claims.get(process.claim)
        if claim is None:
            return False
        comes_back = claim.kind == "job" and not claim.ended and claim.idle_after is None
        is_parked = process.phase is Phase.PARKED and process.woken_at is None
        return process.watched and is_parked and not comes_back

    async def _look(
        self, processes: list[ProcessRecord], afresh: bool
    ) -> dict[ProcessRecord, set[Call]]:
        findings = {p: self._findings.setdefault(p, _Findings()) for p in processes}
        unreadable = []

        def look() -> dict[ProcessRecord, set[Call]]:
            found = {}
            for process, known in findings.items():
                try:
                    known.stacks = known.stacks or Stacks(process.pid)
                    found[process] = known.stacks.calls(afresh) - known.false_alarms
                except OSError:
                    unreadable.append(process)
            return {process: calls for process, calls in found.items() if calls}

        blocked = await asyncio.to_thread(look) if processes else {}
        for process in unreadable:
            self._store.update(process, watched=False, rests_since=NEVER)
        return blocked

    async def _wake_the_blocked(self) -> None:
        first = await self._look(
            [p for p in self._store.processes.values() if self._sleeps(p)], False
        )
        if not first:
            return
        await asyncio.sleep(CONFIRM_AFTER)
        for process, calls in (await self._look(list(first), afresh=True)).items():
            if calls & first[process] and self._sleeps(process):
                self._findings[process].woke_for = calls & first[process]
                log.info(
                    "Process %d has a call blocked in the driver, so the broker is waking it",
                    process.pid,
                )
                self._store.update(process, resume_asked=True, woken_at=time.monotonic())

    async def _learn_false_alarms(self) -> None:
        """A thread that is still in the same place after the resume was not waiting for it."""
        resumed = {p: f for p, f in self._findings.items() if p.phase is Phase.RUNNING and f.stacks}
        settled = [p for p in resumed if time.monotonic() - p.moved_at > CONFIRM_AFTER]
        still = await self._look([p for p in settled if resumed[p].woke_for], afresh=True)
        for process in settled:
            known = resumed[process]
            known.false_alarms |= known.woke_for & still.get(process, set())
            known.stacks, known.woke_for = None, set()
