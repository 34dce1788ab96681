"""What the policy knows of a GPU in MIG mode."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple


@dataclass(frozen=True)
class Slot:
    """A MIG profile at one of its placements."""

    profile: str
    start: int
    width: int  # in memory slices, as `start` is
    slices: int  # of compute
    size: int

    @cached_property
    def mask(self) -> int:
        return ((1 << self.width) - 1) << self.start


class GpuSlot(NamedTuple):
    """A slot on one particular GPU."""

    gpu: str
    slot: Slot


@dataclass(frozen=True)
class Instance:
    """A MIG instance that has been made."""

    slot: Slot
    ours: bool = True  # or else the admin's, and never destroyed
    ready: bool = True  # it has one compute instance, with all its slices
    occupied: bool = False  # something is on it, if only a process that is ending
    squatted: bool = False  # and has been for a while, with no claim


@dataclass(frozen=True)
class Layout:
    """The slots that a GPU in MIG mode could have, and the instances that it has."""

    slots: tuple[Slot, ...]  # all that could be made on an empty GPU
    instances: tuple[Instance, ...] = ()
    barred: int = 0  # a mask of where the driver has lately refused a change
    changing: bool = False

    @cached_property
    def whole(self) -> Slot:
        return max(self.slots, key=lambda slot: (slot.width, slot.slices))

    @cached_property
    def fixed(self) -> int:
        """A mask of where nothing can be made."""
        return self.barred | sum(i.slot.mask for i in self.instances if i.squatted or not i.ours)

    @cached_property
    def possible(self) -> tuple[Slot, ...]:
        """The slots that could be had if there were no claims."""
        there = [i.slot for i in self.instances if i.ready and not i.squatted]
        return tuple(dict.fromkeys([*(s for s in self.slots if not s.mask & self.fixed), *there]))

    @cached_property
    def shapes(self) -> tuple[tuple[int, tuple[int, ...]], ...]:
        """For each profile, its compute slices and its masks."""
        by_name = {slot.profile: slot.slices for slot in self.slots}
        return tuple(
            (slices, tuple(slot.mask for slot in self.slots if slot.profile == name))
            for name, slices in by_name.items()
        )

    def at(self, slot: Slot) -> Instance | None:
        return next((instance for instance in self.instances if instance.slot == slot), None)

    def is_vacant(self, slot: Slot) -> bool:
        """Whether a process could start there now, as far as the driver goes."""
        instance = self.at(slot)
        return instance is not None and instance.ready and not instance.occupied
