"""How much of what is free would go to waste: the score by which everything is placed.

Imagine a GPU being offered requests from the usual mix, and taking any that fits, until it has seen
`OFFERS` in a row that do not. What is left, on average, is its waste. A request goes where it adds
least to that, so small ones fill the gaps that large ones leave.
"""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

PERCENT = 100
OFFERS = 100  # so a size that is rarer than one in a hundred is not counted on to fill a gap


Mix = tuple[float, ...]  # the waste of a GPU, for each amount that may be free on it


@lru_cache(64)
def _wastes(mix: tuple[tuple[int, int], ...], whole: int, offers: int) -> Mix:
    wastes: list[float] = []
    everyone = sum(count for _, count in mix)
    for free in range(whole + 1):
        fitting = [(size, count) for size, count in mix if size <= free]
        fit = sum(count for _, count in fitting)
        after = sum(count * wastes[free - size] for size, count in fitting) / max(1, fit)
        none_comes = (1 - fit / everyone) ** offers
        wastes.append(none_comes * free + (1 - none_comes) * after)
    return tuple(wastes)


def mix_of(sizes: Iterable[int], whole: int, offers: int) -> Mix:
    """Work out the wastes, in units of which a GPU has `whole`. Someone may always want it all."""
    counts = Counter(min(whole, max(1, size)) for size in (*sizes, whole))
    return _wastes(tuple(sorted(counts.items())), whole, offers)


def _percent(size: int, usable: int) -> int:
    return max(0, min(PERCENT, round(PERCENT * size / usable)))


def mix_on(usable: int, sizes: Iterable[int]) -> Mix:
    """Work out the wastes for a GPU of this node, from the usual sizes in bytes."""
    return mix_of((_percent(size, usable) for size in sizes), PERCENT, OFFERS)


def added_waste(mix: Mix, usable: int, free: int, size: int) -> float:
    """Return the bytes of waste that are added by taking `size` out of `free`."""
    before, after = (mix[_percent(left, usable)] for left in (free, free - size))
    return round(after - before, 6) * usable / PERCENT
