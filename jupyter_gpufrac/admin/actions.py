"""What the page's buttons and forms do. Each action returns a message that says what happened."""

import re
from collections.abc import Callable, Mapping

from ..clients.http import Client
from ..clients.states import ENDED
from ..clients.wire import Claim
from ..common.units import format_size, parse_duration
from ..errors import BadInput, NotFound
from .wording import booked_what, booked_whom, holder, listed, long_duration

Form = Mapping[str, str]


def _claim(client: Client, claim_id: str) -> Claim:
    for claim in client.status()["claims"]:
        if claim["id"] == claim_id:
            return claim
    raise NotFound("That server has stopped, so nothing was changed.")


def _park(client: Client, claim_id: str, form: Form) -> str:
    before = _claim(client, claim_id)
    after = client.move("park", claim_id)
    if not after["size"]:
        return f"Nothing was parked, because {holder(before)} has no GPU memory."
    parked = f"Parked {format_size(after['size'])} of {holder(before)}."
    is_wanted_back = after["state"] != "parked" or any(p["wait"] for p in after["processes"])
    if before.get("busy") or is_wanted_back:
        return (
            f"{parked} The server is busy, so its memory returns to the GPU as soon as there is "
            "room. To free memory for others, use Resize to make its guarantee smaller."
        )
    return f"{parked} The memory returns when the server next uses the GPU."


def _resize(client: Client, claim_id: str, form: Form) -> str:
    names = ("size", "limit", "compute", "compute_limit")
    change = {name: form[name] for name in names if form.get(name)}
    if not change:
        raise BadInput("Fill in at least one field. An empty field keeps its present value.")
    for typed in (form.get("size", ""), form.get("limit", "")):
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", typed) and float(typed) > 1:
            raise BadInput(f"{typed[:40]} needs a unit. Write {typed[:40]} GiB or {typed[:40]}%.")
    _claim(client, claim_id)
    after = client.resize(claim_id, **change)
    guarantee = f"has a guarantee of {format_size(after['guarantee'])}"
    if after.get("awaited"):
        guarantee = f"waits for a guarantee of {format_size(after['awaited'])}"
    return f"Now {holder(after)} {guarantee}, and its limit is {format_size(after['limit'])}."


def _cancel(client: Client, job_id: str, form: Form) -> str:
    job = client.cancel(job_id)
    outcome = f"is {job['state']}" if job["state"] in ENDED else "has been told to stop"
    return f"Job {job['id']} of {job['user']} {outcome}."


def _cancel_queued(client: Client, array: str, form: Form) -> str:
    jobs = client.status()["jobs"]
    queued = [job["id"] for job in jobs if job.get("array") == array and job["state"] == "queued"]
    if not queued:
        raise NotFound(f"Array {array[:40]} has no queued jobs any more.")
    if client.is_remote:  # a node of a cluster takes them one at a time
        for job_id in reversed(queued):
            client.cancel(job_id)
    else:
        client.batch("cancel", jobs=queued)
    return f"Cancelled the queued jobs of array {array}: {len(queued)} in all."


def _drain(client: Client, index: str, form: Form) -> str:
    gpu = client.drain(index)
    staying = [holder(c) for c in client.status()["claims"] if gpu["uuid"] in c["gpus"]]
    rest = f"Still on it: {listed(staying)}." if staying else "Nothing is running on it."
    return f"GPU {gpu['index']} is drained, and takes no new servers or jobs. {rest}"


def _undrain(client: Client, index: str, form: Form) -> str:
    return f"GPU {client.drain(index, False)['index']} takes new servers and jobs again."


def _book(client: Client, _: str, form: Form) -> str:
    whose = "group" if form.get("whose") == "group" else "user"
    if not form.get("name"):
        raise BadInput(f"Give the name of the {whose}, as it is on the hub.")
    if not (form.get("size") or form.get("pool")):
        raise BadInput("Give an amount, such as 1 for one GPU, or choose a pool to book all of it.")
    if form.get("until") and not form.get("weekly"):
        raise BadInput(
            'Only a weekly booking has a last day. Tick "Repeat every week", or clear it.'
        )
    booking = client.book(
        **{whose: form["name"]},
        **{name: form.get(name) or None for name in ("size", "pool", "until")},
        start=form.get("start") or "now",
        seconds=parse_duration(form.get("length", "")),
        weekly=bool(form.get("weekly")),
        make_borrowers=bool(form.get("make_borrowers")),
    )
    if not booking:
        return "The booking was so short that it is already over."
    return (
        f"Booked {booked_what(booking)} for {booked_whom(booking)}, from {booking['when']}, "
        f"for {long_duration(booking['end'] - booking['start'])}."
    )


def _unbook(client: Client, booking_id: str, form: Form) -> str:
    booking = next((each for each in client.bookings() if each["id"] == booking_id), None)
    if booking is None:
        raise NotFound("That booking is over, or has been cancelled already.")
    client.cancel_booking(booking_id)
    return f"Cancelled the booking of {booked_what(booking)} for {booked_whom(booking)}."


# By the first part of the route. The second part is the target: a claim, job, GPU or booking.
ACTIONS: dict[str, Callable[[Client, str, Form], str]] = {
    "park": _park,
    "resize": _resize,
    "cancel": _cancel,
    "cancel-queued": _cancel_queued,
    "drain": _drain,
    "undrain": _undrain,
    "book": _book,
    "unbook": _unbook,
}
