"""Keeps each gate's view of its claim up to date, and asks gates for fresh reports."""

import asyncio

from ...policy.model.state import NEVER
from ..devices.gpus import Gpus
from ..store.records import ClaimRecord, ProcessRecord

# In a claim with more processes, each is told what the others use only when it asks.
FEW_PROCESSES = 4


def show_views(gpus: Gpus, claim: ClaimRecord, asker: ProcessRecord | None = None) -> None:
    """Tell a claim's gates its limit and its use. A new process waits in cuInit for this."""
    if claim.gpu not in gpus or claim.clear_by > NEVER:
        return
    total, context = sum(p.used for p in claim.processes), gpus[claim.gpu].context
    shared = int(len(claim.processes) > 1)
    guarantee = 0 if claim.deferred else claim.guarantee
    may_pin_all = (claim.restartable and not claim.ended) or (claim.gang and guarantee)
    terms = f"{max(guarantee, claim.reservation)} {claim.limit if may_pin_all else guarantee}"
    few = len(claim.processes) <= FEW_PROCESSES
    about_claim, about_process = f"{claim.visible} {claim.limit}", f"{context} {shared}"
    for p in [asker] if asker and not few else claim.processes:
        if p.link:
            others = max(0, total - p.counted)
            p.link.show(about_claim, others, about_process, terms, exact=few or p is asker)


async def refresh(claims: list[ClaimRecord]) -> None:
    """Have every gate of these claims report now."""
    await asyncio.gather(*(p.link.confirm() for claim in claims for p in claim.processes if p.link))
