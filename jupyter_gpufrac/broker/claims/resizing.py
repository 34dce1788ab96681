"""Changes the share of a running claim, as far as the policy allows."""

import asyncio
from dataclasses import replace

from ...errors import Unavailable
from ...policy.admission.guarantees import check_ram
from ...policy.admission.resize import Change, require_no_compute, resize
from ..gate.views import refresh, show_views
from ..node import Node
from ..store.records import ClaimRecord


async def resize_claim(node: Node, claim: ClaimRecord, change: Change) -> None:
    """Make the change, and return once the ledger and the claim's gates know of it."""
    if claim.ended or claim.gpu not in node.gpus:
        raise Unavailable(f"Claim {claim.id} has ended, or its GPU has gone. Start a new one.")
    gpu, others = node.gpus[claim.gpu].gpu, node.snapshot(without=claim)
    after = resize(gpu, node.state_of(claim), others.claims_on(gpu), claim.most, change)
    check_ram(node.snapshot(), replace(others, claims=(*others.claims, after)))
    if not claim.gated:
        require_no_compute(after.compute)
    saved = node.store.update(
        claim,
        guarantee=after.guarantee,
        limit=after.limit,
        compute=after.compute,
        reservation=after.reservation,
        reserved=after.reserved,
        ceiling=claim.most,
    )
    show_views(node.gpus, claim)
    node.review_time_slices(claim.gpu)
    await asyncio.gather(saved, refresh([claim]))
