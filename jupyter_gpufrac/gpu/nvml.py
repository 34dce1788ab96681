"""What is on each GPU, from NVML. These calls can block, so the broker makes them in a thread."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

import pynvml

from ..common.units import MiB
from ..errors import Unavailable
from ..policy.model.mig_layout import Slot
from .mig import NO_PRIVILEGE, Found, Partitions

MISMATCH = "the driver's libraries no longer match its kernel module, as after an upgrade"
MISMATCH_REMEDY = "Reboot, or put the earlier version of the driver's packages back."
OTHER_PIDS = "NVML does not list processes by the pids that they have here, as in a container"
OTHER_PIDS_REMEDY = (
    "Each process's memory can only be estimated, and programs that escape the gate are not found. "
    "If you can, give the container the host's pids (Docker: --pid=host, Kubernetes: hostPID)."
)


class Work(NamedTuple):
    """NVML's last sample of a process that has computed."""

    at: float  # a time of day
    percent: int


class ComputeMode(IntEnum):
    """Whether a GPU lets several processes use it."""

    DEFAULT = 0
    EXCLUSIVE_THREAD = 1
    PROHIBITED = 2
    EXCLUSIVE_PROCESS = 3

    @property
    def problem(self) -> str:
        who = "no process" if self is ComputeMode.PROHIBITED else "only one process at a time"
        return f"its compute mode is {self.name}, so {who} can use it" if self else ""


