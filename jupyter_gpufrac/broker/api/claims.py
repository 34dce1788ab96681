"""Routes that show one claim, or act on it."""

import time

from ...clients import wire, wire_requests
from ...clients.http import LONG_POLL
from ...common.share_fields import RESIZE_FIELDS
from ...errors import BadInput, NotFound
from ...policy.admission.resize import change_from
from ...policy.memory.estimates import free_to_claim
from ..claims import kernels, moves
from ..claims.resizing import resize_claim, room_for_claim, room_for_ticket, take_share
from ..gate.files import environment_of
from ..gate.views import refresh
from ..store.records import ClaimRecord, ProcessRecord, TicketRecord
from ..system import procfs
from .base import ASK_THE_HUB, Handler
from .views.claims import own_claim_view


class _ClaimHandler(Handler):
    def find(self, claim_id: str) -> ClaimRecord:
        if claim_id == "own":
            if self.caller.claim is None and self.caller.login:
                raise NotFound(
                    "You have no GPU share now. You get one when you next start a CUDA program."
                )
            if self.caller.claim is None and self.caller.ticket:
                raise NotFound(
                    "This process has no GPU share. To take one now, run `%gpufrac resize 0.25` "
                    "in a cell, or `gpufrac resize --gpu 0.25`."
                )
            if self.caller.claim is None:
                raise NotFound(
                    "This process has no GPU share. Start your server with a GPU profile. From "
                    "outside the server, give an id that `gpufrac status` lists."
                )
            return self.caller.claim
        claim = self.node.store.claims.get(claim_id) or self._server_of(claim_id)
        if claim is None or not self.caller.may_touch(claim):
            raise NotFound(
                f"You have no share with the id {claim_id!r}. `gpufrac status` lists yours."
            )
        return claim

    def _server_of(self, user: str) -> ClaimRecord | None:
        claims = (claim for claim in self.node.store.claims.values() if claim.user == user)
        servers = [claim for claim in claims if claim.is_server and self.caller.may_touch(claim)]
        if len(servers) > 1:
            names = ", ".join(claim.id for claim in servers)
            raise BadInput(f"{user!r} has several servers. Give the id of one: {names}.")
        return next(iter(servers), None)

    def kernel_pid(self, claim: ClaimRecord, known_as: int) -> int:
        """Return our pid for a kernel, given the one by which its server knows it."""
        return next((pid for pid, n in claim.inner_pids.items() if n == known_as), known_as)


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

    def _ticket(self, name: str) -> TicketRecord | None:
        if name == "own" or not self.caller.admin:
            return self.caller.ticket if name in ("own", self.caller.user) else None
        return next((t for t in self.node.store.tickets.values() if t.user == name), None)

    async def post(self, claim_id: str) -> None:
        bursts = self.body(wire_requests.Resize)["burst"] is not False
        change = change_from(self.share_request(RESIZE_FIELDS), bursts)
        try:
            claim = self.find(claim_id)
        except NotFound:
            if not (ticket := self._ticket(claim_id)):
                raise
            claim = await take_share(self.node, self.caller, ticket, change)
        else:
            await resize_claim(self.node, self.caller, claim, change)
        self.answer(own_claim_view(self.node, claim))


class Room(_ClaimHandler):
    """Serves `GET /claims/{id}/room`."""

    def get(self, claim_id: str) -> None:
        if claim_id == "own" and self.caller.ticket:
            self.answer(room_for_ticket(self.node, self.caller.ticket))
        else:
            self.answer(room_for_claim(self.node, self.caller, self.find(claim_id)))


class _MoveHandler(_ClaimHandler):
    @property
    def patience(self) -> float:
        return 0 if self.body(wire_requests.Move)["wait"] is False else LONG_POLL

    async def chosen(self, claim: ClaimRecord) -> list[ProcessRecord]:
        kernel = self.body(wire_requests.Move)["kernel"]
        if kernel is True:
            kernel = claim.kernel_in(procfs.lineage(self.caller.pid)) or self.caller.pid
        elif kernel:
            kernel = self.kernel_pid(claim, kernel)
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


class Interrupt(_ClaimHandler):
    """Serves `POST /claims/{id}/interrupt`."""

    def post(self, claim_id: str) -> None:
        claim = self.find(claim_id)
        moves.interrupt(claim, self.kernel_pid(claim, self.body(wire_requests.Interrupt)["kernel"]))
        self.answer({})


class Environment(_ClaimHandler):
    """Serves `GET /environment`."""

    def get(self) -> None:
        self.answer(wire.Variables(environment=environment_of(self.find("own"), self.node.options)))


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
