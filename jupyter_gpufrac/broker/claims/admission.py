"""Admits the claims of notebook servers. The policy chooses the GPU."""

import math
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from ...clients.http import INSTANCE_PATIENCE
from ...common.share_fields import ShareRequest, seconds_in
from ...errors import Unavailable
from ...policy.admission import servers
from ...policy.admission.guarantees import check_share, sizes_on
from ...policy.admission.pools import open_to
from ...policy.admission.quotas import no_longer_than
from ...policy.admission.resize import Sizes, require_no_compute
from ...policy.admission.servers import Admission, Applicant, admit_borrower, fits_in_booking
from ...policy.mig.admission import admit_to_instance
from ...policy.mig.fitting import as_granted, needs_instance
from ...policy.model.mig_layout import Slot
from ...policy.model.share import Share, server_share
from ...policy.model.state import Gpu, State
from ..node import Node
from ..store.records import ClaimRecord, Reason
from ..system import clock
from ..system.log import log
from . import bookings, standing
from .callers import Caller
from .quotas import check_quota, check_total

TRIES = 3  # slots, where the driver refuses to make an instance


class Way(Enum):
    """On what terms a server is to be admitted."""

    GUARANTEED = auto()
    OR_BORROWING = auto()  # if its guarantee cannot be had, it borrows and is in line for it
    BORROWING = auto()  # it begins as a borrower, whatever is free
    BOOKED = auto()  # out of its user's booking, and for as long as that lasts


@dataclass(frozen=True)
class Placement:
    """Where a share would go."""

    admission: Admission
    borrows: bool = False
    slot: Slot | None = None


def state_for(node: Node, replaced: ClaimRecord | None) -> State:
    """Return the node as a new claim would find it, with everything that has ended removed."""
    node.require_managing()
    node.store.reap()
    bookings.review(node)
    state = standing.review(node)  # those in line come before a newcomer
    return node.snapshot(without=replaced) if replaced else state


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
                "A share of several GPUs needs the gate, which is off on this node. Ask your "
                "administrator."
            )
        require_no_compute(share.compute)
    return share


def _pool_in(request: ShareRequest) -> str:
    return str(request.get("pool", ""))


def _place_borrower(node: Node, state: State, share: Share, pool: str, who: Applicant) -> Placement:
    if not node.options.use_gate:
        raise Unavailable(
            "Borrowing needs the gate, which is off on this node. Ask your administrator."
        )
    return Placement(admit_borrower(state, share, pool, who), borrows=True)


def placement_for(
    node: Node, state: State, request: ShareRequest, who: Applicant, way: Way = Way.GUARANTEED
) -> Placement:
    """Say where a share would be admitted now, or refuse it. This reserves nothing."""
    share, pool, now = server_share(request), _pool_in(request), time.monotonic()
    rounded = granted(node, share, pool, who.groups)
    if way is not Way.BOOKED:
        check_total(node, who, rounded, without=[node.store.claim_by_key(who.key)])
    elif not fits_in_booking(state, share, who):
        raise Unavailable("Your booking has ended, or is in use. Choose another profile.")
    if rounded.isolated:
        uuid, slot = admit_to_instance(state, share, open_to(state, pool, who.groups), now)
        return Placement(Admission((node.gpus[uuid].gpu,)), slot=slot)
    if share.only_borrows or way is Way.BORROWING:
        return _place_borrower(node, state, share, pool, who)
    try:
        return Placement(servers.admit_server(state, share, pool, who, now))
    except Unavailable:
        if way is not Way.OR_BORROWING:
            raise
    return _place_borrower(node, state, share, pool, who)


def times_in(node: Node, request: ShareRequest, trusted: bool) -> dict[str, Any]:
    """Return a claim's own times. Unless the asker is trusted, they can only be shortened."""
    options = node.options
    usual = {"idle_after": options.idle_after, "max_keep": options.max_keep}
    times = {
        name: no_longer_than(seconds_in(request, name), math.inf if trusted else most)
        for name, most in usual.items()
    }
    release_after = seconds_in(request, "release_after")
    is_longer = options.release_after and not 0 < (release_after or 0) <= options.release_after
    return times | {"release_after": None if is_longer and not trusted else release_after}


def admit(
    node: Node,
    request: ShareRequest,
    who: Applicant,
    way: Way = Way.GUARANTEED,
    bursts: bool = True,
    **fields: Any,
) -> ClaimRecord:
    """Make a claim for a server or a login, or refuse it."""
    replaced = node.store.claim_by_key(who.key)
    placement = placement_for(node, state_for(node, replaced), request, who, way)
    if replaced:
        node.store.end_claim(replaced)
    reason = Reason("It made way for a server that was starting.", for_user=who.user)
    standing.carry_out(node, placement.admission.actions, reason)
    gpus, group, slot = placement.admission.gpus, placement.admission.group, placement.slot
    fields |= {"user": who.user, "groups": list(who.groups), "key": who.key}
    if slot is None:
        fields |= {"group": group, "deferred": bool(group) and group != gpus[0].booked_for[0]}
        fields |= {
            "needs_booking": way is Way.BOOKED,
            "floats": None if node.options.use_gate else False,
        }
        return new_share(node, server_share(request), gpus, bursts, placement.borrows, **fields)
    claim = new_claim(node, gpus[0], guarantee=slot.size, limit=slot.size, slot=slot, **fields)
    node.store.update(claim, clear_by=math.inf)
    log.info("Share %s of %r: %s on %s", claim.id, who.user, slot.profile, claim.gpu)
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


def new_share(
    node: Node,
    share: Share,
    gpus: Sequence[Gpu],
    bursts: bool = True,
    borrows: bool = False,
    **fields: Any,
) -> ClaimRecord:
    """Add a claim that has been admitted to these GPUs, which are not in MIG mode."""
    size, limit = sizes_on(gpus[0], share)
    guarantee, several = 0 if share.only_borrows else size, len(gpus) > 1
    claim = new_claim(
        node,
        gpus[0],
        guarantee=0 if borrows else guarantee,
        awaited=guarantee if borrows else 0,
        in_line_since=clock.now() if borrows and guarantee else None,
        limit=limit if bursts or several else size,
        compute=share.compute,
        ceiling=Sizes(guarantee, limit, share.compute),
        gang=[gpu.uuid for gpu in gpus] if several else [],
        reservation=0 if node.options.use_gate and not several else size,
        reserved=not (node.options.use_gate or node.options.park_ungated),
        **fields,
    )
    terms = "borrowed" if borrows else "guaranteed"
    log.info("Share %s of %r: %s %s on %s", claim.id, claim.user, share.size, terms, claim.gpu)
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
        raise Unavailable("No room for a MIG instance became free in time. Try again.")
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
    share = server_share(request)
    node.require_managing()
    await node.store.ledger.require_space()
    rounded = granted(node, share, _pool_in(request), who.groups)
    check_quota(node, caller, rounded, guaranteed=not share.only_borrows)
    fields |= times_in(node, request, trusted=caller.admin)
    trouble = ""
    for _ in range(TRIES):
        try:
            claim = admit(node, request, who, self_made=not caller.admin, **fields)
        except Unavailable as error:
            raise Unavailable(trouble or str(error)) from None
        node.store.drop_ticket(who.key)
        if claim.owner:
            node.store.confirm_claim(claim, claim.owner)
        if claim.awaited:
            standing.review(node)
        await node.store.keep_if_saved(claim)
        trouble = await _await_instance(node, claim, given_up)
        if not trouble:
            return claim
    raise Unavailable(trouble)
