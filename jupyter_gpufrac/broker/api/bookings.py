"""Routes for bookings."""

import secrets
import time

from ...clients.http import Json
from ...errors import BadInput, Forbidden, GPUFracError, NotFound, TooMuch
from ...policy.admission.bookings import (
    Booking,
    check_room,
    check_time,
    parse_day,
    parse_start,
    upcoming,
)
from ...policy.admission.pools import cards_of
from ..claims import bookings
from ..claims.admission import state_for
from ..store.ledger import UNWRITABLE
from .base import Handler, NoneType

MOST_BOOKINGS = 200


class _BookingHandler(Handler):
    def require_admin(self) -> None:
        if not self.caller.admin:
            raise Forbidden("Only admins book a pool, or cancel a booking. Ask yours.")

    def views(self, *listed: Booking) -> list[Json]:
        coming = upcoming(listed, time.time(), self.node.options.zone)
        return [bookings.view(self.node, *item) for item in coming]


class Bookings(_BookingHandler):
    def get(self) -> None:
        self.write({"bookings": self.views(*self.node.bookings.values())})

    def _asked(self) -> Booking:
        if not (group := self.field("group", str)).strip() or len(group) > 255:
            raise BadInput("A booking needs a group. Give its name on the hub.")
        last_day = self.field("until", str, NoneType)
        return Booking(
            id=secrets.token_hex(3),
            pool=self.field("pool", str),
            group=group,
            start=parse_start(self.field("start", str), time.time(), self.node.options.zone),
            seconds=self.field("seconds", int, float),
            weekly=bool(self.field("weekly", bool, NoneType)),
            last_day="" if last_day is None else parse_day(last_day),
        )

    async def post(self) -> None:
        self.require_admin()
        node, booking = self.node, self._asked()
        cards = cards_of(state := state_for(node, None), booking.pool)
        if len(node.bookings) >= MOST_BOOKINGS:
            raise TooMuch(f"This node has {MOST_BOOKINGS} bookings, its most. Cancel some.")
        check_time(booking, node.bookings.values(), time.time(), node.options.zone)
        there = [claim for gpu in cards for claim in node.claims_on(gpu.uuid)]
        members = {c.id: c for c in there if booking.group in c.groups and not c.group}
        check_room(state, booking, members, {claim.id: claim.user for claim in there})
        views = self.views(booking)
        node.bookings[booking.id] = booking  # at once, or an outsider could be admitted meanwhile
        if not await node.ledger.save(booking):
            node.bookings.pop(booking.id, None)
            raise GPUFracError(UNWRITABLE)
        for claim in (claim for claim in members.values() if claim.id in node.claims):
            claim.group = booking.group
            node.ledger.save(claim)
        bookings.review(node)
        node.wake()
        self.write(views[0] if views else {})


class Cancel(_BookingHandler):
    async def post(self, name: str) -> None:
        self.require_admin()
        if (booking := self.node.bookings.get(name)) is None:
            raise NotFound(f"There is no booking {name[:60]!r}. `gpufrac reserve` lists them.")
        if not await self.node.ledger.delete(booking):
            raise GPUFracError(UNWRITABLE)
        self.node.bookings.pop(name, None)
        bookings.review(self.node)
        self.node.wake()
        self.write({})