@dataclass(frozen=True)
class Device:
    """A physical GPU, and the facts about it that do not change."""

    index: int
    uuid: str
    name: str
    total: int
    reserved: int
    slots: tuple[Slot, ...] = ()  # if it is in MIG mode
    minor: int | None = None  # of its device file

    @property
    def headroom(self) -> int:
        """Never handed out: half is a restore's margin, half absorbs what belongs to nobody."""
        return min(self.total // 100, 512 * MiB)

    @property
    def usable(self) -> int:
        whole = self.total - self.reserved - self.headroom
        return max((slot.size for slot in self.slots), default=whole)

    @property
    def mode_remedy(self) -> str:
        return f"Run this as root: nvidia-smi -i {self.index} -c DEFAULT"


@dataclass(frozen=True)
class Sample:
    """One reading of a GPU's memory, and of the processes on it."""

    used: int
    free: int
    processes: dict[int, int] = field(default_factory=dict)  # bytes by pid, of CUDA processes
    instances: tuple[Found, ...] = ()
    graphics: int = 0  # held by programs that only draw, such as a desktop
    mode: ComputeMode = ComputeMode.DEFAULT
    has_pids: bool = True  # or else `processes` was emptied, because its pids are not ours

    @property
    def for_cuda(self) -> int:
        return self.used - self.graphics


def has_driver() -> bool:
    """Say whether this machine has a driver with a GPU."""
    try:
        nvml = Nvml()
        return bool(nvml.devices or nvml.without_mig)
    except Unavailable:
        return False


class Nvml:
    """The machine's GPUs, through NVIDIA's management library."""

    def __init__(self) -> None:
        # Inside a claim NVML would show only that share. Unlike `os.environ`, `putenv` keeps the
        # variable out of the environments that we build for servers and trials.
        os.putenv("GPUFRAC_SHOW_ALL_GPUS", "1")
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
        self._partitions: dict[str, Partitions] = {}
        self.without_mig = ""  # why a GPU in MIG mode was left out, if one was
        for index in range(count):
            try:
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                partitions = Partitions(handle) if _mig(handle) else None
                device = _device(index, handle, partitions.slots if partitions else ())
                self._partitions |= {device.uuid: partitions} if partitions else {}
                found.append((device, handle))
            except pynvml.NVMLError as error:
                self.left_out[index] = f"NVML cannot read it ({error})"
                with suppress(pynvml.NVMLError):
                    denied = isinstance(error, pynvml.NVMLError_NoPermission)
                    if denied and _mig(pynvml.nvmlDeviceGetHandleByIndex(index)):
                        self.left_out[index] = NO_PRIVILEGE
                        self.without_mig = f"GPU {index} is in MIG mode, but {NO_PRIVILEGE}."
        self.devices = [device for device, _ in found]
        self._handles = {device.uuid: handle for device, handle in found}
        self._seen_until = dict.fromkeys(self._handles, 0)
        self.has_own_pids: bool | None = None  # whether NVML's pids are ours, once that is known

    @property
    def ordinary(self) -> list[Device]:
        return [device for device in self.devices if not device.slots]

    @property
    def helpers_mask(self) -> dict[str, str]:
        """Or CUDA would show a helper some MIG instance alone, and keep that in use."""
        mask = {"CUDA_VISIBLE_DEVICES": ",".join(device.uuid for device in self.ordinary)}
        return mask if self._partitions or self.without_mig else {}

    def change_instance(self, uuid: str, slot: Slot, creates: bool) -> None:
        try:
            (self._partitions[uuid].create if creates else self._partitions[uuid].destroy)(slot)
        except pynvml.NVMLError_NoPermission:
            raise Unavailable(NO_PRIVILEGE) from None
        except pynvml.NVMLError as error:
            raise Unavailable(f"NVML said {str(error)!r}") from None

    def sample(self, uuid: str) -> Sample:
        handle, partitions = self._handles[uuid], self._partitions.get(uuid)
        try:
            if _mig(handle) != bool(partitions):
                raise Unavailable(
                    f"MIG mode has been turned on or off on {uuid}. Restart the broker."
                )
            instances = partitions.read() if partitions else ()
            mode = ComputeMode.DEFAULT if partitions else _compute_mode(handle)
            # The total and the list are separate calls. If they disagreed, the difference would
            # pass for an outsider's memory, so look until the total holds still.
            after = _memory(handle)
            for _ in range(3):
                before, listed = after, pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
                drawing = [] if partitions else _graphics_processes(handle)
                after = _memory(handle)
                if after.used == before.used:
                    break
        except pynvml.NVMLError as error:
            raise Unavailable(f"NVML cannot read {uuid} ({error}). Check nvidia-smi.") from None
        processes = {p.pid: p.usedGpuMemory for p in listed if p.usedGpuMemory is not None}
        used, free = min(before.used, after.used), min(before.free, after.free)
        # A CUDA process that also draws is in both lists, each time with all its memory.
        graphics = sum(p.usedGpuMemory or 0 for p in drawing if p.pid not in processes)
        return Sample(used, free, processes, instances, min(graphics, used), mode)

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

    def utilization(self, uuid: str) -> float | None:
        """Return the fraction of the last second or so for which a GPU computed, if it says."""
        try:
            return float(pynvml.nvmlDeviceGetUtilizationRates(self._handles[uuid]).gpu) / 100
        except pynvml.NVMLError:
            return None

    def computing(self, uuid: str) -> dict[int, Work] | None:
        """Return the pids that have computed since the last call, with their last samples.

        None on a GPU that keeps no such record, or keeps it under other pids.
        """
        if self.has_own_pids is False:
            return None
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
        return {s.pid: Work(s.timeStamp / 1e6, s.smUtil) for s in found if s.smUtil or s.memUtil}


def _memory(handle: Any) -> Any:
    return pynvml.nvmlDeviceGetMemoryInfo(handle, version=pynvml.nvmlMemory_v2)


def _graphics_processes(handle: Any) -> Any:
    try:
        return pynvml.nvmlDeviceGetGraphicsRunningProcesses(handle)
    except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_NoPermission):
        return []


def _compute_mode(handle: Any) -> ComputeMode:
    try:
        return ComputeMode(pynvml.nvmlDeviceGetComputeMode(handle))
    except pynvml.NVMLError_NotSupported:
        return ComputeMode.DEFAULT


def _mig(handle: Any) -> bool:
    try:
        return bool(pynvml.nvmlDeviceGetMigMode(handle)[0])
    except pynvml.NVMLError_NotSupported:
        return False


def _device(index: int, handle: Any, slots: tuple[Slot, ...]) -> Device:
    memory = _memory(handle)
    uuid, name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
    minor = None
    with suppress(pynvml.NVMLError_NotSupported):
        minor = pynvml.nvmlDeviceGetMinorNumber(handle)
    return Device(index, uuid, name, memory.total, memory.reserved, slots, minor)
