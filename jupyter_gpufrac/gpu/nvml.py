"""What is on each card, from NVML. These calls can block, so the broker makes them in a thread."""

from dataclasses import dataclass, field
from typing import Any

import pynvml

from ..errors import Unavailable
from ..units import MiB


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
            count = pynvml.nvmlDeviceGetCount()
            handles = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(count)]
            found = [
                (_card(i, handle), handle) for i, handle in enumerate(handles) if not _mig(handle)
            ]
        except pynvml.NVMLError as error:
            raise Unavailable(
                f"NVIDIA's driver is not usable here ({error}). Install it, or try simulated GPUs: "
                "gpufrac sim --gpus 2x4GiB -- gpufrac broker"
            ) from None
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

    def computing(self, uuid: str) -> dict[int, float]:
        """The pids that have computed since the last call, and the time of day when they did."""
        try:
            found = pynvml.nvmlDeviceGetProcessUtilization(
                self._handles[uuid], self._seen_until[uuid]
            )
        except pynvml.NVMLError:  # no samples, a card that keeps none, or more than were counted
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
