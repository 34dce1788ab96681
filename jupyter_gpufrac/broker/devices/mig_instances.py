"""What the broker has seen of the instances on one GPU in MIG mode, and which are its own."""

import time
from collections.abc import Container

from ...gpu.mig import Found
from ...policy.model.mig_layout import Instance, Layout, Slot
from ...policy.model.state import NEVER
from ..store.records import GpuRecord
from ..system import procfs

SETTLING = 2.0  # for a process that has ended to be gone from its instance
BARRED_FOR = 60.0


def label_of(slot: Slot) -> str:
    """Return the name under which the ledger remembers that an instance is ours.

    No instance outlasts a reboot, after which an admin's script may make one in its place.
    """
    return f"{slot.profile} at {slot.start} in {procfs.boot()}"


class Instances:
    """The MIG instances of one GPU, as of its last reading."""

    def __init__(self, slots: tuple[Slot, ...], record: GpuRecord) -> None:
        self._slots = slots
        self._record = record
        self._found: dict[Slot, Found] | None = None
        self._unclaimed_since: dict[Slot, float] = {}
        self._barred_until: dict[Slot, float] = {}
        self.changing: Slot | None = None
        self._change_has_ended = False
        self.refusal = ""  # the driver's last

    def end_change(self) -> None:
        """The driver has done its part, but the change lasts until a reading has shown it.

        Until then a new instance would seem not to exist, and its record would be struck out.
        """
        self._change_has_ended = True

    def note_fresh_reading(self) -> None:
        if self._change_has_ended:
            self.changing = None
            self._change_has_ended = False

    def take_in(self, found: tuple[Found, ...], claimed: Container[Slot | None]) -> None:
        since = NEVER if self._found is None else time.monotonic()
        self._found = {each.slot: each for each in found}
        self._unclaimed_since = {
            each.slot: self._unclaimed_since.get(each.slot, since)
            for each in found
            if each.occupied and each.slot not in claimed
        }

    def at(self, slot: Slot) -> Found | None:
        """If it can be used."""
        found = (self._found or {}).get(slot)
        return found if found and found.uuid and slot != self.changing else None

    def bar(self, slot: Slot, refusal: str) -> None:
        self._barred_until[slot], self.refusal = time.monotonic() + BARRED_FOR, refusal

    @property
    def still_made(self) -> list[str]:
        there = {label_of(slot) for slot in (*(self._found or ()), self.changing) if slot}
        return [label for label in self._record.made if label in there or self._found is None]

    @property
    def settling(self) -> bool:
        return any(time.monotonic() - at < SETTLING for at in self._unclaimed_since.values())

    @property
    def layout(self) -> Layout:
        now, barred = time.monotonic(), 0
        for slot in (slot for slot, until in self._barred_until.items() if until > now):
            barred |= slot.mask
        instances = (
            Instance(
                slot,
                ours=label_of(slot) in self._record.made,
                ready=bool(self.at(slot)),
                occupied=found.occupied,
                # One that could not be destroyed has something on it that NVML does not show.
                squatted=now - self._unclaimed_since.get(slot, now) >= SETTLING
                or self._barred_until.get(slot, NEVER) > now,
            )
            for slot, found in (self._found or {}).items()
        )
        return Layout(self._slots, tuple(instances), barred, self.changing is not None)
