"""`gpufrac reserve`."""

import json
from argparse import Namespace

from ..clients.http import Client
from ..clients.wire import Booking
from ..common.units import format_duration, parse_duration
from ..errors import BadInput
from .tables import show_table

EXAMPLES = (
    "gpufrac reserve --user teacher --gpu 2 --for 3d",
    "gpufrac reserve class --group students --from 'monday 14:00' --for 2h --weekly",
)
_PASSED_ON = ("pool", "group", "user", "weekly", "until", "make_borrowers")


def _row(booking: Booking) -> list[str]:
    repeats = f"weekly until {booking['until']}" if booking["until"] else "weekly"
    length = format_duration(booking["end"] - booking["start"])
    what = f"{booking['share']} GPU" if booking["share"] else f"pool {booking['pool']}"
    whom = booking["user"] or f"group {booking['group']}"
    return [
        booking["id"],
        what,
        whom,
        booking["when"],
        length,
        repeats if booking["weekly"] else "once",
    ]


def _book(client: Client, arguments: Namespace) -> Booking:
    needed = {
        "a POOL or --gpu": arguments.pool or arguments.gpu,
        "--group or --user": arguments.group or arguments.user,
        "--for": arguments.length,
    }
    if missing := [shown for shown, value in needed.items() if value is None]:
        example = EXAMPLES[bool(arguments.pool or arguments.group)]
        raise BadInput(f"A booking needs {', and '.join(missing)} too, as in: {example}")
    given = {name: getattr(arguments, name) for name in _PASSED_ON}
    start, seconds = (
        "now" if arguments.start is None else arguments.start,
        parse_duration(arguments.length),
    )
    return client.book(**given, size=arguments.gpu, start=start, seconds=seconds)


def reserve(arguments: Namespace) -> None:
    """Run `gpufrac reserve`."""
    client, parts = Client(), (*_PASSED_ON, "gpu", "start", "length")
    books = any(getattr(arguments, name) not in (None, False) for name in parts)
    if arguments.cancel is not None:
        if books:
            raise BadInput(
                "--cancel takes a booking's id, and nothing else. Leave out the other options."
            )
        client.cancel_booking(arguments.cancel)
    listed = [_book(client, arguments)] if books else client.bookings()
    if arguments.json:
        print(json.dumps(listed, indent=2))
    else:
        show_table("BOOKING,WHAT,WHOSE,NEXT,FOR,REPEATS", map(_row, listed), "No bookings.")
