"""What is on each card, from NVML. These calls can block, so the broker makes them in a thread."""

from dataclasses import dataclass, field
from typing import Any

import pynvml

from ..errors import Unavailable
from ..units import MiB

MISMATCH = "the driver's libraries no longer match its kernel module, as after an upgrade"
MISMATCH_REMEDY = "Reboot, or put the earlier version of the driver's packages back."


@dataclass(frozen=True)
class Card:
    index: int
    uuid: str
    name: str
    total: int
    reserved: int

    @property
    def headroom(self) -> int:
        """Never handed out: half is a restore's margin, half absorbs what belongs to nobody."""
        return min(self.total // 100, 512 * MiB)

    @property
    def usable(self) -> int:
        return self.total - self.reserved - self.headroom


@dataclass(frozen=True)
class Sample:
    used: int
    free: int
    # A pid is missing if it has no context, or if NVML counts in another pid namespace.
    processes: dict[int, int] = field(default_factory=dict)


def has_driver() -> bool:
    try:
        return bool(Nvml().cards)
    except Unavailable:
        return False


class Nvml:
    def __init__(self) -> None:
        try:
            pynvml.nvmlInit()
            self.driver = str(pynvml.nvmlSystemGetDriverVersion())
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError_LibRmVersionMismatch:
            raise Unavailable(f"{MISMATCH.capitalize()}. {MISMATCH_REMEDY}") from None
        except pynvml.NVMLError as error:
            raise Unavailable(
                f"NVIDIA's driver is not usable here ({error}). Install it, or try simulated GPUs: "
                "gpufrac sim --gpus 2x4GiB -- gpufrac broker"
            ) from None
        found, self.left_out = [], {}
        for index in range(count):
            try:
                if _mig(handle := pynvml.nvmlDeviceGetHandleByIndex(index)):
                    self.left_out[index] = "it is in MIG mode"
                else:
                    found.append((_card(index, handle), handle))
            except pynvml.NVMLError as error:
                self.left_out[index] = f"NVML cannot read it ({error})"
        self.cards = [card for card, _ in found]
        self._handles = {card.uuid: handle for card, handle in found}
        self._seen_until = dict.fromkeys(self._handles, 0)

    def sample(self, uuid: str) -> Sample:
        handle = self._handles[uuid]
        try:
            # The total and the list are separate calls. If they disagreed, the difference would
            # pass for an outsider's memory, so look until the total holds still.
            after = _memory(handle)
            for _ in range(3):
                before, listed = after, pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
                after = _memory(handle)
                if after.used == before.used:
                    break
        except pynvml.NVMLError as error:
            raise Unavailable(f"NVML cannot read {uuid} ({error}). Check nvidia-smi.") from None
        processes = {p.pid: p.usedGpuMemory for p in listed if p.usedGpuMemory is not None}
        return Sample(min(before.used, after.used), min(before.free, after.free), processes)

    def used(self, uuid: str) -> int | None:
        try:
            return int(_memory(self._handles[uuid]).used)
        except pynvml.NVMLError:
            return None

    def is_persistent(self, uuid: str) -> bool | None:
        try:
            return bool(pynvml.nvmlDeviceGetPersistenceMode(self._handles[uuid]))
        except pynvml.NVMLError:
            return None

    def is_busy(self, uuid: str) -> bool:
        """Also if it cannot tell."""
        try:
            return bool(pynvml.nvmlDeviceGetUtilizationRates(self._handles[uuid]).gpu)
        except pynvml.NVMLError:
            return True

    def computing(self, uuid: str) -> dict[int, float] | None:
        """The pids that have computed since the last call, and the time of day when they did.

        None on a card that keeps no such record.
        """
        try:
            found = pynvml.nvmlDeviceGetProcessUtilization(
                self._handles[uuid], self._seen_until[uuid]
            )
        except pynvml.NVMLError_NotSupported:
            return None
        except pynvml.NVMLError:  # no samples, or more than were counted
            return {}
        found = sorted(found, key=lambda sample: sample.timeStamp)
        self._seen_until[uuid] = max([self._seen_until[uuid], *(s.timeStamp for s in found)])
        return {s.pid: s.timeStamp / 1e6 for s in found if s.smUtil or s.memUtil}


def _memory(handle: Any) -> Any:
    return pynvml.nvmlDeviceGetMemoryInfo(handle, version=pynvml.nvmlMemory_v2)


def _mig(handle: Any) -> bool:
    """Processes on MIG cannot be checkpointed, so such a card is left alone."""
    try:
        return bool(pynvml.nvmlDeviceGetMigMode(handle)[0])
    except pynvml.NVMLError_NotSupported:
        return False


def _card(index: int, handle: Any) -> Card:
    memory = _memory(handle)
    uuid, name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
    return Card(index, uuid, name, memory.total, memory.reserved)
