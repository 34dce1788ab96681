"""Chooses profiles and times that suit a machine's GPUs, its RAM and its number of users."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...common.units import GiB, MiB, format_size
from ...gpu.nvml import Device
from ..hub_checks import WORKING_RAM

Profile = dict[str, Any]

SMALLEST_SHARE = 3 * GiB  # a framework needs about this much to train a small model
STAFF = "staff"  # the group on the hub that may take a whole GPU


@dataclass(frozen=True)
class Sizing:
    """What was chosen for one machine."""

    users: int
    guarantees: int  # how many servers can hold the default profile's guarantee at once
    share: int  # the memory of that guarantee
    profiles: list[Profile]  # the default comes first
    ram: int
    ram_needed: int

    @property
    def is_crowded(self) -> bool:
        return self.users > self.guarantees

    @property
    def idle_after(self) -> int:
        return 300 if self.is_crowded else 900

    @property
    def release_after(self) -> int:
        return 1800 if self.is_crowded else 4 * 3600

    @property
    def login_profile(self) -> Profile:
        only_for_the_form = ("slug", "display_name", "default")
        return {k: v for k, v in self.profiles[0].items() if k not in only_for_the_form}


def _rounded(size: int) -> int:
    step = GiB // 2 if size >= SMALLEST_SHARE else MiB
    return size // step * step


def _divide(gpus: Sequence[Device], users: int) -> tuple[int, int, int]:
    """Cut the smallest GPU into as few parts as give everyone a guarantee, but into no tiny ones.

    Return the number of parts, the size of one, and how many of those all the GPUs hold.
    """
    smallest = min(gpu.usable for gpu in gpus)
    choices = []
    for parts in (1, 2, 4, 8):
        share = smallest // parts if _are_alike(gpus) else _rounded(smallest // parts)
        if parts <= 2 or share >= SMALLEST_SHARE:
            choices.append((parts, share, sum(gpu.usable // share for gpu in gpus)))
    return next((choice for choice in choices if choice[2] >= users), choices[-1])


def _are_alike(gpus: Sequence[Device]) -> bool:
    return len({(gpu.name, gpu.total) for gpu in gpus}) == 1


def _everyday(gpus: Sequence[Device], parts: int, share: int, may_burst: bool) -> Profile:
    def amount(times: int) -> float | str:
        # On GPUs of different sizes, a fraction would give some people more than others.
        return times / parts if _are_alike(gpus) else format_size(times * share).replace(" ", "")

    profile: Profile = {"slug": "everyday", "display_name": "Everyday work"}
    profile["gpu_guarantee"] = amount(1)
    if may_burst and parts > 1:
        profile["gpu_limit"] = amount(2)
    return profile | {"priority": 1}


def _whole_gpus(gpus: Sequence[Device]) -> list[Profile]:
    share = {"gpu_guarantee": 1, "priority": 1, "groups": [STAFF]}
    models = list(dict.fromkeys(gpu.name for gpu in gpus))
    if len(models) == 1:
        return [{"slug": "whole", "display_name": "A whole GPU", **share}]
    return [
        {"slug": f"whole-{number}", "display_name": f"A whole {model}", "gpu_model": model, **share}
        for number, model in enumerate(models, 1)
    ]


def _instances(gpus: Sequence[Device], users: int) -> dict[str, tuple[int, int]]:
    """For each model in MIG mode, choose the largest instance of which there are enough.

    Return the size and the number of each chosen MIG profile, by its name.
    """
    chosen: dict[str, tuple[int, int]] = {}
    for gpu in gpus:
        places = Counter(slot.profile for slot in gpu.slots)
        largest_first = sorted(gpu.slots, key=lambda slot: (-slot.size, -slot.slices))
        enough = (slot for slot in largest_first if places[slot.profile] * len(gpus) >= users)
        slot = next(enough, largest_first[-1])
        _, earlier = chosen.get(slot.profile, (0, 0))
        chosen[slot.profile] = slot.size, earlier + places[slot.profile]
    return chosen


def size_for(devices: Sequence[Device], ram: int, users: int) -> Sizing:
    """Choose the settings for this many users. There must be at least one GPU."""
    ordinary = [device for device in devices if not device.slots]
    instances = _instances([device for device in devices if device.slots], users)
    profiles: list[Profile] = []
    ram_needed = users * WORKING_RAM
    if ordinary:
        parts, share, guarantees = _divide(ordinary, users)
        # Everyone may leave a kernel parked. Or jobs may fill the GPUs, and all be paused.
        ram_needed += max(users * share, sum(gpu.usable for gpu in ordinary))
        profiles.append(_everyday(ordinary, parts, share, may_burst=ram >= ram_needed))
        if parts > 1 or not _are_alike(ordinary):
            profiles += _whole_gpus(ordinary)
    else:  # nothing on MIG is ever parked
        share, guarantees = next(iter(instances.values()))
    for name in instances:
        title = f"An isolated part of a GPU ({name})"
        profiles.append({"slug": f"mig-{name}", "display_name": title, "mig_profile": name})
    profiles[0]["default"] = True
    profiles.append({"slug": "cpu", "display_name": "No GPU"})
    return Sizing(users, guarantees, share, profiles, ram, ram_needed)
