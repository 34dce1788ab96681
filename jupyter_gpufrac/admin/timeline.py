"""Lays recent events out as a lane for each claim, in bands of being on the GPU or off it."""

import math
from dataclasses import dataclass
from itertools import pairwise

from ..clients.wire import Event

MINUTES, MOST_LANES = 60, 12
_AFTER = {"parked": "off", "resumed": "on", "started": "on"}
_BEFORE = {"parked": "on", "resumed": "off", "started": None}


@dataclass(frozen=True)
class Timeline:
    """The lanes to draw, and how many minutes they cover."""

    minutes: int
    # By claim: its first event, and (state, left, width) with the last two as percentages.
    lanes: list[tuple[Event, list[tuple[str, float, float]]]]


def timeline(events: list[Event], live: set[str], now: float) -> Timeline:
    """Arrange events into lanes.

    `events` has the newest first. A claim that is not `live` ends with its last event.
    """
    recent = [event for event in events if event["gpu"] and event["time"] > now - 60 * MINUTES]
    recent = [event for event in recent if event["kind"] not in ("lapsed", "guaranteed")]
    minutes = min(MINUTES, math.ceil((now - recent[-1]["time"] + 5) / 60)) if recent else MINUTES
    lanes = []
    for claim in list(dict.fromkeys(event["claim"] for event in recent))[:MOST_LANES]:
        own = [event for event in reversed(recent) if event["claim"] == claim]
        changes = [
            (0.0, _BEFORE.get(own[0]["kind"], "on")),
            *((100 - (now - e["time"]) / (0.6 * minutes), _AFTER.get(e["kind"])) for e in own),
        ]
        changes.append((100 if claim in live else changes[-1][0], None))
        bands = [(state, a, b - a) for (a, state), (b, _) in pairwise(changes) if state]
        lanes.append((own[0], bands))
    return Timeline(minutes, sorted(lanes, key=lambda lane: (lane[0]["user"], lane[0]["claim"])))
