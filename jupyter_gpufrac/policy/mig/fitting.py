"""Which shares go to MIG instances, and which instances hold them."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from ...common.units import format_size
from ...errors import BadInput, Unavailable
from ..admission.guarantees import check_share, suits
from ..model.mig_layout import Layout, Slot
from ..model.share import Amount, Share, is_model
from ..model.state import Gpu

NO_MIG = (
    "An isolated share needs a GPU in MIG mode, and none is available to it. An administrator "
    "must drain a GPU, run `nvidia-smi -i INDEX -mig 1` as root, and restart the broker."
)


def _order(slot: Slot) -> tuple[int, int]:
    return slot.width, slot.slices


def _fits(layout: Layout, slot: Slot, share: Share) -> bool:
    """A fraction goes by slices, or half a GPU would be a little more than its halves."""
    size, whole = share.size, layout.whole
    if size.profile:
        return slot.profile == size.profile
    has_time = slot.slices / whole.slices >= round(share.compute.share or 0, 9) - 1e-3
    return has_time and slot.size >= size.size and slot.width >= size.fraction * whole.width


def smallest(gpu: Gpu, share: Share) -> Slot | None:
    """Return a slot of the profile that a share is rounded up to on this GPU."""
    if not (gpu.mig and share.size.count == 1 and is_model(gpu.name, share.model)):
        return None
    known = (*gpu.mig.slots, *(instance.slot for instance in gpu.mig.instances))
    return min((slot for slot in known if _fits(gpu.mig, slot, share)), key=_order, default=None)


def choices(gpu: Gpu, share: Share) -> dict[Slot, int]:
    """Return the slots of this GPU that could hold a share.

    Each with the memory slices that it wastes. Only the admin's may be larger than need be.
    """
    if not (gpu.mig and (least := smallest(gpu, share))):
        return {}
    theirs = {instance.slot for instance in gpu.mig.instances if not instance.ours}
    return {
        slot: slot.width - least.width
        for slot in gpu.mig.possible
        if slot.profile == least.profile or (slot in theirs and _fits(gpu.mig, slot, share))
    }


def needs_instance(gpus: Collection[Gpu], share: Share) -> bool:
    """Say whether a share goes to MIG: it asks for that, or no other GPU could hold it."""
    if share.isolated or not any(gpu.mig for gpu in gpus):
        return share.isolated
    return not any(suits(gpu, share) for gpu in gpus) and (
        all(gpu.mig for gpu in gpus) or any(smallest(gpu, share) for gpu in gpus)
    )


def profiles_of(layouts: Iterable[Layout]) -> list[str]:
    """Return the names of all profiles on these GPUs, the smallest first."""
    slots = (s for each in layouts for s in (*each.slots, *(i.slot for i in each.instances)))
    return list(dict.fromkeys(slot.profile for slot in sorted(slots, key=_order)))


def _why_none_fits(candidates: list[Gpu], share: Share) -> BadInput:
    names = ", ".join(sorted({gpu.name for gpu in candidates}))
    layouts = [gpu.mig for gpu in candidates if gpu.mig and is_model(gpu.name, share.model)]
    if not (layouts):
        return BadInput(
            f"No GPU in MIG mode is a {share.model!r}. Use words from one of these names: {names}."
        )
    if share.size.profile:
        return BadInput(
            f"There is no MIG profile {share.size.profile!r} on {names}. "
            f"Choose from {', '.join(profiles_of(layouts))}."
        )
    if share.size.count > 1:
        return BadInput("A share on MIG is one instance, not several GPUs. Ask for 1 or less.")
    most = max((layout.whole for layout in layouts), key=lambda slot: slot.size)
    return BadInput(
        f"{share.size} is more than the largest MIG instance here, {most.profile}, which has "
        f"{format_size(most.size)}. Ask for less."
    )


def as_granted(gpus: Collection[Gpu], share: Share, without_mig: str = "") -> Share:
    """Refuses a share that no GPU could ever hold. One for MIG comes back rounded up."""
    if not needs_instance(gpus, share):
        check_share(gpus, share)
        return share
    candidates = [gpu for gpu in gpus if gpu.mig]
    if not candidates:
        raise Unavailable(without_mig or NO_MIG)
    slots = [slot for gpu in candidates if (slot := smallest(gpu, share))]
    if not slots:
        raise _why_none_fits(candidates, share)
    least = min(slots, key=lambda slot: slot.size)
    size = Amount(least.profile, size=least.size, profile=least.profile)
    return replace(share, size=size, limit=size, isolated=True)
