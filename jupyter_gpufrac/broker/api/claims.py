"""Routes for notebook servers' claims."""

import asyncio
import secrets
import time
from collections.abc import Callable
from typing import TypeVar

from ...client import Json
from ...errors import BadInput, GPUFracError, NotFound, TooMuch, Unavailable
from ...policy.admission import admit, check_share, sizes_on
from ...policy.resizing import Change, Sizes, resize
from ...policy.share import Compute, Share, parse_amount, parse_priority, parse_share, parse_time
from ...policy.state import NEVER, Activity
from .. import gates, procfs
from ..callers import check_quota
from ..records import ClaimRecord, monotonic_at
from ..snapshot import claim_state, review_turns, snapshot
from ..views import gpu_views, own_claim_view
from .base import Handler, NoneType, field

T = TypeVar("T")
MOST_KERNELS = 1000
_FOR_THE_HUB = ("key", "user", "start_timeout", "idle_after", "max_keep")
_ASK_THE_HUB = "Start your server from the hub, or borrow a GPU with `gpufrac run`."


def share_in(body: object) -> Share:
    optional = ("limit", "compute", "compute_limit", "priority")
    return parse_share(field(body, "size", str), *(field(body, n, str, NoneType) for n in optional))


def require_gate_for(compute: Compute, gated: bool) -> None:
    if compute != Compute() and not gated:
        raise Unavailable(
            "Compute shares, limits and priorities need the gate, which is off on this node. "
            "Leave them out, or ask your admin."
        )


class Offers(Handler):
    def post(self) -> None:
        self.caller.require_admin(_ASK_THE_HUB)
        self.node.reap()
        replaced = self.node.claim_by_key(self.field("key", str))
        state = snapshot(self.node, without=replaced)

        def refusal(share: object) -> str | None:
            try:
                require_gate_for(share_in(share).compute, self.node.options.use_gate)
                admit(state, share_in(share))
            except GPUFracError as error:
                return str(error)
            return None

        self.write(
            {
                "gpus": gpu_views(self.node, state),
                "refusals": [refusal(share) for share in self.field("shares", list)],
                "without_gpu": self.node.environment_of(None),
            }
        )


class Claims(Handler):
    async def post(self) -> None:
        """With `start_timeout` it is for a server yet to start; without, for the caller itself."""
        node, share = self.node, share_in(self.body)
        if any(self.body.get(name) is not None for name in _FOR_THE_HUB):
            self.caller.require_admin(_ASK_THE_HUB)
        check_share((watch.gpu for watch in node.cards.values()), share)
        check_quota(node, self.caller, share, guaranteed=True, job=False)
        require_gate_for(share.compute, node.options.use_gate)
        key = self.field("key", str, NoneType) or ""
        user = self.field("user", str, NoneType) or self.caller.user
        idle_after = self.field("idle_after", int, float, NoneType)
        timeout = self.field("start_timeout", int, float, NoneType)
        node.reap()
        replaced = node.claim_by_key(key)
        gpu = admit(snapshot(node, without=replaced), share)
        if replaced:
            node.end_claim(replaced)
        guarantee, limit = sizes_on(gpu, share)
        claim = node.new_claim(
            id=f"nb-{secrets.token_hex(4)}",
            kind="notebook",
            user=user,
            uid=self.caller.uid if timeout is None else None,
            gpu=gpu.uuid,
            guarantee=guarantee,
            limit=guarantee if self.field("burst", bool, NoneType) is False else limit,
            compute=share.compute,
            ceiling=Sizes(guarantee, limit, share.compute),
            created=time.time(),
            key=key,
            self_made=not self.caller.admin,
            idle_after=idle_after,
            max_keep=self.field("max_keep", int, float, NoneType),
            reservation=0 if node.options.use_gate else guarantee,
            reserved=not (node.options.use_gate or node.options.park_ungated),
            owner=procfs.identity(self.caller.pid) if timeout is None else None,
            expires=None if timeout is None else time.time() + timeout,
        )
        if not await node.ledger.save(claim):
            node.end_claim(claim)
            raise GPUFracError("The broker cannot write its ledger. Tell your admin.")
        node.log.info("Claim %s of %r: %s guaranteed on %s", claim.id, user, share.size, gpu.uuid)
        self.write({**own_claim_view(node, claim), "environment": node.environment_of(claim)})


class Release(Handler):
    def post(self) -> None:
        self.caller.require_admin("Stop your server to give up its share.")
        if claim := self.node.claim_by_key(self.field("key", str)):
            self.node.end_claim(claim)
        self.write({})


class ClaimHandler(Handler):
    def find(self, claim_id: str) -> ClaimRecord:
        if claim_id == "own":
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
        gpu, most = node.cards[claim.gpu].gpu, claim.most
        others = list(snapshot(node, without=claim).claims_on(gpu))
        after = resize(gpu, claim_state(claim, node.options), others, most, change)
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


class Kernels(ClaimHandler):
    def post(self, claim_id: str) -> None:
        claim, server = self.find(claim_id), procfs.identity(self.caller.pid)
        kernels = {field(k, "pid", int): _activity(k) for k in self.field("kernels", list)}
        if len(kernels) > MOST_KERNELS:
            raise TooMuch(f"A server can have {MOST_KERNELS} kernels at most.")
        if server:
            self.confirm(claim, server)
            # A server speaks only for what it started. Any other pid could be a neighbour's.
            known = claim.kernels.get(server, {})
            kernels = {
                pid: activity
                for pid, activity in kernels.items()
                if pid in known or self.caller.pid in procfs.lineage(pid)[1:]
            }
            claim.kernels[server] = kernels
            self.node.wake(claim.user)
        self.write({})


def _activity(kernel: object) -> Activity:
    last_at, cell_at = (field(kernel, name, float, NoneType) for name in ("last_at", "cell_at"))
    return Activity(
        last_at=NEVER if last_at is None else monotonic_at(last_at),
        cell_at=NEVER if cell_at is None else monotonic_at(cell_at),
        busy=field(kernel, "busy", bool),
    )
