"""How long parks and resumes take on a GPU, and how that is learnt from the moves seen so far."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import linear_regression

GB = 1e9
# A loan is slow if its job takes more seconds than this to park. See `Settings.slow_loan_factor`.
SLOW_LOAN = 13.0
# A restore stops the GPU's other processes if less than this part of the GPU would be left free.
TIGHT_BELOW = 1 / 8

Timing = tuple[int, float]  # the size of a move, and the seconds that it took


@dataclass(frozen=True)
class Cost:
    """The seconds that one kind of move takes."""

    fixed: float
    per_gb: float

    def of(self, size: int) -> float:
        return self.fixed + self.per_gb * size / GB

    def times(self, factor: float) -> "Cost":
        return Cost(self.fixed * factor, self.per_gb * factor)


@dataclass(frozen=True)
class MoveCosts:
    """How long parks and resumes take on one GPU.

    The defaults are public measurements on large GPUs. docs/how-to/replay.md names their sources.
    """

    park: Cost = Cost(0.8, 0.4)
    resume: Cost = Cost(0.8, 0.12)

    def round_trip(self, size: int) -> float:
        return self.park.of(size) + self.resume.of(size)


def _pace(usual: Cost, timings: Sequence[Timing]) -> float:
    return sum(seconds for _, seconds in timings) / sum(usual.of(size) for size, _ in timings)


def _fit(usual: Cost, timings: Sequence[Timing]) -> Cost:
    """Fit a line if the sizes differ enough to show one. Otherwise, scale the usual cost."""
    sizes = [size / GB for size, _ in timings]
    if len(sizes) >= 3 and max(sizes) > 2 * min(sizes):
        per_gb, fixed = linear_regression(sizes, [seconds for _, seconds in timings])
        if per_gb >= 0 and fixed >= 0:
            return Cost(fixed, per_gb)
    return usual.times(_pace(usual, timings))


def learnt(parks: Sequence[Timing], resumes: Sequence[Timing]) -> MoveCosts:
    """Estimate a GPU's move costs from the moves that it has made.

    Until a resume has been seen, resumes are taken to be as much off the usual as parks are.
    """
    usual = MoveCosts()
    park = _fit(usual.park, parks) if parks else usual.park
    if resumes:
        return MoveCosts(park, _fit(usual.resume, resumes))
    return MoveCosts(park, usual.resume.times(_pace(usual.park, parks) if parks else 1))
