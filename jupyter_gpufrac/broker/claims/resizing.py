"""Changes the share of a running claim, or gives one to a server that started with no GPU."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ...clients.wire import Room
from ...common.share_fields import ShareRequest
from ...errors import Forbidden, GPUFracError, Unavailable
from ...policy.admission.guarantees import left_in_booking, unpromised
from ...policy.admission.resize import (
    Change,
    Sizes,
    ceiling_of,
    highest,
    no_ceiling,
    require_no_compute,
    resized,
    room_to_grow,
    sizes_now,
)
from ...policy.admission.servers import Applicant
from ...policy.model.actions import JoinLine
from ...policy.model.share import Amount, Share, server_share
from ...policy.model.state import Claim
from ..gate.views import refresh, show_views
from ..node import Node
from ..store.records import ClaimRecord, Reason, TicketRecord
from ..system import clock, procfs
from . import standing
from .admission import Way, admit, state_for, times_in
from .callers import Caller
from .quotas import check_quota, check_total

# A server that has been given a share must report within so many seconds, or it loses it again.
REPORT_PATIENCE = 60.0
# These size their memory pools once, from the total memory that they see as they start.
SIZED_AT_START = ("xla_cuda_plugin", "libjax_common", "libtensorflow_framework")
NO_PROFILE = "None of your profiles gives a part of a GPU. Ask your administrator."


def _parsed(profiles: Sequence[ShareRequest]) -> Iterator[tuple[ShareRequest, Share]]:
    for request in profiles:
        with suppress(GPUFracError):  # a newer hub may know of more than this broker does
            yield request, server_share(request)


def own_ceiling(node: Node, claim: ClaimRecord, size: int = 0) -> Sizes:
    """Return how far a claim's owner may resize it, leaving aside their bookings."""
    if not claim.profiles or claim.gpu not in node.gpus or claim.gang or claim.slot:
        return claim.most
    gpu, known = node.gpus[claim.gpu].gpu, node.state_of(claim)
    if claim.needs_booking:
        known = replace(known, guarantee=0, awaited=0)
    here = (
        share for asked, share in _parsed(claim.profiles) if asked.get("pool", "") in ("", gpu.pool)
    )
    return ceiling_of(known, gpu, here, size)


def _booked_size(node: Node, claim: ClaimRecord) -> int:
    if not (claim.is_server and node.gpus[claim.gpu].booked_parts):
        return 0
    state, gpu = node.snapshot(without=claim), node.gpus[claim.gpu].gpu
    return left_in_booking(gpu, state.claims_on(gpu), claim.user, claim.groups)


def _acts_as_admin(caller: Caller, claim: ClaimRecord) -> bool:
    """A hub's server that runs under an admin's account still acts only for its own user."""
    return caller.admin and not claim.external and (caller.claim is not claim or not claim.key)


def _ceiling_for(node: Node, caller: Caller, claim: ClaimRecord, size: int = 0) -> Sizes:
    if _acts_as_admin(caller, claim) or claim.self_made:
        return no_ceiling(node.gpus[claim.gpu].gpu)
    return own_ceiling(node, claim, size)


def room_for_claim(node: Node, caller: Caller, claim: ClaimRecord) -> Room:
    """Return how far this caller could resize a claim. A quota may still refuse that."""
    _require_live(node, claim)
    gpu, state = node.gpus[claim.gpu].gpu, node.snapshot(without=claim)
    most, booked = _ceiling_for(node, caller, claim), _booked_size(node, claim)
    free = 0 if gpu.drained else max(unpromised(gpu, state.claims_on(gpu)), booked)
    return Room(
        usable=gpu.usable,
        available=max(free, claim.guarantee),
        max_guarantee=max(most.size, booked),
        max_limit=max(most.limit, booked),
    )


def _require_live(node: Node, claim: ClaimRecord) -> None:
    if claim.ended or claim.gpu not in node.gpus:
        raise Unavailable(
            f"The share {claim.id} has ended, or its GPU has gone. Start your server or job again."
        )


def _check_quotas(node: Node, caller: Caller, claim: ClaimRecord, after: Claim) -> None:
    amount = Amount("", size=after.guarantee or after.awaited)
    share = Share(amount, amount, after.compute, only_borrows=not amount.size)
    if claim.self_made:
        check_quota(node, caller, share, not share.only_borrows, without=[claim])
    if claim.kind == "notebook" and amount.size > claim.guarantee + claim.awaited:
        check_total(node, Applicant(claim.user, claim.groups), share, without=[claim])


def _allowed(node: Node, caller: Caller, claim: ClaimRecord, change: Change) -> Claim:
    """Return the claim as it is to be, if this caller may make it so."""
    gpu, known = node.gpus[claim.gpu].gpu, node.state_of(claim)
    if _acts_as_admin(caller, claim):
        return resized(gpu, known, no_ceiling(gpu), change, own_ceiling(node, claim))
    asked = change.size.of(gpu.usable) if change.size else sizes_now(known).size
    most = _ceiling_for(node, caller, claim, asked)
    booked = _booked_size(node, claim)
    after = resized(gpu, known, highest(most, Sizes(booked, booked, known.compute)), change)
    needs_booking = claim.is_server and sizes_now(after).size > most.size
    if not needs_booking:
        _check_quotas(node, caller, claim, after)
    return replace(
        after, needs_booking=needs_booking or (claim.needs_booking and not claim.is_server)
    )


