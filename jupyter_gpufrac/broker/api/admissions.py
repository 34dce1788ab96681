"""Routes that make and release the claims of notebook servers and logins."""

import os
from collections.abc import Sequence

from ...clients.http import INSTANCE_PATIENCE, Json
from ...common import environment
from ...errors import GPUFracError, Unavailable
from ...policy.admission.pools import place
from ...policy.model.share import Share
from ..claims.admission import admit, granted, instance_for, state_for
from ..claims.callers import check_quota, check_total, groups_of
from ..gate import files
from ..store.ledger import UNWRITABLE
from ..store.records import ClaimRecord
from ..system import clock, procfs
from .base import ASK_THE_HUB, Handler, NoneType, field, share_in
from .views.claims import own_claim_view
from .views.gpus import gpu_views, slot_view

TRIES = 3  # slots, where the driver refuses to make an instance
_FOR_THE_HUB = ("key", "user", "groups", "start_timeout", "idle_after", "max_keep")


def _groups_in(body: object) -> list[str]:
    return [str(name) for name in field(body, "groups", list, NoneType) or ()]


class Offers(Handler):
    def post(self) -> None:
        node = self.node
        self.caller.require_admin(ASK_THE_HUB)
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
        await node.ledger.require_space()
        if any(self.body.get(name) is not None for name in _FOR_THE_HUB):
            caller.require_admin(ASK_THE_HUB)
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
            expires=None if timeout is None else clock.now() + timeout,
        )
        claim.limit = claim.limit if bursts or claim.gang else claim.guarantee
        if not await node.ledger.save(claim):
            node.end_claim(claim)
            raise GPUFracError(UNWRITABLE)
        return claim


class Login(Handler):
    def get(self) -> None:
        if (options := self.node.options).observes or not options.use_gate:
            raise Unavailable("A login hook needs a broker that manages, with the gate. Start one.")
        # A login's GPUs are not known before its first CUDA call, but their numbers are.
        count = options.login.share.size.count if options.login else 1
        mask, gate = ",".join(map(str, range(count))), files.newest(options.gate)
        added = environment.for_claim(os.environ, options.socket, environment.LOGIN, mask, gate)
        self.write({"environment": added})


class Release(Handler):
    def post(self) -> None:
        self.caller.require_admin("Stop your server to give up its share.")
        if claim := self.node.claim_by_key(self.field("key", str)):
            self.node.end_claim(claim)
        self.write({})
