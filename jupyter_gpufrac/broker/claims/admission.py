"""Admits the claims of notebook servers. The policy chooses the GPU."""

import math
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...clients.http import INSTANCE_PATIENCE
from ...common.share_fields import ShareRequest, seconds_in
from ...errors import Unavailable
from ...policy.admission.guarantees import check_share, sizes_on
from ...policy.admission.pools import admit_to_pool, open_to
from ...policy.admission.quotas import no_longer_than
from ...policy.admission.resize import Sizes, require_no_compute
from ...policy.mig.admission import admit_to_instance
from ...policy.mig.fitting import as_granted, needs_instance
from ...policy.model.mig_layout import Slot
from ...policy.model.share import Share, share_from
from ...policy.model.state import Gpu, State
from ..node import Node
from ..store.records import ClaimRecord
from ..system.log import log
from . import bookings
from .callers import Caller
from .quotas import check_quota, check_total

TRIES = 3  # slots, where the driver refuses to make an instance


@dataclass(frozen=True)
class Applicant:
    """Whom a new claim is for."""

    user: str
    groups: Sequence[str]
    key: str = ""  # a claim that has this key is replaced


@dataclass(frozen=True)
class Placement:
    """Where a share would go."""

    gpus: tuple[Gpu, ...]
    group: str = ""  # whose booking it would fall under
    slot: Slot | None = None


def state_for(node: Node, replaced: ClaimRecord | None) -> State:
    """Return the node as a new claim would find it, with everything that has ended removed."""
    node.require_managing()
    node.store.reap()
    bookings.review(node)
    return node.snapshot(without=replaced)


def granted(node: Node, share: Share, pool: str | None = None, groups: Sequence[str] = ()) -> Share:
    """Check a share against the GPUs, and round it up if it needs MIG. Jobs have no pool."""
    watches = list(node.gpus.values())
    state = State(node.options.policy, tuple(watch.gpu for watch in watches))
    gpus = state.gpus if pool is None else open_to(state, pool, groups)
    if needs_instance(gpus, share):
        return as_granted(gpus, share, watches[0].nvml.without_mig)
    check_share(state.gpus, share)
    if not node.options.use_gate:
        if share.size.count > 1:
            raise Unavailable(
                "Several GPUs need the gate, which is off on this node. Ask your admin."
            )
        require_no_compute(share.compute)
    return share


def _pool_in(request: ShareRequest) -> str:
    return str(request.get("pool", ""))


def placement_for(node: Node, state: State, request: ShareRequest, who: Applicant) -> Placement:
    """Say where a share would be admitted now, or refuse it. This reserves nothing."""
    share, pool = share_from(request), _pool_in(request)
    rounded = granted(node, share, pool, who.groups)
    if rounded.isolated:
        among = open_to(state, pool, who.groups)
        uuid, slot = admit_to_instance(state, share, among, time.monotonic())
        placement = Placement((node.gpus[uuid].gpu,), slot=slot)
    else:
        placement = Placement(*admit_to_pool(state, share, pool, who.groups))
    check_total(node, who.user, rounded, without=node.store.claim_by_key(who.key))
    return placement


def times_in(node: Node, request: ShareRequest, trusted: bool) -> dict[str, Any]:
    """Return a claim's own times. Unless the asker is trusted, they can only be shortened."""
    usual = {"idle_after": node.options.idle_after, "max_keep": node.options.max_keep}
    return {
        name: no_longer_than(seconds_in(request, name), math.inf if trusted else most)
        for name, most in usual.items()
    }


def admit(
    node: Node, request: ShareRequest, who: Applicant, bursts: bool = True, **fields: Any
) -> ClaimRecord:
    """Make a claim with a guarantee, or refuse it."""
    replaced = node.store.claim_by_key(who.key)
    placement = placement_for(node, state_for(node, replaced), request, who)
    if replaced:
        node.store.end_claim(replaced)
    gpu, slot, group = placement.gpus[0], placement.slot, placement.group
    fields |= {"user": who.user, "groups": list(who.groups), "key": who.key}
    if slot is None:
        deferred = bool(group) and group != gpu.booked_for[0]
        share = share_from(request)
        return new_guarantee(
            node, share, placement.gpus, bursts, group=group, deferred=deferred, **fields
        )
    claim = new_claim(node, gpu, guarantee=slot.size, limit=slot.size, slot=slot, **fields)
    node.store.update(claim, clear_by=math.inf)
    log.info("Claim %s of %r: %s on %s", claim.id, who.user, slot.profile, gpu.uuid)
    return claim


def new_claim(node: Node, gpu: Gpu, **fields: Any) -> ClaimRecord:
    """Add the record of a notebook server's claim, or a login's."""
    return node.store.add_claim(
        id=f"{'login' if fields.get('login') else 'nb'}-{secrets.token_hex(4)}",
        kind="notebook",
        gpu=gpu.uuid,
        gated=node.options.use_gate,
        created=time.time(),
        **fields,
    )


def new_guarantee(
    node: Node, share: Share, gpus: Sequence[Gpu], bursts: bool = True, **fields: Any
) -> ClaimRecord:
    """Add a claim that has been admitted to these GPUs, which are not in MIG mode."""
    guarantee, limit = sizes_on(gpus[0], share)
    several = len(gpus) > 1
    claim = new_claim(
        node,
        gpus[0],
        guarantee=guarantee,
        limit=limit if bursts or several else guarantee,
        compute=share.compute,
        ceiling=Sizes(guarantee, limit, share.compute),
        gang=[gpu.uuid for gpu in gpus] if several else [],
        reservation=0 if node.options.use_gate and not several else guarantee,
        reserved=not (node.options.use_gate or node.options.park_ungated),
        **fields,
    )
    log.info("Claim %s of %r: %s guaranteed on %s", claim.id, claim.user, share.size, claim.gpu)
    return claim


async def _await_instance(node: Node, claim: ClaimRecord, given_up: Callable[[], bool]) -> str:
    """Return what went wrong, if another slot is worth trying."""
    instances = node.gpus[claim.gpu].instances
    if not instances:
        return ""
    await node.signals.until(
        lambda: claim.instance_uuid or claim.ended or given_up(), INSTANCE_PATIENCE
    )
    if claim.ended and instances.refusal and not given_up():
        return f"The MIG instance {instances.refusal}."
    if claim.ended or given_up() or not claim.instance_uuid:
        node.store.end_claim(claim)
        raise Unavailable("The room for a MIG instance did not come free in time. Try again.")
    return ""


async def admit_server(
    node: Node,
    caller: Caller,
    request: ShareRequest,
    who: Applicant,
    given_up: Callable[[], bool],
    **fields: Any,
) -> ClaimRecord:
    """Admit a server within the caller's quota, and wait until its claim can be used."""
    share = share_from(request)
    node.require_managing()
    await node.store.ledger.require_space()
    rounded = granted(node, share, _pool_in(request), who.groups)
    check_quota(node, caller, rounded, guaranteed=True, job=False)
    fields |= times_in(node, request, trusted=caller.admin)
    trouble = ""
    for _ in range(TRIES):
        try:
            claim = admit(node, request, who, self_made=not caller.admin, **fields)
        except Unavailable as error:
            raise Unavailable(trouble or str(error)) from None
        await node.store.keep_if_saved(claim)
        trouble = await _await_instance(node, claim, given_up)
        if not trouble:
            return claim
    raise Unavailable(trouble)
