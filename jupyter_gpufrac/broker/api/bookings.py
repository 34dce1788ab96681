"""Routes for bookings."""

import secrets
import time
from collections.abc import Iterable

from ...clients import wire, wire_requests
from ...errors import BadInput, Forbidden, NotFound
from ...policy.admission.bookings import Booking, parse_day, parse_start, show, upcoming
from ...policy.admission.pools import gpus_of_pool
from ...policy.model.share import Share, parse_share
from ...policy.model.state import State
from ..claims import bookings
from ..claims.admission import state_for
from .base import Handler


class _BookingHandler(Handler):
    def require_admin(self) -> None:
        if not self.caller.admin:
            raise Forbidden(
                "Only administrators can make or cancel a booking. Ask your administrator."
            )


class Bookings(_BookingHandler):
    """Serves `GET /bookings` and `POST /bookings`."""

    def _views(self, listed: Iterable[Booking]) -> list[wire.Booking]:
        zone = self.node.options.zone
        return [
            {
                "id": booking.id,
                "pool": booking.pool,
                "group": booking.group,
                "user": booking.user or None,
                "share": booking.amount or None,
                "gpus": list(booking.gpus),
                "start": start,
                "end": end,
                "when": show(start, zone),
                "weekly": booking.weekly,
                "until": booking.last_day or None,
            }
            for start, end, booking in upcoming(listed, time.time(), zone)
        ]

    def get(self) -> None:
        self.answer(wire.Bookings(bookings=self._views(self.node.store.bookings.values())))

    def _share(self, state: State) -> Share | None:
        """A pool that is booked for one user is booked as so many whole GPUs."""
        asked = self.body(wire_requests.NewBooking)
        if asked["size"] is not None:
            return parse_share(asked["size"])
        if not asked["pool"]:
            raise BadInput("A booking needs a pool, or an amount such as --gpu 2.")
        return parse_share(len(gpus_of_pool(state, asked["pool"]))) if asked["user"] else None

    def _asked(self, share: Share | None) -> Booking:
        asked = self.body(wire_requests.NewBooking)
        user, group = asked["user"] or "", asked["group"] or ""
        if bool(user.strip()) == bool(group.strip()) or len(user + group) > 255:
            raise BadInput("A booking needs a group or a user. Give one name, as it is on the hub.")
        return Booking(
            id=secrets.token_hex(3),
            pool=asked["pool"] or "",
            group=group,
            user=user,
            amount=share.size.text if share else "",
            start=parse_start(asked["start"], time.time(), self.node.options.zone),
            seconds=asked["seconds"],
            weekly=bool(asked["weekly"]),
            last_day="" if asked["until"] is None else parse_day(asked["until"]),
        )

    async def post(self) -> None:
        self.require_admin()
        await self.node.store.ledger.require_space()
        state, by_force = (
            state_for(self.node, None),
            self.body(wire_requests.NewBooking)["make_borrowers"],
        )
        share = self._share(state)
        booking = await bookings.book(self.node, state, self._asked(share), share, bool(by_force))
        views = self._views([booking])  # a very short one may be over already
        self.answer(views[0] if views else {})


class Cancel(_BookingHandler):
    """Serves `POST /bookings/{id}/cancel`."""

    async def post(self, name: str) -> None:
        self.require_admin()
        booking = self.node.store.bookings.get(name)
        if booking is None:
            raise NotFound(f"There is no booking {name[:60]!r}. `gpufrac reserve` lists them.")
        await self.node.store.cancel_booking(booking)
        bookings.review(self.node)
        self.answer({})
