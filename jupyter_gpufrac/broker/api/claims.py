"""Routes that show one claim, or act on it."""

import time

from ...clients import wire, wire_requests
from ...clients.http import LONG_POLL
from ...common.share_fields import RESIZE_FIELDS
from ...errors import NotFound
from ...policy.admission.resize import change_from
from ...policy.memory.estimates import free_to_claim
from ..claims import kernels, moves
from ..claims.resizing import resize_claim
from ..gate.views import refresh
from ..store.records import ClaimRecord, ProcessRecord
from ..system import procfs
from .base import ASK_THE_HUB, Handler
from .views.claims import own_claim_view


class _ClaimHandler(Handler):
    def find(self, claim_id: str) -> ClaimRecord:
        if claim_id == "own":
            if self.caller.claim is None and self.caller.login:
                raise NotFound("You have no GPU share now. Your next CUDA program takes one.")
            if self.caller.claim is None:
                raise NotFound(
                    "This process is under no GPU share. Start your server with a GPU profile; "
                    "from outside it, name a claim that `gpufrac status` lists."
                )
            return self.caller.claim
        claim = self.node.store.claims.get(claim_id)
        if claim is None or not self.caller.may_touch(claim):
            raise NotFound(f"You have no claim {claim_id!r}. `gpufrac status` lists yours.")
        return claim


class OneClaim(_ClaimHandler):
    """Serves `GET /claims/{id}`."""

    async def get(self, claim_id: str) -> None:
        node, claim = self.node, self.find(claim_id)
        await refresh([claim])
        free = 0
        if claim.gpu in node.gpus:
            free = free_to_claim(node.snapshot(), node.state_of(claim), time.monotonic())
        self.answer(wire.FreshClaim(**own_claim_view(node, claim), free=free))


class Resize(_ClaimHandler):
    """Serves `POST /claims/{id}/resize`."""

    async def post(self, claim_id: str) -> None:
        claim, bursts = self.find(claim_id), self.body(wire_requests.Resize)["burst"] is not False
        await resize_claim(self.node, claim, change_from(self.share_request(RESIZE_FIELDS), bursts))
        self.answer(own_claim_view(self.node, claim))


class _MoveHandler(_ClaimHandler):
    @property
    def patience(self) -> float:
        return 0 if self.body(wire_requests.Move)["wait"] is False else LONG_POLL

    async def chosen(self, claim: ClaimRecord) -> list[ProcessRecord]:
        kernel = self.body(wire_requests.Move)["kernel"]
        if kernel is True:
            kernel = claim.kernel_in(procfs.lineage(self.caller.pid)) or self.caller.pid
        elif kernel:
            kernel = next((pid for pid, n in claim.inner_pids.items() if n == kernel), kernel)
        return await moves.processes_to_move(claim, kernel)

    def answer_move(self, claim: ClaimRecord, chosen: list[ProcessRecord], settled: bool) -> None:
        size = sum(process.used for process in chosen)
        self.answer(wire.MovedClaim(**own_claim_view(self.node, claim), settled=settled, size=size))


class Park(_MoveHandler):
    """Serves `POST /claims/{id}/park`."""

    async def post(self, claim_id: str) -> None:
        claim = self.find(claim_id)
        moves.check_may_park(self.node, claim)
        chosen = await self.chosen(claim)
        self.answer_move(claim, chosen, await moves.park(self.node, chosen, self.patience))


class Resume(_MoveHandler):
    """Serves `POST /claims/{id}/resume`."""

    async def post(self, claim_id: str) -> None:
        claim = self.find(claim_id)
        chosen = await self.chosen(claim)
        if self.body(wire_requests.Move)["if_slow"]:
            chosen = moves.slow_to_return(self.node, claim, chosen)
        self.answer_move(claim, chosen, await moves.resume(self.node, chosen, self.patience))


class Keep(_ClaimHandler):
    """Serves `POST /claims/{id}/keep`."""

    async def post(self, claim_id: str) -> None:
        claim = self.find(claim_id)
        await moves.keep(self.node, claim, self.body(wire_requests.Keep)["seconds"])
        self.answer(own_claim_view(self.node, claim))


class Confirm(_ClaimHandler):
    """Serves `POST /claims/{id}/confirm`."""

    def post(self, claim_id: str) -> None:
        self.caller.require_admin(ASK_THE_HUB)
        pid = self.body(wire_requests.Confirm)["pid"]
        self.node.store.confirm_claim(self.find(claim_id), procfs.identity(pid) if pid else None)
        self.answer({})


class Kernels(_ClaimHandler):
    """Serves `POST /claims/{id}/kernels`."""

    async def post(self, claim_id: str) -> None:
        claim, reports = self.find(claim_id), self.body(wire_requests.Kernels)["kernels"]
        await kernels.take_report(self.node, claim, self.caller.pid, reports)
        self.answer(wire.Worked(worked_at=kernels.last_work(self.node, claim, self.caller.pid)))
