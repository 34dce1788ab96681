"""When bookings are, by the site's clock, and bookings of a whole pool for a group.

On a booked pool, guarantees belong to one group at a time: the one whose booking is on, or comes
next. Everyone else borrows there. `booked_parts` has the bookings of an amount. A zone of None is
the machine's.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, tzinfo
from itertools import count, islice

from ...common.units import format_size
from ...errors import BadInput, Unavailable
from ..model.actions import Lapse
from ..model.state import Claim, State
from .pools import gpus_of_pool
from .rearrange import could_borrow, is_abandoned, with_ram_to_borrow

WEEK = 7 * 86400
LONGEST = 366 * 86400
MOST_NAMED = 10
_ADDED = {"added": True}  # marks the fields that the ledger keeps apart; see its `ADDITIONS`
_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DATE = r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)"
_MOMENT = (
    rf"(?:{_DATE}[ t,]+|([a-z]{{3,9}})[ ,]+)?(?:at )?(\d\d?)(?:[:.](\d\d)(?::(\d\d))?)? ?([ap]m)?"
)


@dataclass(frozen=True)
class Booking:
    """A time for which a pool, or else a part of some GPUs, belongs to a group or a user."""

    id: str
    pool: str
    group: str
    start: str  # as the site's clock shows it, in ISO 8601, so that it stays put across summer time
    seconds: float
    weekly: bool = False
    last_day: str = ""
    user: str = field(default="", metadata=_ADDED)
    gpus: tuple[str, ...] = field(default=(), metadata=_ADDED)
    size: int = field(default=0, metadata=_ADDED)  # on each of those
    amount: str = field(default="", metadata=_ADDED)  # as it was typed

    def __post_init__(self) -> None:
        vars(self).update(gpus=tuple(self.gpus))  # the ledger gives a list


def spans(booking: Booking, after: float, zone: tzinfo | None) -> Iterator[tuple[float, float]]:
    """Yield the beginning and the end of each of a booking's times that has not ended."""
    first = datetime.fromisoformat(booking.start).replace(tzinfo=zone)
    past = max(0, int((after - first.timestamp()) // WEEK) - 2)
    for week in count(past) if booking.weekly else [0]:
        start = first + timedelta(weeks=week)
        if booking.last_day and start.date().isoformat() > booking.last_day:
            return
        end = start.timestamp() + booking.seconds
        if end > after:
            yield start.timestamp(), end


def upcoming(
    bookings: Iterable[Booking], now: float, zone: tzinfo | None
) -> list[tuple[float, float, Booking]]:
    """Return each booking's present or next time, the earliest first."""
    found = [(*span, b) for b in bookings if (span := next(spans(b, now, zone), None))]
    return sorted(found, key=lambda item: item[0])


def show(moment: float, zone: tzinfo | None) -> str:
    """Write a moment for people, by the site's clock."""
    return f"{datetime.fromtimestamp(moment, zone).astimezone(zone):%a %Y-%m-%d %H:%M %Z}"


def _read_moment(typed: str, today: datetime) -> datetime | None:
    if typed == "now":
        return today
    match = re.fullmatch(_MOMENT, typed)
    if not match or not (match[6] or match[8]) or (match[8] and not 1 <= int(match[5]) <= 12):
        return None
    hour = int(match[5])
    if match[8]:
        hour = hour % 12 + (12 if match[8] == "pm" else 0)
    clock = time(hour, int(match[6] or 0), int(match[7] or 0))
    if match[1]:
        return datetime.combine(date(*map(int, match.group(1, 2, 3))), clock)
    days = [datetime.combine(today + timedelta(days=ahead), clock) for ahead in range(8)]
    if match[4] in ("today", "tomorrow"):
        return days[match[4] == "tomorrow"]
    named = (day for day in days if _DAYS[day.weekday()].startswith(match[4] or ""))
    return next((day for day in named if day >= today), None)


def parse_start(text: str, now: float, zone: tzinfo | None) -> str:
    """Parse when a booking begins, as people write it, into ISO 8601."""
    today = datetime.fromtimestamp(int(now), zone).replace(tzinfo=None)
    with suppress(ValueError, OverflowError):
        moment = _read_moment(" ".join(text[:100].lower().split()), today)
        if moment and abs(moment.year - today.year) <= 5:
            early, late = (moment.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
            if early != late and text.strip().lower() != "now":
                raise BadInput(
                    f"The clocks change at {moment:%Y-%m-%d %H:%M}, so that time happens twice or "
                    "not at all. Choose another time."
                )
            return moment.isoformat()
    raise BadInput(
        f"{text[:40]!r} is not a time in the next few years. Write it as '2027-01-31 14:00', "
        "'monday 14:00' or 'now', with no time zone."
    )


def parse_day(text: str) -> str:
    """Parse a date into ISO 8601."""
    with suppress(ValueError):
        if match := re.fullmatch(_DATE, text.strip()):
            return date(*map(int, match.groups())).isoformat()
    raise BadInput(f"{text[:40]!r} is not a date. Write the year first, as in 2027-03-31.")


def check_time(new: Booking, others: Iterable[Booking], now: float, zone: tzinfo | None) -> None:
    """Refuse a booking whose times make no sense, or that overlaps another."""
    if not 0 < new.seconds <= (WEEK if new.weekly else LONGEST):
        most = "a week" if new.weekly else "a year"
        raise BadInput(
            f"A booking must last more than 0 seconds, and {most} at most. Give a length such as "
            "--for 2h."
        )
    if new.last_day and not new.weekly:
        raise BadInput("Only a weekly booking has a last day. Add --weekly, or leave out --until.")
    coming = upcoming([new], now, zone)
    if not coming:
        raise BadInput("That booking ends before it begins, or is in the past. Check its dates.")
    for other in (other for other in others if new.pool and other.pool == new.pool):
        # Two that are weekly repeat together, apart from what summer time does within a year.
        begun = max(coming[0][0], *(start for start, *_ in upcoming([other], now, zone)), now)
        for start, end in islice(spans(new, begun, zone), 54):
            theirs = next(spans(other, start, zone), None)
            if theirs and theirs[0] < end:
                raise Unavailable(
                    f"That overlaps booking {other.id}, for {other.group!r}, on "
                    f"{show(max(start, theirs[0]), zone)}. Choose another time, or cancel that one."
                )


def names_of(claims: Iterable[Claim]) -> str:
    """List the users of these claims, for a message."""
    names = sorted({repr(claim.user) for claim in claims})
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more


def in_the_way(servers: Collection[Claim]) -> Unavailable:
    """Return the refusal of a booking that could be made if these servers only borrowed."""
    return Unavailable(
        f"The servers of {names_of(servers)} have guarantees that are in the way. Add "
        "--make-borrowers to turn them into borrowers. They lose nothing, but may then have to "
        "wait for the GPU."
    )


def clear_pool(state: State, new: Booking, make_borrowers: bool, now: float) -> list[Lapse]:
    """Return the guarantees that must lapse for a booking of a pool, or refuse it.

    A guarantee that was made under no booking is never deferred, so it has to go.
    """
    blocking: dict[str, Claim] = {}
    for gpu in gpus_of_pool(state, new.pool):
        if gpu.mig:
            raise BadInput(
                f"The pool {new.pool!r} has a GPU in MIG mode, where a server could not make way "
                "for a booking. Put those GPUs in a pool of their own, in Broker.pools."
            )
        if gpu.booked_parts:
            raise Unavailable(
                f"A part of the pool {new.pool!r} is booked already. Cancel that booking, or book "
                "an amount with --gpu."
            )
        claims = state.claims_on(gpu)
        plain = [claim for claim in claims if claim.promised and not claim.group]
        outside = [claim for claim in plain if new.group not in claim.groups]
        if staying := [c for c in outside if not (c.server and could_borrow(c, gpu, now))]:
            raise Unavailable(
                f"{format_size(sum(claim.promised for claim in staying))} of a GPU in the pool "
                f"{new.pool!r} is guaranteed outside the group, to {names_of(staying)}, and cannot "
                "be taken back. Drain the pool's GPUs, and book it once that work has ended."
            )
        blocking |= {claim.id: claim for claim in outside}
        theirs = [c for c in claims if c.group == new.group or (c in plain and c not in outside)]
        if sum(claim.guarantee + claim.deferred for claim in theirs) > gpu.promisable:
            raise Unavailable(
                f"The running servers of {new.group!r} need more than a GPU in the pool "
                f"{new.pool!r} can guarantee. Stop some of them first."
            )
    if not (make_borrowers or all(is_abandoned(claim, now) for claim in blocking.values())):
        raise in_the_way([c for c in blocking.values() if not is_abandoned(c, now)])
    if len(with_ram_to_borrow(state, blocking.values(), now)) < len(blocking):
        raise Unavailable(
            f"There is too little host RAM to park the servers of {names_of(blocking.values())}, "
            "so they cannot become borrowers. Ask them to stop some kernels."
        )
    return [Lapse(name) for name in blocking]
