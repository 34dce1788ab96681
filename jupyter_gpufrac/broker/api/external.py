"""Routes for the adapters to Slurm and Kubernetes."""

import time

from ...clients import wire, wire_requests
from ...errors import Forbidden, NotFound
from ...policy.plan import lendable
from ..claims.external import admit_external
from ..gate.files import environment_of
from ..store.records import ClaimRecord
from .base import Handler
from .views.claims import claim_view


class _ExternalHandler(Handler):
    def answer_with(self, claim: ClaimRecord) -> None:
        view = wire.ExternalClaim(
            **claim_view(self.node, claim),
            minors=[watch.device.minor for watch in self.node.gpus.of(claim)],
            environment=environment_of(claim, self.node.options),
        )
        self.answer(view)


class External(_ExternalHandler):
    """Serves `GET /placed` and `POST /placed`."""

    async def prepare(self) -> None:
        await super().prepare()
        if not self.caller.admin:
            raise Forbidden(
                "Only gpufrac's Slurm or Kubernetes service, running as root, can use this route."
            )

    def get(self) -> None:
        node, state = self.node, self.node.snapshot()
        free = lendable(state, time.monotonic())
        claims = [
            claim for claim in node.store.claims.values() if claim.external and not claim.ended
        ]
        gpus: list[wire.ExternalGpu] = [
            {
                "uuid": gpu.uuid,
                "index": watch.device.index,
                "minor": watch.device.minor,
                "name": gpu.name,
                "usable": gpu.usable,
                "drained": watch.record.drained or node.passive,
                "lendable": free.get(gpu.uuid, 0),
                "lent": sum(c.reservation for c in claims if c.gpu == gpu.uuid and c.kind == "job"),
            }
            for gpu, watch in zip(state.gpus, node.gpus.values(), strict=True)
            if not gpu.mig
        ]
        views = {claim.key: claim_view(node, claim) for claim in claims}
        self.answer(wire.ExternalClaims(gpus=gpus, claims=views))

    async def post(self) -> None:
        asked = self.body(wire_requests.AdmitExternal)
        self.answer_with(await admit_external(self.node, asked, self.share_request()))


class OneExternal(_ExternalHandler):
    """Serves `GET /placed/{id}`."""

    def get(self, key: str) -> None:
        claim = self.node.store.claim_by_key(key)
        if not (claim and claim.external and (self.caller.admin or claim.uid == self.caller.uid)):
            raise NotFound(
                "The broker has no GPU share for this job or pod. Tell your administrator."
            )
        self.answer_with(claim)
