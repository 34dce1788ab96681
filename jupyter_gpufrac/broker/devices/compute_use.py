"""How much of a GPU's time has been used lately, and by whom. This decides nothing.

NVML's figure for a whole GPU covers up to a second, but its figure for a process is one short
sample. So the GPU's figure is divided among those who computed, in proportion to their samples.
"""

from collections import Counter, deque
from collections.abc import Mapping

WINDOW = 10  # readings, which are taken once a second
STEP = 0.05  # figures are rounded to this, so that a steady load does not seem to change


def _rounded(fraction: float) -> float:
    return round(round(fraction / STEP) * STEP, 2)


class ComputeUse:
    """The last readings of one GPU. Its users are claims, and processes that have no claim."""

    def __init__(self) -> None:
        self._readings: deque[tuple[float, dict[str, float]]] = deque([(0, {})] * WINDOW, WINDOW)
        self._is_measured = True
        self._knows_users = True

    def add(self, busy: float | None, samples: Mapping[str, int], knows_users: bool) -> None:
        """Take in a reading. Unless `knows_users`, the samples say only who has been at work."""
        self._is_measured = busy is not None
        self._knows_users = knows_users
        whole = sum(samples.values()) or 1
        parts = {user: (busy or 0) * sample / whole for user, sample in samples.items()}
        self._readings.append((busy or 0, parts))

    @property
    def busy(self) -> float | None:
        total = sum(busy for busy, _ in self._readings)
        return _rounded(total / WINDOW) if self._is_measured else None

    @property
    def is_quiet(self) -> bool:
        """Whether it is known that none of its users has computed lately."""
        anyone = any(parts for _, parts in self._readings)
        return self._is_measured and self._knows_users and not anyone

    def _part_of(self, user: str) -> float:
        return _rounded(sum(parts.get(user, 0) for _, parts in self._readings) / WINDOW)

    def busy_for(self, user: str) -> float | None:
        """Return the fraction of the GPU's time that one of its users has had, if it is known."""
        return self._part_of(user) if self._is_measured and self._knows_users else None

    @property
    def busy_users(self) -> set[str]:
        """Those who have had a noticeable part of its time, or have worked in most readings."""
        seen = Counter(user for _, parts in self._readings for user in parts)
        return {user for user, count in seen.items() if self._part_of(user) or count > WINDOW / 2}
