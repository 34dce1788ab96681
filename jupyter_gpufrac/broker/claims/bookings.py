"""Makes bookings, and keeps the GPUs and claims in step with them as time passes."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ...errors import BadInput, GPUFracError, TooMuch
from ...policy.admission.booked_parts import book_amount, parts_on
from ...policy.admission.bookings import Booking, check_time, clear_pool, upcoming
from ...policy.admission.pools import Pool, assign, gpus_of_pool
from ...policy.model.actions import StandingAction
from ...policy.model.share import Share
from ...policy.model.state import State
from ..node import Node
from ..store.ledger import UNWRITABLE
from ..store.records import Reason
from . import standing

MOST_BOOKINGS = 200


def review(node: Node) -> float:
    """Apply the bookings as they stand now. Return the seconds until one next begins or ends."""
    store, now = node.store, time.time()
    coming = upcoming(store.bookings.values(), now, node.options.zone)
    for over in store.bookings.keys() - {booking.id for *_, booking in coming}:
        store.forget_booking(over)
    for uuid, watch in node.gpus.items():
        here = [(start, b.group) for start, _, b in coming if b.pool == watch.pool.name]
        watch.booked_parts = parts_on(uuid, store.bookings.values(), now, node.options.zone)
        watch.booked_for = tuple(dict.fromkeys(group for _, group in here))
        watch.booking_on = bool(here) and here[0][0] <= now
        for claim in store.claims_on(uuid) if here else ():
            if claim.group:
                store.update(claim, deferred=claim.group != watch.booked_for[0])
    return min((start if start > now else end for start, end, _ in coming), default=math.inf) - now


async def book(
    node: Node, state: State, booking: Booking, share: Share | None, make_borrowers: bool
) -> Booking:
    """Add a booking of this share, or else of a whole pool, and return it as it is stored."""
    store, zone, now = node.store, node.options.zone, time.monotonic()
    if len(store.bookings) >= MOST_BOOKINGS:
        raise TooMuch(
            f"This node already has {MOST_BOOKINGS} bookings, which is the maximum. Cancel some "
            "first."
        )
    actions: Sequence[StandingAction]
    if share:
        check_time(replace(booking, pool=""), (), time.time(), zone)
        clock = now, time.time(), zone
        others = store.bookings.values()
        booking, actions = book_amount(state, booking, share, others, make_borrowers, clock)
    else:
        gpus_of_pool(state, booking.pool)
        check_time(booking, store.bookings.values(), time.time(), zone)
        actions = clear_pool(state, booking, make_borrowers, now)
    saved = store.add_booking(booking)
    whose = booking.user or booking.group
    standing.carry_out(node, actions, Reason("It made way for a booking.", for_user=whose))
    for uuid in (uuid for uuid, watch in node.gpus.items() if watch.pool.name == booking.pool):
        for claim in store.claims_on(uuid):  # the group's running servers come under it
            if booking.group in claim.groups and not claim.group and claim.kind == "notebook":
                store.update(claim, group=booking.group)
    review(node)
    if not await saved:
        store.forget_booking(booking.id)
        raise GPUFracError(UNWRITABLE)
    return booking


def check_pools(node: Node, pools: Iterable[Pool]) -> None:
    """Refuse new pools that would change what has been booked."""
    names = {name: u for u, w in node.gpus.items() for name in (str(w.device.index), u)}
    after = assign(list(pools), names, ", ".join(str(w.device.index) for w in node.gpus.values()))
    booked = {booking.pool for booking in node.store.bookings.values()}
    for uuid, watch in node.gpus.items():
        changes_pool = after[uuid].name != watch.pool.name
        if (changes_pool and {after[uuid].name, watch.pool.name} & booked) or (
            watch.booked_parts and after[uuid].overcommit > 1
        ):
            raise BadInput(
                f"That would change GPU {watch.device.index}, which has a booking. Cancel the "
                "booking with `gpufrac reserve --cancel`, reload, and book again."
            )
