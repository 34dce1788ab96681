"""Routes by which an owner parks, resumes and keeps a notebook server."""

import time

from ...clients.http import LONG_POLL
from ...errors import BadInput, Unavailable
from ...policy.admission.quotas import keep_for
from ...policy.memory.estimates import is_slow_to_return
from ...policy.model.state import NEVER, Phase
from ..gate import sessions
from ..store.records import ClaimRecord, ProcessRecord
from ..store.snapshot import claim_state, snapshot
from ..system import procfs
from .base import NoneType
from .claims import ClaimHandler
from .views.claims import claim_view, max_keep


class _MoveHandler(ClaimHandler):
    @property
    def patience(self) -> float:
        return 0 if self.field("wait", bool, NoneType) is False else LONG_POLL

    async def chosen(self, claim: ClaimRecord) -> list[ProcessRecord]:
        if claim.kind == "job":
            raise BadInput("A job is paused and resumed as room allows. To stop it, cancel it.")
        await sessions.refresh([claim])
        processes = [p for p in claim.processes if p.used or p.phase is Phase.LOST]
        kernel = self.field("kernel", bool, int, NoneType)
        if kernel is True:
            kernel = claim.kernel_in(procfs.lineage(self.caller.pid)) or self.caller.pid
        elif kernel:
            kernel = next((pid for pid, n in claim.inner_pids.items() if n == kernel), kernel)
        return [p for p in processes if not kernel or kernel in p.lineage]

    def answer(self, claim: ClaimRecord, chosen: list[ProcessRecord], settled: bool) -> None:
        for process in chosen:
            if process.phase is Phase.LOST:
                raise Unavailable(
                    f"The driver lost the GPU state of process {process.pid}. Restart it."
                )
        self.write({**self.view(claim), "settled": settled, "size": sum(p.used for p in chosen)})


class Park(_MoveHandler):
    async def post(self, claim_id: str) -> None:
        node, claim = self.node, self.find(claim_id)
        node.require_managing()
        if claim.slot:
            raise Unavailable(
                "A process on a MIG instance cannot be parked. To free the instance, shut down "
                "the kernels that use it."
            )
        if not (claim.gated or node.options.park_ungated):
            raise Unavailable("Parking is off on this node, since its gate is. Ask your admin.")
        if claim.gpu in node.cards and (problem := node.cards[claim.gpu].problem):
            raise Unavailable(f"Handoff is off on this GPU: {problem}.")
        chosen = await self.chosen(claim)
        notes = {p["pid"]: p["note"] for p in claim_view(node, claim)["processes"]}
        for process in chosen:
            pinned = process.escaped or (process.link and process.link.pinned)
            if pinned or process.stuck_until == float("inf"):
                raise Unavailable(f"Process {process.pid} stays on the GPU: {notes[process.pid]}.")
        await node.until(lambda: all(p.phase is not Phase.RESUMING for p in chosen), LONG_POLL / 2)
        for process in chosen:
            if process.phase is Phase.RUNNING:
                process.park_asked, process.stuck_until, process.turn_until = True, NEVER, NEVER
            elif process.phase in (Phase.PARKING, Phase.RESUMING):
                process.park_asked, process.resume_asked = True, False
            elif process.phase is Phase.PARKED:
                process.parked_at = time.monotonic()  # the cell that asks is no reason to resume
        node.wake()

        def settled() -> bool:
            pending = (
                p.park_asked or p.phase in (Phase.PARKING, Phase.RESUMING)
                for p in chosen
                if node.tracks(p)
            )
            return not any(pending)

        done = await node.until(settled, self.patience / 2)
        for process in chosen:
            if done and process.phase is Phase.RUNNING and process.problem:
                raise Unavailable(f"Process {process.pid} stays on the GPU: {process.problem}.")
        self.answer(claim, chosen, done)


def _ask_back(processes: list[ProcessRecord]) -> None:
    for process in processes:
        process.park_asked = False
        if process.phase in (Phase.PARKING, Phase.PARKED, Phase.RESUMING):
            process.resume_asked, process.woken_at = True, process.woken_at or time.monotonic()


class Resume(_MoveHandler):
    async def post(self, claim_id: str) -> None:
        node, claim = self.node, self.find(claim_id)
        chosen = await self.chosen(claim)
        if self.field("if_slow", bool, NoneType) and claim.gpu in node.cards:
            state, known, now = snapshot(node), claim_state(claim, node.options), time.monotonic()
            chosen = [
                p for p in chosen if is_slow_to_return(state, known, known.process(p.pid), now)
            ]
        _ask_back(chosen)
        node.wake(claim.user)
        done = await node.until(
            lambda: not any(p.resume_asked and node.tracks(p) for p in chosen), self.patience
        )
        self.answer(claim, chosen, done)


class Keep(ClaimHandler):
    async def post(self, claim_id: str) -> None:
        node, claim = self.node, self.find(claim_id)
        asked, most = self.field("seconds", int, float), max_keep(node, claim)
        if claim.kind == "job" or asked < 0:
            raise BadInput("Only a notebook server can be kept, and for 0 seconds or more.")
        claim.kept_until = time.time() + keep_for(asked, most) if asked else None
        if asked:
            _ask_back(claim.processes)
        node.wake(claim.user)
        await node.ledger.save(claim)
        self.write(self.view(claim))
