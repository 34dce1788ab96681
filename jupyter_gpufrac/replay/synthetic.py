"""Synthetic notebooks. No public trace has cell times, so these follow published medians."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from ..policy.model.share import Share
from .workload import Session, Workload, counted


@dataclass(frozen=True)
class Preset:
    """Log-normal times, each as its median and sigma."""

    cell: tuple[float, float]
    gap: tuple[float, float]
    break_chance: float = 0
    break_: tuple[float, float] = (600, 1.0)


PRESETS = {
    # Cells run 18.7% of the time.
    "training": Preset(cell=(120, 1.36), gap=(300, 1.72)),
    # Breaks bring that to 9%.
    "exploring": Preset(cell=(0.82, 2.02), gap=(6.3, 1.14), break_chance=0.052),
}


def cells(preset: Preset, seed: str) -> Iterator[tuple[float, float]]:
    """Yield the pause before each cell, and its length, for ever."""
    rng = random.Random(seed)

    def draw(median: float, sigma: float) -> float:
        return rng.lognormvariate(math.log(median), sigma)

    while True:
        away = draw(*preset.break_) if rng.random() < preset.break_chance else 0
        yield draw(*preset.gap) + away, draw(*preset.cell)


def notebooks(count: int, preset: str, share: Share, holds: float, seed: int) -> Workload:
    """Draw this many notebooks."""
    sessions = [
        Session(f"notebook {n}", share, holds, partial(cells, PRESETS[preset], f"{seed} {n}"))
        for n in range(count)
    ]
    about = (
        f"Added {counted(count, 'synthetic notebook')} (--preset {preset}). "
        f"Each has a guarantee of {share.size}, and uses {holds:.0%} of it."
    )
    return Workload(sessions, notes=[about] if count else [])
