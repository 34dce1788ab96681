"""What follows a move, or its failure: records, the gate's next order, and the admin's log."""

import math
import time
from contextlib import suppress

from ...common.units import format_size
from ...policy.model.state import NEVER, Phase
from ..node import Node
from ..store.records import ProcessRecord
from .journal import Journal


class Outcomes:
    def __init__(self, node: Node, journal: Journal) -> None:
        self._node, self._journal = node, journal

    def arrive(self, process: ProcessRecord, phase: Phase, moved: bool = True) -> None:
        node = self._node
        node.set_phase(process, phase)
        process.helper, process.queued_move, process.holdup = None, None, ""
        process.park_asked &= moved and phase is Phase.RUNNING  # asked for during a resume
        if process.turn_until == math.inf:
            begins = phase is Phase.RUNNING
            process.turn_until = time.monotonic() + node.options.policy.turn if begins else NEVER
        if not node.tracks(process):
            return
        stored = node.ledger.save(process)
        if phase is Phase.RUNNING:
            self.fit_cgroup(process)
        if phase is Phase.RUNNING and moved:
            stored.add_done_callback(lambda _: self._close_journal(process))
        if moved:
            self._note_move(process)
        if phase is not Phase.PARKED:
            process.woken_at, process.resume_asked = None, False
        if process.link and phase is Phase.RUNNING:
            process.link.open_gate()
        elif process.link and phase is Phase.LOST:
            process.link.order("lost")
            if process.problem:
                process.link.order(f"say {process.problem[:400]}.")
        elif process.link:
            # The answer shows a call that slipped past the closing gate and blocks in the driver.
            process.link.order("parked")
        if not moved:
            return
        process.moved_at = time.monotonic()
        if phase is Phase.RUNNING:
            process.worked_at = process.moved_at
        if phase is Phase.LOST:
            cause = process.problem or "a move was cut short"
            self.halt(process, f"the driver lost process {process.pid} ({cause})")
        else:
            process.problem, process.failed_parks = "", 0
            verb, size = "Parked" if phase is Phase.PARKED else "Resumed", format_size(process.used)
            node.log.info("%s process %d of claim %s (%s)", verb, process.pid, process.claim, size)

    def set_back(self, process: ProcessRecord, problem: str, delay: float) -> None:
        if problem != process.problem and process.alive:
            self._node.log.warning(
                "Process %d of claim %s: %s", process.pid, process.claim, problem
            )
        process.problem, process.stuck_until = problem, time.monotonic() + delay

    def halt(self, process: ProcessRecord, cause: str) -> None:
        """What went wrong for this one may for the next, and no Restore is repeated unasked."""
        node, claim = self._node, self._node.claims[process.claim]
        watch = node.cards[claim.gpu]
        watch.record.halted = (
            f"{cause}. An admin should look at dmesg and nvidia-smi, then run "
            f"`gpufrac clear {watch.card.index}`"
        )
        node.ledger.save(watch.record)
        node.log.error("HANDOFF HAS STOPPED on GPU %d: %s", watch.card.index, watch.record.halted)

    def fit_cgroup(self, process: ProcessRecord) -> None:
        if (claim := self._node.claims.get(process.claim)) and claim.kind == "job":
            parked = sum(p.used for p in claim.processes if p.phase is not Phase.RUNNING)
            with suppress(OSError):  # then the check of its RAM says so
                self._node.job_groups.fit(claim.id, parked)

    def _note_move(self, process: ProcessRecord) -> None:
        claim, now = self._node.claims[process.claim], time.monotonic()
        kind = "resumed" if process.phase is Phase.RUNNING else process.phase.value
        seconds = now - process.moving_since
        self._node.history.note(kind, claim.gpu, claim.user, claim.id, process.used, seconds)
        if kind == "resumed" and claim.guarantee and process.woken_at is not None:
            self._node.metrics.waited(now - process.woken_at)

    def _close_journal(self, process: ProcessRecord) -> None:
        if process.phase is not Phase.RESUMING:
            self._journal.close(process.pid)
