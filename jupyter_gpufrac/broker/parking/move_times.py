"""Remembers how long the latest parks and resumes took on each GPU, also across restarts."""

from collections import defaultdict, deque
from collections.abc import Mapping

from ...policy.model.costs import Timing, learnt
from ..devices.gpus import GpuWatch
from ..store.ledger import Ledger

KEPT = 20  # of each kind, for each GPU
PARK, RESUME = "park", "resume"


class MoveTimes:
    """Keeps each GPU's move costs in line with the moves that it has made."""

    def __init__(self, ledger: Ledger, gpus: Mapping[str, GpuWatch]) -> None:
        self._ledger = ledger
        self._gpus = gpus
        self._timings: dict[tuple[str, str], deque[Timing]] = defaultdict(
            lambda: deque(maxlen=KEPT)
        )
        for gpu, kind, size, seconds in ledger.move_times():
            self._timings[gpu, kind].append((size, seconds))
        for gpu in gpus:
            self._learn(gpu)

    def note(self, gpu: str, kind: str, size: int, seconds: float) -> None:
        self._timings[gpu, kind].append((size, seconds))
        self._learn(gpu)
        self._ledger.write("INSERT INTO move_times VALUES (?, ?, ?, ?)", [gpu, kind, size, seconds])
        self._ledger.write(
            "DELETE FROM move_times WHERE rowid IN (SELECT rowid FROM move_times "
            "WHERE gpu = ? AND kind = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
            [gpu, kind, KEPT],
        )

    def _learn(self, gpu: str) -> None:
        self._gpus[gpu].costs = learnt(self._timings[gpu, PARK], self._timings[gpu, RESUME])
