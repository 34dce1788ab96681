"""A GPU's MIG instances, through NVML. This never switches MIG mode, which may reset the GPU.

No handle is kept between calls: NVML may give an old one to another instance.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from ctypes import byref, c_uint
from dataclasses import dataclass
from itertools import count
from typing import Any

import pynvml

from ..common.units import MiB
from ..policy.model.mig_layout import Slot

NO_PRIVILEGE = (
    "the broker may not manage its MIG instances. An administrator must run it as root, or let "
    "its account read the devices for mig/config and mig/monitor in /dev/nvidia-caps"
)
EMPTY = 128 * MiB  # an instance with nothing on it shows some memory as used


@dataclass(frozen=True)
class Found:
    """A MIG instance, as NVML shows it."""

    slot: Slot
    uuid: str  # empty unless it has one compute instance, with all its slices
    occupied: bool


def _profiles(ask: Callable[[int], Any]) -> Iterator[Any]:
    for number in count():
        try:
            yield ask(number)
        except pynvml.NVMLError_NotSupported:
            continue
        except pynvml.NVMLError_InvalidArgument:  # past the last that this driver knows
            return


def _listed(call: Callable[..., Any], owner: Any, profile: Any, kind: Any) -> list[Any]:
    found, length = (kind * max(1, profile.instanceCount))(), c_uint()
    call(owner, profile.id, found, byref(length))
    return list(found[: length.value])


def _name(profile: Any) -> str:
    name = profile.name.decode() if isinstance(profile.name, bytes) else profile.name
    return str(name).removeprefix("MIG ").lower()


def _slot(profile: Any, placement: Any) -> Slot:
    size = profile.memorySizeMB * MiB
    return Slot(_name(profile), placement.start, placement.size, profile.sliceCount, size)


def _compute_profiles(instance: Any) -> list[Any]:
    ask, shared = pynvml.nvmlGpuInstanceGetComputeInstanceProfileInfo, 0
    return list(_profiles(lambda number: ask(instance, number, shared)))


def _compute_instances(instance: Any) -> list[tuple[int, Any]]:
    """Each with its slices."""
    call, kind = pynvml.nvmlGpuInstanceGetComputeInstances, pynvml.c_nvmlComputeInstance_t
    profiles = {profile.id: profile for profile in _compute_profiles(instance)}.values()
    return [(p.sliceCount, each) for p in profiles for each in _listed(call, instance, p, kind)]


class Partitions:
    """Reads and changes one GPU's MIG instances. Its methods raise NVML's errors."""

    def __init__(self, device: Any) -> None:
        self._device, self._lock = device, threading.Lock()
        found = _profiles(lambda number: pynvml.nvmlDeviceGetGpuInstanceProfileInfo(device, number))
        self._profiles = {_name(profile): profile for profile in found}
        # One such as 1g.5gb+me takes engines from the others, so only an admin makes those.
        plain = (profile for name, profile in self._profiles.items() if name.endswith("gb"))
        slots = (slot for profile in plain for slot in self._slots_of(profile))
        self.slots = tuple(sorted(slots, key=lambda slot: (slot.width, slot.slices, slot.start)))

    def _slots_of(self, profile: Any) -> list[Slot]:
        ask, length = pynvml.nvmlDeviceGetGpuInstancePossiblePlacements, c_uint()
        ask(self._device, profile.id, None, byref(length))
        placements = (pynvml.c_nvmlGpuInstancePlacement_t * length.value)()
        ask(self._device, profile.id, placements, byref(length))
        return [_slot(profile, placement) for placement in placements]

    def _instances(self) -> dict[Slot, Any]:
        call, kind = pynvml.nvmlDeviceGetGpuInstances, pynvml.c_nvmlGpuInstance_t
        return {
            _slot(profile, pynvml.nvmlGpuInstanceGetInfo(instance).placement): instance
            for profile in self._profiles.values()
            for instance in _listed(call, self._device, profile, kind)
        }

    def _devices(self) -> Iterator[tuple[int, str, bool]]:
        """For each compute instance: its GPU instance's id, its UUID, and whether it is in use."""
        for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(self._device)):
            with suppress(pynvml.NVMLError_NotFound):
                device = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(self._device, index)
                used = pynvml.nvmlDeviceGetMemoryInfo(device, version=pynvml.nvmlMemory_v2).used
                busy = bool(pynvml.nvmlDeviceGetComputeRunningProcesses(device)) or used > EMPTY
                uuid = pynvml.nvmlDeviceGetUUID(device)
                yield pynvml.nvmlDeviceGetGpuInstanceId(device), uuid, busy

    def read(self) -> tuple[Found, ...]:
        with self._lock:
            devices, found = list(self._devices()), []
            for slot, instance in self._instances().items():
                number = pynvml.nvmlGpuInstanceGetInfo(instance).id
                own = [(uuid, busy) for within, uuid, busy in devices if within == number]
                whole = [slices for slices, _ in _compute_instances(instance)] == [slot.slices]
                uuid = own[0][0] if whole and own else ""
                found.append(Found(slot, uuid, any(busy for _, busy in own)))
            return tuple(sorted(found, key=lambda each: each.slot.start))

    def create(self, slot: Slot) -> None:
        """Whatever an earlier try has left is finished."""
        with self._lock:
            instance = self._instances().get(slot)
            if instance is None:
                placement = pynvml.c_nvmlGpuInstancePlacement_t(slot.start, slot.width)
                instance = pynvml.nvmlDeviceCreateGpuInstanceWithPlacement(
                    self._device, self._profiles[slot.profile].id, byref(placement)
                )
            whole = [p for p in _compute_profiles(instance) if p.sliceCount == slot.slices]
            if not whole:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            best = max(whole, key=lambda profile: profile.multiprocessorCount)
            pynvml.nvmlGpuInstanceCreateComputeInstance(instance, best.id)

    def destroy(self, slot: Slot) -> None:
        with self._lock:
            instance = self._instances().get(slot)
            if instance is not None:
                for _, compute in _compute_instances(instance):
                    pynvml.nvmlComputeInstanceDestroy(compute)
                pynvml.nvmlGpuInstanceDestroy(instance)
