"""Routes for notebook servers' claims."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from ... import environment
from ...client import INSTANCE_PATIENCE, Json
from ...errors import BadInput, GPUFracError, NotFound, Unavailable
from ...policy.admission import check_ram
from ...policy.pools import place
from ...policy.resizing import Change, resize
from ...policy.share import Share, parse_amount, parse_priority, parse_share, parse_time
from .. import gate_files, gates, procfs
from ..admissions import admit, granted, instance_for, require_no_compute, state_for
from ..callers import check_quota, check_total, groups_of
from ..records import ClaimRecord
from ..snapshot import claim_state, review_turns, snapshot
from ..views import gpu_views, own_claim_view, slot_view
from .base import Handler, NoneType, field

T = TypeVar("T")
TRIES = 3  # slots, where the driver refuses to make an instance
_FOR_THE_HUB = ("key", "user", "groups", "start_timeout", "idle_after", "max_keep")
_ASK_THE_HUB = "Start your server from the hub, or borrow a GPU with `gpufrac run`."


def share_in(body: object) -> Share:
    names = ("size", "limit", "compute", "compute_limit", "priority", "model", "mig")
    texts = {name: field(body, name, str, NoneType) for name in names}
    return parse_share(**texts, isolated=field(body, "isolated", bool, NoneType))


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
                share, pool = share_in(asked), field(asked, "pool", str, NoneType) or ""
                rounded = granted(node, share, pool, groups := _groups_in(self.body))
                turns, instance = False, None
                if rounded.isolated:
                    instance = slot_view(instance_for(state, share, pool, groups).slot)
                else:
                    (gpu, *more), _ = place(state, share, pool, groups)
                    turns = gpu.overcommit > 1 and not more
                check_total(node, user, rounded, without=replaced)
            except GPUFracError as error:
                return {"refusal": str(error), "turns": False, "instance": None}
            return {"refusal": None, "turns": turns, "instance": instance}

        self.write(
            {
                "gpus": gpu_views(node, state),
                "offers": [offer(share) for share in self.field("shares", list)],
                "without_gpu": node.environment_of(None),
            }
        )


class Claims(Handler):
    _gone = False

    async def post(self) -> None:
        """With `start_timeout` it is for a server yet to start; without, for the caller itself."""
        node, caller, share = self.node, self.caller, share_in(self.body)
        node.require_managing()
        if any(self.body.get(name) is not None for name in _FOR_THE_HUB):
            caller.require_admin(_ASK_THE_HUB)
        pool = self.field("pool", str, NoneType) or ""
        groups = groups_of(caller) if self.body.get("groups") is None else _groups_in(self.body)
        check_quota(node, caller, granted(node, share, pool, groups), guaranteed=True, job=False)
        trouble = ""
        for _ in range(TRIES):
            try:
                claim = await self._admit(share, pool, groups)
            except Unavailable as error:
                raise Unavailable(trouble or str(error)) from None
            if not (trouble := await self._await_instance(claim)):
                variables = node.environment_of(claim)
                return self.write({**own_claim_view(node, claim), "environment": variables})
        raise Unavailable(trouble)

    def on_connection_close(self) -> None:
        self._gone = True
        self.node.wake()

    async def _await_instance(self, claim: ClaimRecord) -> str:
        """Gives what went wrong, if another slot is worth trying."""
        node, instances = self.node, self.node.cards[claim.gpu].instances
        if not instances:
            return ""
        await node.until(lambda: claim.device or claim.ended or self._gone, INSTANCE_PATIENCE)
        if claim.ended and instances.refusal and not self._gone:
            return f"The MIG instance {instances.refusal}."
        if claim.ended or self._gone or not claim.device:
            node.end_claim(claim)
            raise Unavailable("The room for a MIG instance did not come free in time. Try again.")
        return ""

    async def _admit(self, share: Share, pool: str, groups: Sequence[str]) -> ClaimRecord:
        node, caller = self.node, self.caller
        timeout = self.field("start_timeout", int, float, NoneType)
        bursts = self.field("burst", bool, NoneType) is not False
        claim = admit(
            node,
            share,
            user=self.field("user", str, NoneType) or caller.user,
            pool=pool,
            groups=groups,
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
        return claim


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
        if claim.expires is not None or (owner and not (claim.owner or claim.placed)):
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
        if claim.slot:
            raise Unavailable("A MIG instance cannot be resized. Start again with another share.")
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
        if not claim.gated:
            require_no_compute(after.compute)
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
