"""Lays recent events out as a lane for each claim, in bands of being on the GPU or parked.

A server may have several kernels, and an event does not name its process. So each move ends one
open stay and begins another. If no stay is open, it is taken to have begun with the server.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..clients.wire import Claim, Event

MINUTES, MOST_LANES = 60, 12
Place = Literal["on", "off"]
# These are about a whole server or job.
_BEGINNINGS = ("attached", "started")
_ENDS = ("exited", "done", "failed", "cancelled", "requeued")
# These are about one process: where it was before, and where it is afterwards.
_MOVES: dict[str, tuple[Place, Place]] = {"parked": ("on", "off"), "resumed": ("off", "on")}


class Band(NamedTuple):
    """A stay in one place. `left` and `width` are percentages of the lane."""

    place: Place
    left: float
    width: float


class Lane(NamedTuple):
    """One claim's bands. Those on the GPU come last, so that they are drawn on top."""

    user: str
    claim: str
    bands: list[Band]


@dataclass(frozen=True)
class Timeline:
    """The lanes to draw, how many minutes they cover, and how many lanes were left out."""

    minutes: int
    lanes: list[Lane]
    left_out: int


@dataclass
class _Stay:
    place: Place
    since: float
    until: float = math.inf


def _end(stays: list[_Stay], moment: float) -> None:
    for stay in stays:
        stay.until = min(stay.until, moment)


def _open(stays: list[_Stay], place: Place) -> list[_Stay]:
    return [stay for stay in stays if stay.place == place and stay.until == math.inf]


def _follow(events: list[Event]) -> list[_Stay]:
    """Turn one claim's events, the oldest first, into stays."""
    stays: list[_Stay] = []
    began = -math.inf
    for event in events:
        kind, moment = event["kind"], event["time"]
        if kind in _BEGINNINGS:
            began = moment
            stays.append(_Stay("on", moment))
        elif kind in _ENDS:
            stays = stays or [_Stay("on", began)]
            _end(stays, moment)
        else:
            before, after = _MOVES[kind]
            if not _open(stays, before):
                stays.append(_Stay(before, began))
            _end(_open(stays, before)[:1], moment)
            stays.append(_Stay(after, moment))
    return stays


def _stays(events: list[Event], claim: Claim | None) -> list[_Stay]:
    """Follow a claim's events, and make the end agree with how it is now, or that it has ended."""
    stays = _follow(events)
    last = events[-1]["time"] if events else -math.inf
    is_there: dict[Place, bool] = {"on": False, "off": False}
    if claim:
        is_there["off"] = claim["state"] == "parked" or claim["parked"] > 0
        is_there["on"] = claim["used"] > 0 or (claim["kind"] == "job" and not is_there["off"])
    for place, there in is_there.items():
        if not there:
            _end(_open(stays, place), last)
        elif not _open(stays, place):
            stays.append(_Stay(place, last))
    return stays


def _bands(stays: list[_Stay], start: float, now: float) -> list[Band]:
    def position(moment: float) -> float:
        return 100 * (min(max(moment, start), now) - start) / (now - start)

    return [
        Band(stay.place, position(stay.since), position(stay.until) - position(stay.since))
        for stay in sorted(stays, key=lambda stay: stay.place == "on")
        if stay.until > start
    ]


def timeline(events: list[Event], claims: Mapping[str, Claim], now: float) -> Timeline:
    """Arrange events, the newest first, into lanes. `claims` are those that exist now, by id."""
    moves = [e for e in events if e["gpu"] and e["kind"] in (*_BEGINNINGS, *_MOVES, *_ENDS)]
    recent = [event for event in moves if event["time"] > now - 60 * MINUTES]
    minutes = MINUTES
    if recent:
        minutes = max(1, min(MINUTES, math.ceil((now - recent[-1]["time"] + 5) / 60)))
    owners = {event["claim"]: event["user"] for event in recent}
    owners |= {c["id"]: c["user"] for c in claims.values() if c["used"] or c["parked"]}
    lanes = []
    for claim, user in list(owners.items())[:MOST_LANES]:
        own = [event for event in reversed(moves) if event["claim"] == claim]
        bands = _bands(_stays(own, claims.get(claim)), now - 60 * minutes, now)
        lanes.append(Lane(user, claim, bands))
    return Timeline(minutes, sorted(lanes), len(owners) - len(lanes))
