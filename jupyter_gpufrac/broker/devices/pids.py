"""Finds out whether NVML lists processes by the pids that the broker knows them by.

In a container or a sandbox, NVML may list the host's pids, one pid for all, or none. Such a number
can belong to an unrelated process here, so the list must then not be used at all.

The trial at start-up gives the answer. A broker that can run no trial, because every GPU has
claims, looks for its own processes in the list instead.
"""

import time
from collections.abc import Set
from dataclasses import replace

from ...gpu.nvml import OTHER_PIDS, OTHER_PIDS_REMEDY, Nvml, Sample
from ..system.log import log

# A gate counts a context before the driver has made it, which can take seconds.
LISTED_WITHIN = 10.0


class PidCheck:
    """Decides whether NVML's lists of processes can be believed."""

    def __init__(self, nvml: Nvml) -> None:
        self._nvml = nvml
        self._is_final = False
        self._expected: dict[str, Set[int]] = {}
        self._missing_since: dict[str, float] = {}

    def conclude(self, own_pids: bool, final: bool = True) -> None:
        if not own_pids and self._nvml.has_own_pids is not False:
            log.warning("%s. %s", OTHER_PIDS, OTHER_PIDS_REMEDY)
        self._nvml.has_own_pids = own_pids
        self._is_final = final

    def expect(self, uuid: str, pids: Set[int]) -> None:
        """Name the processes that hold memory on this GPU, according to their gates."""
        self._expected[uuid] = pids

    def screen(self, uuid: str, sample: Sample) -> Sample:
        """Return the sample, without its list of processes if that cannot be believed."""
        expected = self._expected.get(uuid, set())
        missing = expected - sample.processes.keys()
        if not self._is_final:
            self._weigh(uuid, expected, missing)
        verdict = self._nvml.has_own_pids
        if verdict or (verdict is None and not missing):
            return sample
        return replace(sample, processes={}, has_pids=False)

    def _weigh(self, uuid: str, expected: Set[int], missing: Set[int]) -> None:
        now = time.monotonic()
        if expected and not missing:
            self.conclude(own_pids=True)
        elif not expected or missing != expected:
            self._missing_since.pop(uuid, None)
        elif now - self._missing_since.setdefault(uuid, now) > LISTED_WITHIN:
            self.conclude(own_pids=False, final=False)
