"""How large a share the widget can offer to this server."""

import time
from typing import TypedDict

from ..clients.http import Client
from ..clients.wire import OwnClaim
from ..errors import Unavailable


class Room(TypedDict):
    """Sizes in bytes, on one GPU."""

    usable: int
    available: int  # the largest guarantee for which there is room now
    max_guarantee: int
    max_limit: int


def _may_use_a_booking(client: Client, claim: OwnClaim) -> bool:
    """Only the broker knows the user's groups, so any group's booking counts."""
    return any(
        claim["gpu"] in booking["gpus"]
        and booking["start"] <= time.time()
        and booking["user"] in (None, claim["user"])
        for booking in client.bookings()
    )


def room_for(client: Client, claim: OwnClaim | None, has_profiles: bool) -> Room:
    """Return what can be had. The broker still checks each request, and explains a refusal."""
    gpus = [gpu for gpu in client.status()["gpus"] if not gpu["mig"]]
    if claim:
        gpus = [gpu for gpu in gpus if gpu["uuid"] == claim["gpu"]]
    if not gpus:
        raise Unavailable("No GPU here can be shared now. Ask your administrator.")
    usable = max(gpu["memory_usable"] for gpu in gpus)
    available = max(0 if gpu["drained"] else gpu["memory_unpromised"] for gpu in gpus)
    available = min(usable, available + (claim["guarantee"] if claim else 0))
    room = Room(usable=usable, available=available, max_guarantee=usable, max_limit=usable)
    if claim and has_profiles and not _may_use_a_booking(client, claim):
        room["max_guarantee"], room["max_limit"] = claim["max_guarantee"], claim["max_limit"]
    return room
