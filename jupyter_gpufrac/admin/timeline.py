"""Lays recent events out as a lane for each claim, in bands of being on the GPU or parked.

A server may have several kernels, and an event does not name its process. So each event ends one
open stay and begins another. If no stay is open, its process is older than the events.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..clients.wire import Claim, Event

MINUTES, MOST_LANES = 60, 12
Place = Literal["on", "off"]
# For each kind of event: where its process may have been before, and where it is afterwards.
_MOVES: dict[str, tuple[tuple[Place, ...], Place | None]] = {
    "attached": ((), "on"),
    "started": ((), "on"),
    "parked": (("on",), "off"),
    "resumed": (("off",), "on"),
    "exited": (("on", "off"), None),
    "lost": (("off", "on"), None),
}
_JOB_ENDS = ("done", "failed", "cancelled", "requeued")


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


@dataclass(eq=False)
class _Stay:
    place: Place
    since: float
    size: int = 0
    until: float = math.inf


def _ended_by(event: Event, stays: list[_Stay]) -> _Stay | None:
    """Return the open stay that this event most likely ends. A parked process keeps its size."""
    places = _MOVES[event["kind"]][0]
    candidates = [stay for stay in stays if stay.until == math.inf and stay.place in places]
    return min(
        candidates,
        key=lambda stay: (stay.size != event["size"], places.index(stay.place)),
        default=None,
    )


def _stays(events: list[Event], claim: Claim | None) -> list[_Stay]:
    """Follow one claim's events, the oldest first. `claim` is None if it has ended."""
    stays: list[_Stay] = []
    began = -math.inf
    for event in events:
        if event["kind"] in _JOB_ENDS:
            stays = stays or [_Stay("on", began)]
            for stay in stays:
                stay.until = min(stay.until, event["time"])
            continue
        if event["kind"] == "started":
            began = event["time"]
        before, after = _MOVES[event["kind"]]
        if ended := _ended_by(event, stays):
            ended.until = event["time"]
        elif before:
            stays.append(_Stay(before[0], began, until=event["time"]))
        if after:
            stays.append(_Stay(after, event["time"], event["size"]))
    if claim is None or not (claim["kind"] == "job" or claim["processes"]):
        for stay in stays:  # an older broker does not say when a process ended
            stay.until = min(stay.until, events[-1]["time"])
    elif not any(stay.until == math.inf for stay in stays) and (claim["used"] or claim["parked"]):
        stays.append(_Stay("on" if claim["used"] else "off", began))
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
    moves = [e for e in events if e["gpu"] and e["kind"] in (*_MOVES, *_JOB_ENDS)]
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
