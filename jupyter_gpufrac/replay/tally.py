"""What a replay measures."""

import math
from bisect import bisect_left
from dataclasses import dataclass, field
from typing import NamedTuple

from ..clients.http import Json

POINTS = 84  # on the timeline
SIZES = {"to 0.4": 0.4, "to 0.6": 0.6, "to 0.8": 0.8, "to 1": 1.0, "several": math.inf}


class Run(NamedTuple):
    """How far a job that started has come, whether or not it ended."""

    size: float  # in GPUs
    queued: float
    elapsed: float
    worked: float
    ended: bool


class Event(NamedTuple):
    """Something that happened in a replay."""

    time: float
    kind: str  # as the broker's events
    holder: str


def _percentile(ordered: list[float], part: float) -> float | None:
    return ordered[min(len(ordered) - 1, int(part * len(ordered)))] if ordered else None


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


@dataclass
class Tally:
    """The running totals of one replay."""

    seconds: float
    gpus: int
    # In GPU-seconds.
    useful: float = 0
    moving: float = 0
    memory: float = 0
    timeline: list[float] = field(default_factory=lambda: [0.0] * POINTS)
    cell_work: float = 0
    cell_waits: list[float] = field(default_factory=list)
    request_waits: list[float] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    killed: int = 0
    broken: int = 0
    turned_away: int = 0

    def add_useful(self, start: float, end: float) -> None:
        self.useful += end - start
        step = self.seconds / POINTS
        for point in range(int(start / step), min(POINTS - 1, int(end / step)) + 1):
            self.timeline[point] += min(end, (point + 1) * step) - max(start, point * step)

    def _by_size(self) -> list[Json]:
        groups: list[list[Run]] = [[] for _ in SIZES]
        for run in self.runs:
            groups[bisect_left(list(SIZES.values()), round(run.size, 6))].append(run)
        return [
            {
                "size": name,
                "started": len(runs),
                "done": sum(run.ended for run in runs),
                "gpu_hours": sum(run.worked * max(1, round(run.size)) for run in runs) / 3600,
                "slowdown": _ratio(sum(r.elapsed for r in runs), sum(r.worked for r in runs)),
                "mean_wait": sum(run.queued for run in runs) / len(runs),
            }
            for name, runs in zip(SIZES, groups, strict=True)
            if runs
        ]

    def figures(self) -> Json:
        whole, cells, requests = (
            self.seconds * self.gpus,
            sorted(self.cell_waits),
            sorted(self.request_waits),
        )
        return {
            "useful_percent": 100 * self.useful / whole,
            "memory_running_percent": 100 * self.memory / whole,
            "moving_percent": 100 * self.moving / whole,
            "moves": sum(event.kind in ("parked", "resumed") for event in self.events),
            "kernels_killed": self.killed,
            "guarantees_broken": self.broken,
            "notebooks_turned_away": self.turned_away,
            "cells": len(cells),
            "cell_waiting_percent": 100 * sum(cells) / (sum(cells) + self.cell_work or 1),
            "cell_wait_p50": _percentile(cells, 0.5),
            "cell_wait_p99": _percentile(cells, 0.99),
            "request_wait_p50": _percentile(requests, 0.5),
            "request_wait_p99": _percentile(requests, 0.99),
            "jobs_done": sum(run.ended for run in self.runs),
            "jobs_by_size": self._by_size(),
            "timeline": [100 * POINTS * seconds / whole for seconds in self.timeline],
        }
