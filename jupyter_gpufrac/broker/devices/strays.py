"""Finds what is on a GPU without the gate's leave, reports it, and stops it if the admin asked.

A process that escaped the gate is charged to its claim. One with no claim stays foreign memory.
"""

import re
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass

from ...clients.wire import StrayReason
from ...common.units import format_size
from ...policy.model.state import Phase
from ..settings import Options
from ..store.records import ClaimRecord
from ..store.store import Store
from ..system import procfs
from ..system.log import log
from .gpus import Gpus
from .outsiders import Outsiders

# A process that is ending is still listed for a moment after its gate has gone.
CONFIRM_AFTER = 0.5
GRACE = 10.0
DOCTOR = re.compile(r"\S*python\S* (-m jupyter_|\S*/)gpufrac doctor\b")

EXPLANATIONS = {
    "escaped": "has escaped the gate, so its limit is not enforced and it cannot be parked",
    "unclaimed": "has no GPU share",
    "over_limit": "has taken its server or job over its GPU memory limit",
}


@dataclass(frozen=True)
class Stray:
    """A process that the watchdog has found. It is not stored."""

    pid: int
    gpu: str
    used: int
    reason: StrayReason
    claim: ClaimRecord | None


def _is_started_by_doctor(pid: int) -> bool:
    """`gpufrac doctor` tests the GPU under a broker of its own, so its programs have no share."""
    return any(DOCTOR.match(procfs.command_of(above)) for above in procfs.lineage(pid))


class Watchdog:
    """Looks through each reading of the GPUs for strays."""

    def __init__(self, options: Options, store: Store, gpus: Gpus) -> None:
        self._options = options
        self._store = store
        self._gpus = gpus
        self.strays: dict[tuple[str, int], Stray] = {}
        self.outsiders = Outsiders(options)
        self._suspects: dict[tuple[str, int], float] = {}

    @property
    def on_alert(self) -> bool:
        return bool(self._suspects)

    @property
    def _passive(self) -> bool:
        return self._store.node.disabled or self._options.observes

    def look(self) -> None:
        now = time.monotonic()
        seen = [
            stray for uuid in self._gpus for stray in (*self._unknown(uuid), *self._known(uuid))
        ]
        keys = [(stray.gpu, stray.pid) for stray in seen]
        self._suspects = {key: self._suspects.get(key, now) for key in keys}
        confirmed = {}
        for key, stray in zip(keys, seen, strict=True):
            age = now - self._suspects[key]
            if age >= CONFIRM_AFTER:
                confirmed[key] = stray
                self._deal_with(stray, key not in self.strays, age)
        self.strays = confirmed

    def _unknown(self, uuid: str) -> Iterator[Stray]:
        for pid, size in self._gpus[uuid].sample.processes.items():
            process = self._store.processes.get(pid)
            if process and uuid in self._store.claims[process.claim].gpus:
                continue
            claim = self._store.claims[process.claim] if process else self._claim_above(pid)
            if claim and not claim.gated and claim.gpu == uuid:
                self._adopt(pid, claim)  # with the gate off, that is how it is meant to be
            else:
                yield Stray(pid, uuid, size, "escaped" if claim else "unclaimed", claim)

    def _known(self, uuid: str) -> Iterator[Stray]:
        for claim in self._store.claims_on(uuid):
            running = [p for p in claim.processes if p.phase is Phase.RUNNING]
            yield from (Stray(p.pid, uuid, p.used, "escaped", claim) for p in running if p.escaped)
            # What it held before its limit was lowered is no offence.
            others = [p for p in running if not (p.escaped or self._passive)]
            if sum(p.used for p in others) > claim.most.limit:
                worst = max(others, key=lambda p: (p.excess, p.used))
                yield Stray(worst.pid, uuid, worst.used, "over_limit", claim)

    def _claim_above(self, pid: int) -> ClaimRecord | None:
        claims = (c for c in self._store.claims.values() if not c.ended)
        owners = {procfs.pid_of(claim.owner): claim for claim in claims if claim.owner}
        return next((owners[above] for above in procfs.lineage(pid) if above in owners), None)

    def _adopt(self, pid: int, claim: ClaimRecord) -> None:
        if pid not in self._store.processes and (identity := procfs.identity(pid)):
            self._store.add_process(identity, claim, escaped=claim.gated)

    def _deal_with(self, stray: Stray, new: bool, age: float) -> None:
        if stray.reason == "escaped" and stray.claim and stray.gpu in stray.claim.gpus:
            self._adopt(stray.pid, stray.claim)
        if self._passive:
            return
        if new:
            index, size = self._gpus[stray.gpu].device.index, format_size(stray.used)
            explanation = EXPLANATIONS[stray.reason]
            log.warning("Process %d, with %s on GPU %d, %s", stray.pid, size, index, explanation)
        # NVML may count pids in another namespace, where the number means someone else.
        stop = self._options.stop_strays and stray.reason != "over_limit"
        since = self._gpus[stray.gpu].record.managed_since or time.time()
        stop = stop and not procfs.started_before(stray.pid, since)
        stop = stop and not _is_started_by_doctor(stray.pid)
        if stop and (new or age > GRACE) and procfs.has_loaded(stray.pid, "libcuda.so"):
            log.warning("Stopping process %d, as Broker.stop_strays asks", stray.pid)
            procfs.send(procfs.identity(stray.pid), signal.SIGTERM if new else signal.SIGKILL)
