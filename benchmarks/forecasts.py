"""Would forecasts beat the best fixed `idle_after`? python -m benchmarks.forecasts PHILLY_CSV

Each notebook remembers its own gaps. It may be lent from the first moment at which the idle time
that it expects to have left repays a loan's moves `payback` times over; and of those that may, the
one that expects to stay idle longest is parked first. Both rules are tuned on one seed, and then
compared on others. What counts is useful time, less the share of cells' time that is spent waiting.
"""

import math
import sys
from statistics import mean, median
from typing import Any, ClassVar

from jupyter_gpufrac.clients.http import Json
from jupyter_gpufrac.policy.model.state import Activity
from jupyter_gpufrac.replay.cards import Holder
from jupyter_gpufrac.replay.notebooks import Notebook

from .bench import show
from .replay import run

THRESHOLDS, PAYBACKS = (5, 15, 60, 300, 900), (3, 10, 30)
REMEMBERED, LEAST_GAPS, LOAN_COST = 200, 8, 12.0


class Forecaster(Notebook):
    payback: ClassVar[float]

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._gaps: list[float] = []
        self._ended_at: float | None = None

    def _left_after(self, waited: float) -> float:
        return median([gap - waited for gap in self._gaps if gap > waited] or [waited])

    def idle_after(self) -> float:
        if len(self._gaps) < LEAST_GAPS:
            return super().idle_after()
        repay = (t for t in THRESHOLDS if self._left_after(t) >= self.payback * LOAN_COST)
        return next(repay, THRESHOLDS[-1])

    def _begin_cell(self, due: float, work: float) -> None:
        if self._ended_at is not None:
            self._gaps = [*self._gaps[-REMEMBERED:], due - self._ended_at]
        super()._begin_cell(due, work)

    def _end_cell(self, holder: Holder) -> None:
        self._ended_at = self._clock.now
        holder.change(idle_after=self.idle_after())
        super()._end_cell(holder)

    def _maybe_idle(self, due: float, after: float) -> None:
        """The policy parks the longest idle first, so it is made to seem so by its forecast."""
        holder, now = self.holder, self._clock.now
        if holder and due == self._timer and holder.process.activity.idle(after, now):
            left = self._left_after(now - holder.process.activity.last_at)
            holder.change_process(activity=Activity(now - after - left, -math.inf))
        super()._maybe_idle(due, after)


def score(figures: Json) -> float:
    return float(figures["useful_percent"] - figures["cell_waiting_percent"])


def main() -> None:
    rows = []
    for preset, length in (("training", "1d"), ("exploring", "4h")):

        def fixed(idle_after: float, seed: int, preset: str = preset, length: str = length) -> Json:
            return run(
                f"--preset={preset}",
                f"--for={length}",
                f"--seed={seed}",
                f"--idle-after={idle_after}",
            )

        def forecast(payback: float, seed: int, preset: str = preset, length: str = length) -> Json:
            Forecaster.payback = payback
            return run(f"--preset={preset}", f"--for={length}", f"--seed={seed}", player=Forecaster)

        for name, rule, values in (
            ("idle_after", fixed, THRESHOLDS[1:]),
            ("payback", forecast, PAYBACKS),
        ):
            best = max(values, key=lambda value, rule=rule: score(rule(value, 0)))
            unseen = [rule(best, seed) for seed in (1, 2, 3)]
            keys = ("useful_percent", "cell_waiting_percent", "moving_percent")
            means = (f"{mean(figures[key] for figures in unseen):.1f}%" for key in keys)
            scores = ", ".join(f"{score(figures):.1f}" for figures in unseen)
            rows.append((preset, f"{name} {best}", *means, scores))
    show(["preset", "rule", "useful", "cells waiting", "moving", "score by seed"], rows)


if __name__ == "__main__":
    main() if len(sys.argv) == 2 else sys.exit(__doc__)
