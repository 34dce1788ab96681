"""The bars on the spawn form, which show how each GPU's memory is used."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import cast

from jupyter_gpufrac.clients.wire import Gpu
from jupyter_gpufrac.common.units import MiB, format_size

# From left to right. The colours are those of the admin's page.
PARTS = {
    "used": "In use",
    "lent": "Lent to others",
    "idle": "Guaranteed, but not in use",
    "borrowed": "Borrowed",
    "outside": "Used by other programs",
    "booked": "Booked",
    "closed": "Not available to you",
    "free": "Free",
}


@dataclass(frozen=True)
class Bar:
    """One GPU, as one user sees it."""

    gpu: Gpu
    summary: str
    parts: dict[str, int]  # bytes, for each of PARTS that is large enough to show


def _summary(gpu: Gpu, is_for_others: bool, has_profile: bool) -> str:
    if gpu["drained"]:
        return "Closed for maintenance"
    if is_for_others:
        return f"Booked for {gpu['booked_for']}"
    if not has_profile:
        return "None of your profiles uses this GPU"
    if gpu["mig"] and gpu["mig"]["available"]:
        room = f"Room for a MIG instance of up to {format_size(gpu['memory_unpromised'])}"
    elif gpu["mig"]:
        room = "No room for another MIG instance"
    elif gpu["memory_unpromised"] < MiB:
        room = "No room for another guarantee"
    else:
        room = f"Room for a guarantee of up to {format_size(gpu['memory_unpromised'])}"
    if gpu["overcommit"] > 1:
        room += ", taken in turns"
    return f"Booked for your group. {room}" if gpu["booked_for"] else room


def bar_of(gpu: Gpu, groups: Collection[str], has_profile: bool) -> Bar:
    """Describe a GPU to a member of these groups, who may have a profile that can use it.

    Memory that they cannot have is not drawn as free.
    """
    sizes = dict(cast(dict[str, int], gpu["memory_split"]))
    is_for_others = gpu["booked_for"] not in (None, *groups)
    if is_for_others and not gpu["drained"]:
        sizes["booked"] = sizes.pop("free")
    elif gpu["drained"] or not has_profile:
        sizes["closed"] = sizes.pop("free")
    elif gpu["overcommit"] == 1 and not gpu["mig"]:
        # Memory that is neither guaranteed nor left to guarantee is kept for someone's booking.
        kept = gpu["memory_usable"] - gpu["memory_promised"] - gpu["memory_unpromised"]
        sizes["booked"] = max(0, min(kept, sizes["free"]))
        sizes["free"] -= sizes["booked"]
    parts = {part: sizes[part] for part in PARTS if sizes.get(part, 0) >= MiB}
    return Bar(gpu, _summary(gpu, is_for_others, has_profile), parts)
