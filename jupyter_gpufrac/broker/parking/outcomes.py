"""What follows a move, or its failure: records, the gate's next order, and the admin's log."""

import time
from collections.abc import Mapping
from contextlib import suppress

from ...common.units import format_size
from ...policy.model.state import Phase
from ...policy.model.transitions import Changes, on_arrival
from ..devices.gpus import Gpus
from ..history.usage import History
from ..jobs.cgroups import JobGroups
from ..settings import Options
from ..store.records import ProcessRecord, Reason
from ..store.store import Saved, Store
from ..system.log import log
from .parker import Parker


def _tell_gate(process: ProcessRecord) -> None:
    if not process.link:
        return
    if process.phase is Phase.RUNNING:
        process.link.open_gate()
    elif process.phase is Phase.LOST:
        process.link.order("lost")
        if process.problem:
            process.link.order(f"say {process.problem[:400]}.")
    else:
        # The answer shows a call that slipped past the closing gate and blocks in the driver.
        process.link.order("parked")


class Outcomes:
    """Records how each move has ended."""

    def __init__(
        self,
        options: Options,
        store: Store,
        gpus: Gpus,
        history: History,
        cgroups: JobGroups,
        parkers: Mapping[str, Parker],
    ) -> None:
        self._settings = options.policy
        self._store = store
        self._gpus = gpus
        self._history = history
        self._cgroups = cgroups
        self._parkers = parkers

    def stay(self, process: ProcessRecord, changes: Changes) -> None:
        """End a move that never took place, with the changes that the policy gives for that."""
        self._end_move(process, changes)

    def arrive(self, process: ProcessRecord, phase: Phase, moved: bool = True) -> None:
        """End a move in this phase."""
        now, woken_at = time.monotonic(), process.woken_at
        kind = "resumed" if phase is Phase.RUNNING else phase.value
        if moved and phase is not Phase.LOST:  # before the gate opens, and the process goes on
            about = kind.capitalize(), process.pid, process.claim, format_size(process.used)
            log.info("%s process %d of share %s (%s)", *about)
        if phase is Phase.PARKED and process.park_asked and process.watched:
            self._store.update(process, rests_since=now)
        saved = self._end_move(process, on_arrival(process, phase, self._settings, now, moved))
        if not (moved and self._store.tracks(process)):
            return
        claim = self._store.claims[process.claim]
        seconds = now - process.moving_since
        cause = process.problem or "a park or resume was cut short"
        lost = Reason(f"The driver lost its GPU memory: {cause}.", "lost")
        reason = lost if phase is Phase.LOST else process.move_reason
        self._history.events.note(
            kind, claim.gpu, claim.user, claim.id, reason, process.used, seconds
        )
        if phase is Phase.LOST:
            self.halt(process, f"the driver lost process {process.pid} ({cause})")
            return
        self._store.update(process, problem="", failed_parks=0)
        if phase is Phase.RUNNING:
            self._store.update(process, worked_at=now)
            saved.add_done_callback(lambda _: self._forget_restore(process, claim.gpu))
            if claim.guarantee and woken_at is not None:
                self._history.metrics.waited(now - woken_at)

    def _end_move(self, process: ProcessRecord, changes: Changes) -> Saved:
        self._store.update(process, helper=None, queued_move=None, delay_cause="", **changes)
        if process.phase is not Phase.PARKED:
            self._store.update(process, resume_asked=False)
        saved = self._store.save(process)
        if self._store.tracks(process):
            if process.phase is Phase.RUNNING:
                self.fit_cgroup(process)
            _tell_gate(process)
        return saved

    def _forget_restore(self, process: ProcessRecord, gpu: str) -> None:
        if process.phase is not Phase.RESUMING:
            self._parkers[gpu].forget_restore(process)

    def set_back(self, process: ProcessRecord, problem: str, delay: float) -> None:
        """Note why a move has failed. It is not tried again for `delay` seconds."""
        if problem != process.problem and process.alive:
            log.warning("Process %d of share %s: %s", process.pid, process.claim, problem)
        self._store.update(process, problem=problem, stuck_until=time.monotonic() + delay)

    def halt(self, process: ProcessRecord, cause: str) -> None:
        """Stop all moves on the process's GPU, since what went wrong for it may for the next."""
        watch = self._gpus[self._store.claims[process.claim].gpu]
        index = watch.device.index
        remedy = (
            "An administrator should check dmesg and nvidia-smi, and then run `gpufrac clear "
            f"{index}`"
        )
        self._store.update(watch.record, halted=f"{cause}. {remedy}")
        log.error("PARKING HAS STOPPED on GPU %d: %s", index, watch.record.halted)

    def fit_cgroup(self, process: ProcessRecord) -> None:
        """Raise a job's memory limit by what it has in host RAM, or is about to."""
        claim = self._store.claims.get(process.claim)
        if claim and claim.kind == "job":
            parked = sum(p.used for p in claim.processes if p.phase is not Phase.RUNNING)
            with suppress(OSError):  # then the check of its RAM says so
                self._cgroups.fit(claim.id, parked)