def _note_stale_frameworks(node: Node, claim: ClaimRecord, old_limit: int) -> None:
    for process in claim.processes if claim.limit > old_limit else ():
        if not process.first_limit and any(
            procfs.has_loaded(process.pid, n) for n in SIZED_AT_START
        ):
            node.store.update(process, first_limit=old_limit)


def _apply(
    node: Node, caller: Caller, claim: ClaimRecord, change: Change
) -> "asyncio.Future[bool]":
    state = node.snapshot() if node.passive else state_for(node, None)
    _require_live(node, claim)
    before = next(each for each in state.claims if each.id == claim.id)
    after = _allowed(node, caller, claim, change)
    after = replace(after, floats=before.floats and not after.needs_booking)
    if not claim.gated:
        require_no_compute(after.compute)
    reason = Reason("A share was made larger, and needed the room.", for_user=claim.user)
    way = room_to_grow(state, node.gpus[claim.gpu].gpu, before, after, time.monotonic())
    standing.carry_out(node, way, reason)
    saved = node.store.update(
        claim,
        guarantee=after.guarantee,
        awaited=after.awaited,
        limit=after.limit,
        compute=after.compute,
        reservation=after.reservation,
        reserved=after.reserved,
        needs_booking=after.needs_booking,
        ceiling=highest(claim.most, sizes_now(after)),
    )
    if claim.awaited:
        standing.carry_out(node, [JoinLine(claim.id)] * (claim.in_line_since is None), reason)
        standing.review(node)
    _note_stale_frameworks(node, claim, before.limit)
    show_views(node.gpus, claim)
    node.review_time_slices(claim.gpu)
    return saved


async def resize_claim(node: Node, caller: Caller, claim: ClaimRecord, change: Change) -> None:
    """Make the change, and return once the ledger and the claim's gates know of it."""
    await asyncio.gather(_apply(node, caller, claim, change), refresh([claim]))


def _plain_profiles(ticket: TicketRecord) -> list[tuple[ShareRequest, Share]]:
    return [(r, s) for r, s in _parsed(ticket.profiles) if s.size.count == 1 and not s.isolated]


def room_for_ticket(node: Node, ticket: TicketRecord) -> Room:
    """Return how large a share a server that started with no GPU could take."""
    state, shares = node.snapshot(), [share for _, share in _plain_profiles(ticket)]
    if not shares:
        raise Forbidden(NO_PROFILE)
    gpus = [gpu for gpu in state.gpus if not (gpu.mig or gpu.drained)]
    if not gpus:
        raise Unavailable("No GPU here can be shared now. Ask your administrator.")
    largest = max(gpus, key=lambda gpu: gpu.usable)
    most = ceiling_of(Claim("", largest.uuid, 0, 0), largest, shares)
    return Room(
        usable=largest.usable,
        available=max(unpromised(gpu, state.claims_on(gpu)) for gpu in gpus),
        max_guarantee=most.size,
        max_limit=most.limit,
    )


def _profile_for(node: Node, ticket: TicketRecord, size: Amount | None) -> ShareRequest | None:
    """Return the smallest of a user's profiles that holds this size, or else their largest."""
    usable = max(watch.usable for watch in node.gpus.values())
    plain = _plain_profiles(ticket)

    def fit(profile: tuple[ShareRequest, Share]) -> tuple[bool, int]:
        own = 0 if profile[1].only_borrows else profile[1].size.of(usable)
        spare = own - (size.of(usable) if size else 0)
        return spare < 0, abs(spare)

    return min(plain, key=fit)[0] if plain else None


async def take_share(
    node: Node, caller: Caller, ticket: TicketRecord, change: Change
) -> ClaimRecord:
    """Make a claim for a server that started with no GPU. It borrows until there is room."""
    is_own = caller.ticket is ticket
    if is_own and not procfs.is_on_the_host(caller.pid):
        raise Unavailable(
            "This server is in a container that was given no GPU. Stop it, and start it again "
            "with a GPU profile."
        )
    request = _profile_for(node, ticket, change.size)
    if request is None and (is_own or not change.size):
        raise Forbidden(NO_PROFILE)
    request = request or {"size": str(change.size)}
    claim = admit(
        node,
        request,
        Applicant(ticket.user, ticket.groups, ticket.id),
        Way.BORROWING,
        secret=ticket.secret,
        uid=caller.uid if is_own else None,
        expires=clock.now() + REPORT_PATIENCE,
        profiles=ticket.profiles,
        **times_in(node, request, trusted=True),
    )
    # It stays out of the line until it is known what it may have.
    node.store.update(claim, in_line_since=None, floats=bool(is_own) or None)
    try:
        await resize_claim(node, replace(caller, claim=claim) if is_own else caller, claim, change)
    except GPUFracError:
        node.store.end_claim(claim)
        raise
    return claim
