"""Who comes when, the ways of running the lab, and what is measured."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import mean
from typing import NamedTuple

from jupyter_gpufrac.replay.synthetic import PRESETS, cells

PEOPLE, GPUS, DAYS, WORKING_DAY = 40, 4, 5, 8 * 3600
SHARE, HOLDS, PRIORITY = 0.25, 0.9, 1
MEDIAN_VISIT, IDLE_AFTER, RELEASE_AFTER = 2 * 3600, 300, 1800


class Case(NamedTuple):
    """The lab's settings, and how long its people keep a CUDA process."""

    elastic: bool
    keeps: str  # "week", "visit" or "run"


CASES = {
    "packed, with no lapses": Case(False, "week"),
    "one kernel all week": Case(True, "week"),
    "a fresh kernel each visit": Case(True, "visit"),
    "a script for each run": Case(True, "run"),
}


class Visit(NamedTuple):
    start: float
    end: float


def visits(seed: int, night: float) -> list[list[Visit]]:
    """Return each person's visits. A quarter of the people are there at any time of the day."""
    rng = random.Random(seed)
    found: list[list[Visit]] = [[] for _ in range(PEOPLE)]
    for day in range(DAYS):
        opens = day * (WORKING_DAY + night)
        seats = [opens + rng.uniform(0, 600) for _ in range(PEOPLE // 4)]  # when each comes free
        while (now := min(seats)) < opens + WORKING_DAY:
            end = min(opens + WORKING_DAY, now + rng.lognormvariate(math.log(MEDIAN_VISIT), 0.5))
            absent = [own for own in found if not own or own[-1].end < now]
            rng.choice(absent).append(Visit(now, end))
            seats[seats.index(now)] = end
    return found


def runs(seed: int, person: int) -> Iterator[tuple[float, float]]:
    """Yield the pause before each of a person's runs, and its seconds of GPU work."""
    return cells(PRESETS["training"], f"{seed} {person}")


class Run(NamedTuple):
    asked: float
    began: float
    ended: float
    work: float


@dataclass
class Results:
    """Times are in the week's own seconds."""

    refused: set[int] = field(default_factory=set)
    killed: int = 0
    runs: list[Run] = field(default_factory=list)
    guarantee_waits: list[float] = field(default_factory=list)  # one for each visit
    most_parked: float = 0  # in GPUs' worth of memory
    long_wait: float = 60  # a shorter wait for a guarantee is not counted

    def _is_uncrowded(self, run: Run) -> bool:
        beside = [r for r in self.runs if r.began < run.ended and r.ended > run.began]
        moments = (max(other.began, run.began) for other in beside)
        return all(sum(r.began <= at < r.ended for r in beside) <= GPUS for at in moments)

    def figures(self) -> dict[str, float]:
        calm = [run for run in self.runs if self._is_uncrowded(run)]
        fast = [run for run in calm if run.work >= 0.9 * (run.ended - run.began)]
        waits = sorted(run.began - run.asked for run in self.runs)
        long_waits = [wait > self.long_wait for wait in self.guarantee_waits]
        return {
            "people refused": len(self.refused),
            "kernels killed": self.killed,
            "runs": len(self.runs),
            "uncrowded runs at 90% speed or more, %": 100 * len(fast) / len(calm),
            "their mean speed, %": 100 * mean(r.work / (r.ended - r.began) for r in calm),
            "visits that wait for a guarantee, %": 100 * mean(long_waits),
            "the longest such wait, minutes": max(self.guarantee_waits) / 60,
            "a run's wait for memory, p99, s": waits[int(0.99 * len(waits))],
            "most host RAM, in GPUs' memory": self.most_parked,
        }
