"""`gpufrac reserve`."""

import json
from argparse import Namespace

from ..clients.http import Client
from ..clients.wire import Booking
from ..common.units import format_duration, parse_duration
from ..errors import BadInput
from .tables import show_table

EXAMPLE = "gpufrac reserve class --group students --from 'monday 14:00' --for 2h --weekly"


def _row(booking: Booking) -> list[str]:
    repeats = f"weekly until {booking['until']}" if booking["until"] else "weekly"
    length = format_duration(booking["end"] - booking["start"])
    named = [booking["id"], booking["pool"], booking["group"], booking["when"]]
    return [*named, length, repeats if booking["weekly"] else "once"]


def _book(client: Client, arguments: Namespace) -> Booking:
    needed = {"POOL": "pool", "--group": "group", "--from": "start", "--for": "length"}
    if missing := [shown for shown, name in needed.items() if getattr(arguments, name) is None]:
        raise BadInput(f"A booking needs {' and '.join(missing)} too, as in: {EXAMPLE}")
    given = {
        name: getattr(arguments, name) for name in ("pool", "group", "start", "weekly", "until")
    }
    return client.book(**given, seconds=parse_duration(arguments.length))


def reserve(arguments: Namespace) -> None:
    """Run `gpufrac reserve`."""
    client, parts = Client(), ("pool", "group", "start", "length", "weekly", "until")
    books = any(getattr(arguments, name) not in (None, False) for name in parts)
    if arguments.cancel is not None:
        if books:
            raise BadInput("--cancel takes a booking's id, and nothing else. Leave out the rest.")
        client.cancel_booking(arguments.cancel)
    listed = [_book(client, arguments)] if books else client.bookings()
    if arguments.json:
        print(json.dumps(listed, indent=2))
    else:
        show_table("BOOKING,POOL,GROUP,NEXT,FOR,REPEATS", map(_row, listed), "No bookings.")
