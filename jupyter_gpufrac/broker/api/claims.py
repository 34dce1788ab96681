"""Routes for notebook servers' claims."""

import asyncio
import os
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from ... import environment
from ...client import Json
from ...errors import BadInput, GPUFracError, NotFound, Unavailable
from ...policy.admission import check_ram, check_share
from ...policy.pools import place
from ...policy.resizing import Change, resize
from ...policy.share import Compute, Share, parse_amount, parse_priority, parse_share, parse_time
from .. import gate_files, gates, procfs
from ..admissions import admit, state_for
from ..callers import check_quota, check_total, groups_of
from ..records import ClaimRecord
from ..snapshot import claim_state, review_turns, snapshot
from ..views import gpu_views, own_claim_view
from .base import Handler, NoneType, field

T = TypeVar("T")
_FOR_THE_HUB = ("key", "user", "groups", "start_timeout", "idle_after", "max_keep")
_ASK_THE_HUB = "Start your server from the hub, or borrow a GPU with `gpufrac run`."


def share_in(body: object) -> Share:
    optional = ("limit", "compute", "compute_limit", "priority", "model")
    return parse_share(field(body, "size", str), *(field(body, n, str, NoneType) for n in optional))


def require_gate_for(compute: Compute, gated: bool) -> None:
    if compute != Compute() and not gated:
        raise Unavailable(
            "Compute shares, limits and priorities need the gate, which is off on this node. "
            "Leave them out, or ask your admin."
        )


def require_gate_for_share(share: Share, gated: bool) -> None:
    require_gate_for(share.compute, gated)
    if share.size.count > 1 and not gated:
        raise Unavailable("Several GPUs need the gate, which is off on this node. Ask your admin.")


def _groups_in(body: object) -> list[str]:
    return [str(name) for name in field(body, "groups", list, NoneType) or ()]


class Offers(Handler):
    def post(self) -> None:
        node = self.node
        self.caller.require_admin(_ASK_THE_HUB)
        replaced = node.claim_by_key(self.field("key", str))
        state, user = state_for(node, replaced), self.field("user", str, NoneType) or ""

        def offer(asked: object) -> Json:
            try:
                require_gate_for_share(share := share_in(asked), node.options.use_gate)
                pool = field(asked, "pool", str, NoneType) or ""
                (gpu, *more), _ = place(state, share, pool, _groups_in(self.body))
                check_total(node, user, share, without=replaced)
            except GPUFracError as error:
                return {"refusal": str(error), "turns": False}
            return {"refusal": None, "turns": gpu.overcommit > 1 and not more}

        self.write(
            {
                "gpus": gpu_views(node, state),
                "offers": [offer(share) for share in self.field("shares", list)],
                "without_gpu": node.environment_of(None),
            }
        )


class Claims(Handler):
    async def post(self) -> None:
        """With `start_timeout` it is for a server yet to start; without, for the caller itself."""
        node, caller, share = self.node, self.caller, share_in(self.body)
        node.require_managing()
        if any(self.body.get(name) is not None for name in _FOR_THE_HUB):
            caller.require_admin(_ASK_THE_HUB)
        check_share((watch.gpu for watch in node.cards.values()), share)
        check_quota(node, caller, share, guaranteed=True, job=False)
        require_gate_for_share(share, node.options.use_gate)
        timeout = self.field("start_timeout", int, float, NoneType)
        bursts = self.field("burst", bool, NoneType) is not False
        claim = admit(
            node,
            share,
            user=self.field("user", str, NoneType) or caller.user,
            pool=self.field("pool", str, NoneType) or "",
            groups=groups_of(caller) if self.body.get("groups") is None else _groups_in(self.body),
            uid=caller.uid if timeout is None else None,
            key=self.field("key", str, NoneType) or "",
            self_made=not caller.admin,
            idle_after=self.field("idle_after", int, float, NoneType),
            max_keep=self.field("max_keep", int, float, NoneType),
            owner=procfs.identity(caller.pid) if timeout is None else None,
            expires=None if timeout is None else time.time() + timeout,
        )
        claim.limit = claim.limit if bursts or claim.gang else claim.guarantee
        if not await node.ledger.save(claim):
            node.end_claim(claim)
            raise GPUFracError("The broker cannot write its ledger. Tell your admin.")
        self.write({**own_claim_view(node, claim), "environment": node.environment_of(claim)})


class Login(Handler):
    def get(self) -> None:
        if (options := self.node.options).observes or not options.use_gate:
            raise Unavailable("A login hook needs a broker that manages, with the gate. Start one.")
        added = environment.for_claim(
            os.environ, options.socket, environment.LOGIN, "", gate_files.newest(options.gate)
        )
        del added["CUDA_VISIBLE_DEVICES"]  # its GPU is not known before its first CUDA call
        self.write({"environment": added})


class Release(Handler):
    def post(self) -> None:
        self.caller.require_admin("Stop your server to give up its share.")
        if claim := self.node.claim_by_key(self.field("key", str)):
            self.node.end_claim(claim)
        self.write({})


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
        if claim.expires is not None or (owner and not claim.owner):
            claim.expires, claim.owner = None, claim.owner or owner
            self.node.ledger.save(claim)

    def view(self, claim: ClaimRecord) -> Json:
        return own_claim_view(self.node, claim)


class OneClaim(ClaimHandler):
    async def get(self, claim_id: str) -> None:
        claim = self.find(claim_id)
        await gates.refresh([claim])
        self.write(self.view(claim))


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
        if claim.gang or any(amount and amount.count > 1 for amount in (change.size, change.limit)):
            raise BadInput(
                "Several GPUs are granted all together, and not by a resize. Start anew."
            )
        if claim.kind == "notebook" and (claim.deferred or not claim.guarantee):
            raise Unavailable(f"Claim {claim.id} only borrows now, so it has no share to change.")
        gpu, most = node.cards[claim.gpu].gpu, claim.most
        others = (state := snapshot(node, without=claim)).claims_on(gpu)
        after = resize(gpu, claim_state(claim, node.options), others, most, change)
        check_ram(snapshot(node), replace(state, claims=(*state.claims, after)))
        require_gate_for(after.compute, claim.gated)
        claim.guarantee, claim.limit, claim.compute = after.guarantee, after.limit, after.compute
        claim.reservation, claim.reserved, claim.ceiling = after.reservation, after.reserved, most
        gates.show_views(node, claim)
        review_turns(node, claim.gpu)
        node.wake(claim.user)
        await asyncio.gather(node.ledger.save(claim), gates.refresh([claim]))
        self.write(self.view(claim))


class Confirm(ClaimHandler):
    def post(self, claim_id: str) -> None:
        self.caller.require_admin(_ASK_THE_HUB)
        pid = self.field("pid", int, NoneType)
        self.confirm(self.find(claim_id), procfs.identity(pid) if pid else None)
        self.write({})
