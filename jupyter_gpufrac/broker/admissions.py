"""Makes the claims of notebook servers and of logins."""

import secrets
import time
from collections.abc import Sequence
from typing import Any

from ..errors import GPUFracError
from ..policy.admission import sizes_on
from ..policy.pools import place
from ..policy.resizing import Sizes
from ..policy.share import Share
from ..policy.state import Gpu, State
from . import bookings
from .callers import Caller, check_total, groups_of
from .node import Node
from .records import ClaimRecord
from .snapshot import snapshot


def state_for(node: Node, replaced: ClaimRecord | None) -> State:
    node.require_managing()
    node.reap()
    bookings.review(node)
    return snapshot(node, without=replaced)


def admit(
    node: Node, share: Share, user: str, pool: str, groups: Sequence[str], **fields: Any
) -> ClaimRecord:
    replaced = node.claim_by_key(fields.get("key", ""))
    (gpu, *more), group = place(state_for(node, replaced), share, pool, groups)
    check_total(node, user, share, without=replaced)
    if replaced:
        node.end_claim(replaced)
    guarantee, limit = sizes_on(gpu, share)
    claim = _new(
        node,
        gpu,
        user=user,
        guarantee=guarantee,
        limit=limit,
        compute=share.compute,
        ceiling=Sizes(guarantee, limit, share.compute),
        groups=list(groups),
        group=group,
        deferred=bool(group) and group != gpu.booked_for[0],
        gang=[each.uuid for each in (gpu, *more)] if more else [],
        reservation=0 if node.options.use_gate and not more else guarantee,
        reserved=not (node.options.use_gate or node.options.park_ungated),
        **fields,
    )
    node.log.info("Claim %s of %r: %s guaranteed on %s", claim.id, user, share.size, gpu.uuid)
    return claim


def _new(node: Node, gpu: Gpu, **fields: Any) -> ClaimRecord:
    name = f"{'login' if fields.get('login') else 'nb'}-{secrets.token_hex(4)}"
    return node.new_claim(id=name, kind="notebook", gpu=gpu.uuid, created=time.time(), **fields)


def admit_login(node: Node, caller: Caller) -> tuple[ClaimRecord | None, str]:
    """The claim, and what its user should hear. A login that gets no guarantee still borrows."""
    profile, news = node.options.login, ""
    fields = {"uid": caller.uid, "login": True, "idle_after": profile and profile.idle_after}
    if not node.options.use_gate or node.passive:
        return None, "gpufrac does not manage logins on this node now. Run `unset GPUFRAC_CLAIM`."
    if profile:
        try:
            claim = admit(
                node, profile.share, caller.user, profile.pool, groups_of(caller), **fields
            )
        except GPUFracError as error:
            news = f"this login only borrows GPU memory. {error}"
        else:
            node.ledger.save(claim)
            return claim, ""
    state = state_for(node, None)

    def free(gpu: Gpu) -> tuple[bool, int]:
        held = sum(claim.held for claim in state.claims_on(gpu))
        return not gpu.booking_on, gpu.usable - gpu.foreign - held

    if not (gpu := max((gpu for gpu in state.gpus if not gpu.drained), key=free, default=None)):
        return None, "every GPU is being drained for maintenance. Try again later."
    limit = min(sizes_on(gpu, profile.share)[1], gpu.usable) if profile else gpu.usable
    claim = _new(node, gpu, user=caller.user, guarantee=0, limit=limit, **fields)
    node.ledger.save(claim)
    return claim, news
