"""Admits the claims that Slurm or Kubernetes asks for. Asking twice has the same effect as once."""

import secrets
import time
from collections.abc import Sequence
from typing import Any

from ...clients.wire_requests import AdmitExternal
from ...common.share_fields import ShareRequest
from ...errors import GPUFracError, NotFound
from ...policy.admission.external import check_guarantee, gpu_for_loan, within_rights
from ...policy.admission.guarantees import sizes_on
from ...policy.admission.resize import Sizes
from ...policy.model.share import Share, share_from
from ...policy.model.state import Gpu
from ...policy.plan import lendable
from ..node import Node
from ..store.records import ClaimRecord
from ..system.log import log
from .admission import new_share, state_for, times_in


def _gpus_named(node: Node, names: Sequence[int | str]) -> list[Gpu]:
    """Find GPUs by UUID, or by the number of their device files. No names means all."""
    watches = node.gpus.values()
    known = {name: w.gpu for w in watches for name in (w.device.uuid, w.device.minor)}
    for name in names:
        if name not in known:
            raise NotFound(f"The broker does not manage GPU {name}. Tell your administrator.")
    return [known[name] for name in names] or [watch.gpu for watch in watches]


def _new_loan(node: Node, share: Share, gpu: Gpu, **fields: Any) -> ClaimRecord:
    """A loan begins paused, so its first allocation waits until there is room."""
    size, limit = sizes_on(gpu, share)
    now = time.time()
    claim = node.store.add_claim(
        id=f"job-{secrets.token_hex(4)}",
        kind="job",
        gpu=gpu.uuid,
        guarantee=0,
        limit=limit,
        reservation=size,
        compute=share.compute,
        ceiling=Sizes(size, limit, share.compute),
        created=now,
        in_line_since=now,
        **fields,
    )
    log.info("Share %s of %r: %s borrowed on %s", claim.id, claim.user, share.size, claim.gpu)
    return claim


def _admit(node: Node, asked: AdmitExternal, request: ShareRequest, gpus: list[Gpu]) -> ClaimRecord:
    share, borrows = share_from(request), asked["borrows"]
    replaced = node.store.claim_by_key(asked["key"])
    state = state_for(node, replaced)
    if not node.options.use_gate:
        raise GPUFracError(
            "A share needs the gate, which is off on this node. Tell your administrator."
        )
    if borrows:
        gpus = [gpu_for_loan(gpus, lendable(state, time.monotonic()), share)]
    share = within_rights(share, gpus[0], node.options.reloadable.quotas.of(asked["user"]), borrows)
    if not borrows:
        check_guarantee(state, share, gpus)
    if replaced:
        node.store.end_claim(replaced)
    fields: dict[str, Any] = times_in(node, request, trusted=False) | {
        "user": asked["user"],
        "key": asked["key"],
        "uid": asked["uid"],
        "external": asked["name"][:200] or asked["key"],
    }
    if borrows:
        return _new_loan(node, share, gpus[0], **fields)
    return new_share(node, share, gpus, **fields)


def _is_the_same(claim: ClaimRecord, share: Share, gpus: list[Gpu], borrows: bool) -> bool:
    sizes = (sizes_on(gpu, share)[0] for gpu in gpus if gpu.uuid == claim.gpu)
    return claim.most.size in sizes and borrows == (claim.kind == "job")


async def admit_external(node: Node, asked: AdmitExternal, request: ShareRequest) -> ClaimRecord:
    """Return the claim with this key, and make it first if it is not there."""
    share, gpus = share_from(request), _gpus_named(node, asked["gpus"])
    claim = node.store.claim_by_key(asked["key"])
    if not (claim and _is_the_same(claim, share, gpus, asked["borrows"])):
        claim = _admit(node, asked, request, gpus)
    await node.store.keep_if_saved(claim)
    return claim
