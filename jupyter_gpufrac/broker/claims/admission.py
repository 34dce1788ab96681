"""Makes the claims of notebook servers and of logins."""

import math
import secrets
import time
from collections.abc import Sequence
from typing import Any

from ...errors import GPUFracError, Unavailable
from ...policy.admission.guarantees import check_share, gpu_to_borrow_on, sizes_on
from ...policy.admission.pools import open_to, place
from ...policy.admission.resize import Sizes
from ...policy.mig.admission import admit_to_instance
from ...policy.mig.fitting import as_granted, needs_instance
from ...policy.model.mig_layout import Place
from ...policy.model.share import Compute, Share
from ...policy.model.state import Gpu, State
from ..node import Node
from ..store.records import ClaimRecord
from ..store.snapshot import snapshot
from . import bookings
from .callers import Caller, check_total, groups_of

_NEED_THE_GATE = "need the gate, which is off on this node"


def state_for(node: Node, replaced: ClaimRecord | None) -> State:
    node.require_managing()
    node.reap()
    bookings.review(node)
    return snapshot(node, without=replaced)


def granted(node: Node, share: Share, pool: str | None = None, groups: Sequence[str] = ()) -> Share:
    """Checked against the cards, and rounded up if it needs a MIG instance. Jobs have no pool."""
    watches = list(node.cards.values())
    state = State(node.options.policy, tuple(watch.gpu for watch in watches))
    gpus = state.gpus if pool is None else open_to(state, pool, groups)
    if needs_instance(gpus, share):
        return as_granted(gpus, share, watches[0].nvml.without_mig)
    check_share(state.gpus, share)
    if not node.options.use_gate:
        if share.size.count > 1:
            raise Unavailable(f"Several GPUs {_NEED_THE_GATE}. Ask your admin.")
        require_no_compute(share.compute)
    return share


def require_no_compute(compute: Compute) -> None:
    if compute != Compute():
        raise Unavailable(
            f"Compute shares, limits and priorities {_NEED_THE_GATE}. "
            "Leave them out, or ask your admin."
        )


def instance_for(state: State, share: Share, pool: str, groups: Sequence[str]) -> Place:
    return admit_to_instance(state, share, open_to(state, pool, groups), time.monotonic())


def admit(
    node: Node, share: Share, user: str, pool: str, groups: Sequence[str], **fields: Any
) -> ClaimRecord:
    replaced = node.claim_by_key(fields.get("key", ""))
    state, rounded = state_for(node, replaced), granted(node, share, pool, groups)
    if rounded.isolated:
        uuid, slot = instance_for(state, share, pool, groups)
        check_total(node, user, rounded, without=replaced)
        if replaced:
            node.end_claim(replaced)
        sizes = {"guarantee": slot.size, "limit": slot.size, "slot": slot}
        claim = _new(node, node.cards[uuid].gpu, user=user, groups=list(groups), **sizes, **fields)
        claim.clear_by = math.inf
        node.log.info("Claim %s of %r: %s on %s", claim.id, user, slot.profile, uuid)
        return claim
    gpus, group = place(state, share, pool, groups)
    check_total(node, user, share, without=replaced)
    if replaced:
        node.end_claim(replaced)
    booking = {"group": group, "deferred": bool(group) and group != gpus[0].booked_for[0]}
    return new_guarantee(node, share, gpus, user, groups=list(groups), **booking, **fields)


def new_guarantee(
    node: Node, share: Share, gpus: Sequence[Gpu], user: str, **fields: Any
) -> ClaimRecord:
    (guarantee, limit), several = sizes_on(gpus[0], share), len(gpus) > 1
    claim = _new(
        node,
        gpus[0],
        user=user,
        guarantee=guarantee,
        limit=limit,
        compute=share.compute,
        ceiling=Sizes(guarantee, limit, share.compute),
        gang=[gpu.uuid for gpu in gpus] if several else [],
        reservation=0 if node.options.use_gate and not several else guarantee,
        reserved=not (node.options.use_gate or node.options.park_ungated),
        **fields,
    )
    node.log.info("Claim %s of %r: %s guaranteed on %s", claim.id, user, share.size, claim.gpu)
    return claim


def new_loan(
    node: Node, share: Share, gpus: Sequence[Gpu], user: str, **fields: Any
) -> ClaimRecord:
    """For an engine's job. It begins paused, so its first allocation waits for the room."""
    (size, limit), now = sizes_on(gpus[0], share), time.time()
    claim = node.new_claim(
        id=f"job-{secrets.token_hex(4)}",
        kind="job",
        user=user,
        gpu=gpus[0].uuid,
        guarantee=0,
        limit=limit,
        reservation=size,
        compute=share.compute,
        ceiling=Sizes(size, limit, share.compute),
        created=now,
        in_line_since=now,
        **fields,
    )
    node.log.info("Claim %s of %r: %s borrowed on %s", claim.id, user, share.size, claim.gpu)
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
    if all(gpu.mig for gpu in state.gpus):
        refusal = news.partition(". ")[2] or "Use `gpufrac run --gpu AMOUNT -- COMMAND`."
        return None, f"a login cannot borrow on GPUs in MIG mode. {refusal}"
    if not (gpu := gpu_to_borrow_on(state)):
        return None, "every GPU is being drained for maintenance. Try again later."
    limit = min(sizes_on(gpu, profile.share)[1], gpu.usable) if profile else gpu.usable
    claim = _new(node, gpu, user=caller.user, guarantee=0, limit=limit, **fields)
    node.ledger.save(claim)
    return claim, news
