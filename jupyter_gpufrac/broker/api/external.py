"""Routes for the adapters to Slurm and Kubernetes. Each may be called twice to the same effect."""

import time

from ...clients.http import Json
from ...errors import Forbidden, GPUFracError, NotFound
from ...policy.admission import external
from ...policy.admission.guarantees import sizes_on
from ...policy.admission.quotas import quota_of
from ...policy.model.share import Share
from ...policy.model.state import Gpu
from ...policy.plan import lendable
from ..claims import admission
from ..store.ledger import UNWRITABLE
from ..store.records import ClaimRecord
from ..store.snapshot import snapshot
from .base import Handler, NoneType, share_in
from .views.claims import claim_view


class _PlacedHandler(Handler):
    def answer(self, claim: ClaimRecord) -> None:
        minors = [watch.card.minor for watch in self.node.cards_of(claim)]
        about = {"minors": minors, "environment": self.node.environment_of(claim)}
        self.write(claim_view(self.node, claim) | about)


class Placed(_PlacedHandler):
    async def prepare(self) -> None:
        await super().prepare()
        if not self.caller.admin:
            raise Forbidden("Only an adapter, running as root, places claims on this node.")

    def get(self) -> None:
        node = self.node
        free = lendable(state := snapshot(node), time.monotonic())
        claims = [claim for claim in node.claims.values() if claim.placed and not claim.ended]
        gpus: list[Json] = [
            {
                **{name: getattr(watch.card, name) for name in ("uuid", "index", "minor", "name")},
                "usable": gpu.usable,
                "drained": watch.record.drained or node.passive,
                "lendable": free.get(gpu.uuid, 0),
                "lent": sum(c.reservation for c in claims if c.gpu == gpu.uuid and c.kind == "job"),
            }
            for gpu, watch in zip(state.gpus, node.cards.values(), strict=True)
            if not gpu.mig
        ]
        self.write({"gpus": gpus, "claims": {c.key: claim_view(node, c) for c in claims}})

    def _gpus(self) -> list[Gpu]:
        """By UUID, or by the number of their device files."""
        cards = self.node.cards.values()
        known = {name: watch.gpu for watch in cards for name in (watch.card.uuid, watch.card.minor)}
        named = [name if type(name) is int else str(name) for name in self.field("gpus", list)]
        if unknown := [name for name in named if name not in known]:
            raise NotFound(f"GPU {unknown[0]} is not one that the broker manages. Tell your admin.")
        return [known[name] for name in named] or [watch.gpu for watch in cards]

    def _admit(self, share: Share, gpus: list[Gpu], borrows: bool) -> ClaimRecord:
        node, key, user = self.node, self.field("key", str), self.field("user", str)
        state = admission.state_for(node, replaced := node.claim_by_key(key))
        if not node.options.use_gate:
            raise GPUFracError(
                "A share needs the gate, which is off on this node. Tell your admin."
            )
        if borrows:
            gpus = [external.gpu_for_loan(gpus, lendable(state, time.monotonic()), share)]
        share = external.within_rights(share, gpus[0], quota_of(node.options.quotas, user), borrows)
        if not borrows:
            external.check_guarantee(state, share, gpus)
        if replaced:
            node.end_claim(replaced)
        times = {
            name: external.no_longer_than(self.field(name, int, float, NoneType), usual)
            for name, usual in [
                ("idle_after", node.options.idle_after),
                ("max_keep", node.options.max_keep),
            ]
        }
        return (admission.new_loan if borrows else admission.new_guarantee)(
            node,
            share,
            gpus,
            user,
            key=key,
            uid=self.field("uid", int, NoneType),
            placed=self.field("name", str)[:200] or key,
            **times,
        )

    async def post(self) -> None:
        node, share, gpus = self.node, share_in(self.body), self._gpus()
        borrows, claim = self.field("borrows", bool), node.claim_by_key(self.field("key", str))
        same = claim and any(
            gpu.uuid == claim.gpu and sizes_on(gpu, share)[0] == claim.most.size for gpu in gpus
        )
        if not (claim and same and borrows == (claim.kind == "job")):
            claim = self._admit(share, gpus, borrows)
        if not await node.ledger.save(claim):
            node.end_claim(claim)
            raise GPUFracError(UNWRITABLE)
        self.answer(claim)


class OnePlaced(_PlacedHandler):
    def get(self, key: str) -> None:
        claim = self.node.claim_by_key(key)
        if not (claim and claim.placed and (self.caller.admin or claim.uid == self.caller.uid)):
            raise NotFound("The broker has no claim for it. Tell your admin.")
        self.answer(claim)
