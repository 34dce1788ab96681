"""How much of what is free would go to waste: the score by which everything is placed.

Imagine a GPU being offered requests from the usual mix, and taking any that fits, until it has seen
`OFFERS` in a row that do not. What is left, on average, is its waste. A request goes where it adds
least to that, so small ones fill the gaps that large ones leave.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

PERCENT = 100
OFFERS = 100  # so a size that is rarer than one in a hundred is not counted on to fill a gap


@lru_cache(64)
def _wastes(mix: tuple[tuple[int, int], ...], whole: int, offers: int) -> tuple[float, ...]:
    wastes: list[float] = []
    everyone = sum(count for _, count in mix)
    for free in range(whole + 1):
        fitting = [(size, count) for size, count in mix if size <= free]
        fit = sum(count for _, count in fitting)
        after = sum(count * wastes[free - size] for size, count in fitting) / max(1, fit)
        none_comes = (1 - fit / everyone) ** offers
        wastes.append(none_comes * free + (1 - none_comes) * after)
    return tuple(wastes)


@dataclass(frozen=True)
class Mix:
    wastes: tuple[float, ...]  # for each amount that may be free on one GPU
    cpu_per_gpu: float = 0.0

    def waste(self, free: Sequence[int], cpu: float = 0) -> float:
        """Of one machine. What its CPU could not feed is wasted too."""
        in_gaps = sum(self.wastes[amount] for amount in free)
        unfed = sum(free) - in_gaps - cpu / self.cpu_per_gpu if self.cpu_per_gpu else 0
        return in_gaps + max(0, unfed)


def mix_of(sizes: Iterable[int], whole: int, cpu_per_gpu: float = 0.0, offers: int = OFFERS) -> Mix:
    """Sizes are in units of which a GPU has `whole`. A whole one may always be asked for."""
    counts = Counter(min(whole, max(1, size)) for size in (*sizes, whole))
    return Mix(_wastes(tuple(sorted(counts.items())), whole, offers), cpu_per_gpu)


def _percent(size: int, usable: int) -> int:
    return max(0, min(PERCENT, round(PERCENT * size / usable)))


def mix_on(usable: int, sizes: Iterable[int]) -> Mix:
    """For a card of this node, from sizes in bytes."""
    return mix_of((_percent(size, usable) for size in sizes), PERCENT)


def added_waste(mix: Mix, usable: int, free: int, size: int) -> float:
    """In bytes, by taking `size` out of `free`."""
    before, after = (mix.waste([_percent(left, usable)]) for left in (free, free - size))
    return round(after - before, 6) * usable / PERCENT
