"""Keeps the cards and claims in step with the bookings, as time passes."""

import math
import time

from ...clients.http import Json
from ...policy.admission.bookings import Booking, show, upcoming
from ..node import Node


def review(node: Node) -> float:
    """Gives the seconds until a booking next begins or ends."""
    coming = upcoming(node.bookings.values(), now := time.time(), node.options.zone)
    for over in node.bookings.keys() - {booking.id for *_, booking in coming}:
        node.ledger.delete(node.bookings.pop(over))
    for uuid, watch in node.cards.items():
        here = [(start, b.group) for start, _, b in coming if b.pool == watch.pool.name]
        watch.booked_for = tuple(dict.fromkeys(group for _, group in here))
        watch.booking_on = bool(here) and here[0][0] <= now
        for claim in node.claims_on(uuid) if here else ():
            if claim.group and claim.deferred != (claim.group != watch.booked_for[0]):
                claim.deferred = not claim.deferred
                node.ledger.save(claim)
                node.tell(claim.user)
    return min((start if start > now else end for start, end, _ in coming), default=math.inf) - now


def view(node: Node, start: float, end: float, booking: Booking) -> Json:
    return {
        "id": booking.id,
        "pool": booking.pool,
        "group": booking.group,
        "start": start,
        "end": end,
        "when": show(start, node.options.zone),
        "weekly": booking.weekly,
        "until": booking.last_day or None,
    }
