"""Routes that show, confirm and resize one claim."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from ...clients.http import Json
from ...errors import BadInput, NotFound, Unavailable
from ...policy.admission.guarantees import check_ram
from ...policy.admission.resize import Change, resize
from ...policy.memory.estimates import free_to_claim
from ...policy.model.share import parse_amount, parse_priority, parse_time
from ..claims.admission import require_no_compute
from ..gate import sessions
from ..store.records import ClaimRecord
from ..store.snapshot import claim_state, review_turns, snapshot
from ..system import procfs
from .base import ASK_THE_HUB, Handler, NoneType
from .views.claims import own_claim_view

T = TypeVar("T")


class ClaimHandler(Handler):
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
        claim = self.node.claims.get(claim_id)
        if claim is None or not self.caller.may_touch(claim):
            raise NotFound(f"You have no claim {claim_id!r}. `gpufrac status` lists yours.")
        return claim

    def confirm(self, claim: ClaimRecord, owner: str | None) -> None:
        if claim.expires is not None or (owner and not (claim.owner or claim.placed)):
            claim.expires, claim.owner = None, claim.owner or owner
            self.node.ledger.save(claim)

    def view(self, claim: ClaimRecord) -> Json:
        return own_claim_view(self.node, claim)


class OneClaim(ClaimHandler):
    async def get(self, claim_id: str) -> None:
        claim = self.find(claim_id)
        await sessions.refresh([claim])
        self.write(self.view(claim) | {"free": self._free(claim)})

    def _free(self, claim: ClaimRecord) -> int:
        if claim.gpu not in self.node.cards:
            return 0
        known = claim_state(claim, self.node.options)
        return free_to_claim(snapshot(self.node), known, time.monotonic())


class Resize(ClaimHandler):
    def parsed(self, name: str, parse: Callable[[str], T]) -> T | None:
        text = self.field(name, str, NoneType)
        return None if text is None else parse(text)

    async def post(self, claim_id: str) -> None:
        node, claim = self.node, self.find(claim_id)
        change = Change(
            self.parsed("size", parse_amount),
            self.parsed("limit", parse_amount),
            self.field("burst", bool, NoneType) is not False,
            self.parsed("compute", parse_time),
            self.parsed("compute_limit", parse_time),
            self.parsed("priority", parse_priority),
        )
        if change == Change():
            raise BadInput("Nothing is to be changed. Give --gpu, --limit or another option.")
        if claim.ended or claim.gpu not in node.cards:
            raise Unavailable(f"Claim {claim.id} has ended, or its GPU has gone. Start a new one.")
        if claim.slot:
            raise Unavailable("A MIG instance cannot be resized. Start again with another share.")
        if claim.gang or any(amount and amount.count > 1 for amount in (change.size, change.limit)):
            raise BadInput(
                "Several GPUs are granted all together, and not by a resize. Start anew."
            )
        if claim.kind == "notebook" and (claim.deferred or not claim.guarantee):
            raise Unavailable(
                f"Claim {claim.id} only borrows now. Resize it once it has a guarantee."
            )
        gpu, most = node.cards[claim.gpu].gpu, claim.most
        others = (state := snapshot(node, without=claim)).claims_on(gpu)
        after = resize(gpu, claim_state(claim, node.options), others, most, change)
        check_ram(snapshot(node), replace(state, claims=(*state.claims, after)))
        if not claim.gated:
            require_no_compute(after.compute)
        claim.guarantee, claim.limit, claim.compute = after.guarantee, after.limit, after.compute
        claim.reservation, claim.reserved, claim.ceiling = after.reservation, after.reserved, most
        sessions.show_views(node, claim)
        review_turns(node, claim.gpu)
        node.wake(claim.user)
        await asyncio.gather(node.ledger.save(claim), sessions.refresh([claim]))
        self.write(self.view(claim))


class Confirm(ClaimHandler):
    def post(self, claim_id: str) -> None:
        self.caller.require_admin(ASK_THE_HUB)
        pid = self.field("pid", int, NoneType)
        self.confirm(self.find(claim_id), procfs.identity(pid) if pid else None)
        self.write({})
