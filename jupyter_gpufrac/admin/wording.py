"""The words of the page. A node of a cluster may run an older broker, so new keys may be absent."""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from markupsafe import Markup, escape

from ..clients.job_wording import job_share, label_of
from ..clients.overview import holder_of, state_of
from ..clients.wire import Booking, Claim, Job
from ..clients.wording import describe_compute, describe_sharing, percent, time_of_day
from ..common.units import format_duration, format_size
from ..errors import BrokerAway, GPUFracError
from .nodes import is_cluster

MOST_LISTED = 5
DAY = 86400
# The broker's refusals name the command's options. On the page, these fields stand for them.
_FIELDS = {
    "Add --make-borrowers": "Tick --make-borrowers",
    "--make-borrowers": '"Take guarantees that are in the way"',
    "--weekly": '"Repeat every week"',
    "--until": '"Last day"',
    "--limit": '"Limit"',
    "Give --for 2h, say.": "Give a length such as 2 hours.",
    "an amount with --gpu": "an amount",
}
_EVENTS = {
    "attached": "came to the GPU",
    "exited": "left the GPU",
    "lapsed": "gave up its guarantee",
    "guaranteed": "got its guarantee",
    "lost": "lost its GPU memory",
    "shared": "shared GPU time",
    "requeued": "was queued again",
}


def problem(error: GPUFracError) -> str:
    """Explain a failure to someone who has this page in front of them, and not a terminal."""
    if isinstance(error, BrokerAway) and not is_cluster():
        cause = re.match(r"No broker answers at (.*?\))\. ", str(error))
        return (
            f"The gpufrac broker does not answer{f' at {cause[1]}' if cause else ''}. Start it "
            "on the hub's machine. If it is a service, run `sudo systemctl start gpufrac` there."
        )
    message = str(error)
    for option, field in _FIELDS.items() if "`" not in message else ():
        message = message.replace(option, field)
    return message


def with_code(text: str) -> Markup:
    """Show the parts of a message that are between backticks as code. All of it stays text."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def listed(names: Sequence[str]) -> str:
    """List the first few names, and count the rest."""
    more = f" and {len(names) - MOST_LISTED} more" if len(names) > MOST_LISTED else ""
    return ", ".join(names[:MOST_LISTED]) + more


def kind_of(claim: Claim) -> str:
    """Say what a claim is for, as in "server thesis" or "job 12"."""
    if claim["kind"] == "job":
        return holder_of(claim["id"])
    if claim.get("login"):
        return "login session"
    return f"server {claim['server']}" if claim.get("server") else "server"


def holder(claim: Claim) -> str:
    """Name a claim within a sentence, as in "the server thesis of student"."""
    article = "" if claim["kind"] == "job" else "the "
    return f"{article}{kind_of(claim)} of {claim['user']}"


def unused_guarantees(claims: Iterable[Claim]) -> list[Claim]:
    """Return the claims that hold a guarantee and do no GPU work, the longest idle first."""
    unused = [c for c in claims if c["guarantee"] and c["state"] in ("idle", "parked")]
    return sorted(unused, key=lambda claim: (round(claim.get("idle_since") or 0), claim["id"]))


def job_rows(jobs: Iterable[Job]) -> list[list[Job]]:
    """Give each job a row, except that the queued jobs of an array share one."""
    rows: dict[str, list[Job]] = {}
    for job in jobs:
        array = job.get("array") if job["state"] == "queued" else None
        rows.setdefault(array or job["id"], []).append(job)
    return list(rows.values())


def sentence(note: str) -> str:
    """Make a sentence of a note that the broker wrote to follow a colon."""
    return f"{note[:1].upper()}{note[1:].rstrip('.')}."


def booked_what(booking: Booking) -> str:
    """Say what a booking is of."""
    share = booking.get("share")
    if not share:
        return f"the pool {booking['pool']}"
    if share.isdigit():
        return "1 GPU" if share == "1" else f"{share} GPUs"
    return f"{share} of a GPU"


def booked_whom(booking: Booking) -> str:
    """Say whom a booking is for."""
    return booking.get("user") or f"the group {booking['group']}"


def long_duration(seconds: float) -> str:
    """Write a length of time that may be many days."""
    if seconds < 2 * DAY:
        return format_duration(max(0, seconds))
    days, hours = divmod(round(seconds / 3600), 24)
    return f"{days} days {hours} h" if hours else f"{days} days"


def clock(moment: float) -> str:
    """Write a time of day to the second, with its date unless that is today."""
    return f"{time_of_day(moment)}:{time.localtime(moment).tm_sec:02}"


def hours(value: float) -> str:
    """Write GPU-hours, so that a little is not taken for none."""
    if value < 1e-9:
        return "0"
    return "< 0.01" if value < 0.005 else f"{value:,.2f}"


FILTERS: dict[str, Callable[..., Any]] = {
    "size": format_size,
    "duration": long_duration,
    "percent": percent,
    "hours": hours,
    "clock": clock,
    "time_of_day": time_of_day,
    "sharing": describe_sharing,
    "code": with_code,
    "sentence": sentence,
    "problem": problem,
    "state": state_of,
    "kind": kind_of,
    "kind_by_id": holder_of,
    "holder": holder,
    "share": job_share,
    "label": label_of,
    "compute": describe_compute,
    "happened": lambda kind: _EVENTS.get(kind, kind),
    "booked_what": booked_what,
    "booked_whom": booked_whom,
}
