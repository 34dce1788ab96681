"""Makes bookings, and keeps the GPUs and claims in step with them as time passes."""

import math
import time

from ...errors import TooMuch
from ...policy.admission.bookings import Booking, check_memory, check_time, upcoming
from ...policy.admission.pools import gpus_of_pool
from ...policy.model.state import State
from ..node import Node

MOST_BOOKINGS = 200


def review(node: Node) -> float:
    """Apply the bookings as they stand now. Return the seconds until one next begins or ends."""
    store, now = node.store, time.time()
    coming = upcoming(store.bookings.values(), now, node.options.zone)
    for over in store.bookings.keys() - {booking.id for *_, booking in coming}:
        store.forget_booking(over)
    for uuid, watch in node.gpus.items():
        here = [(start, b.group) for start, _, b in coming if b.pool == watch.pool.name]
        watch.booked_for = tuple(dict.fromkeys(group for _, group in here))
        watch.booking_on = bool(here) and here[0][0] <= now
        for claim in store.claims_on(uuid) if here else ():
            if claim.group:
                store.update(claim, deferred=claim.group != watch.booked_for[0])
    return min((start if start > now else end for start, end, _ in coming), default=math.inf) - now


async def book(node: Node, state: State, booking: Booking) -> None:
    """Add a booking, or refuse it. The group's running servers come under it."""
    store, gpus = node.store, gpus_of_pool(state, booking.pool)
    if len(store.bookings) >= MOST_BOOKINGS:
        raise TooMuch(f"This node has {MOST_BOOKINGS} bookings, its most. Cancel some.")
    check_time(booking, store.bookings.values(), time.time(), node.options.zone)
    there = [claim for gpu in gpus for claim in store.claims_on(gpu.uuid)]
    members = {c.id: c for c in there if booking.group in c.groups and not c.group}
    check_memory(state, booking, members, {claim.id: claim.user for claim in there})
    await store.add_booking(booking)
    for claim in members.values():
        store.update(claim, group=booking.group)
    review(node)
