"""The slot for a notebook. It is given at once; `plan` then clears it and has it made."""

from collections.abc import Collection, Iterable

from ...errors import Unavailable
from ..model.mig_layout import GpuSlot, Layout
from ..model.share import Share
from ..model.state import Claim, Gpu, State
from .board import Board, Choices, Tenants, fragmentation, is_left_over
from .fitting import as_granted, choices, profiles_of


class TightBoard(Board):
    """Packs as tightly as it can. Notebooks stay for long, and are too idle to slow each other."""

    def cost(self, layout: Layout, tenants: Tenants) -> float:
        return fragmentation(layout, tenants)

    def is_leaving(self, claim: Claim) -> bool:
        """A job's guarantee lasts until it has stopped, so its slot is not promised twice."""
        return not claim.guarantee and super().is_leaving(claim)


def slots_for(gpus: Iterable[Gpu], share: Share) -> Choices:
    """Return every slot that could hold a share, with the memory slices that it would waste."""
    return {
        GpuSlot(gpu.uuid, slot): waste
        for gpu in gpus
        if not gpu.drained
        for slot, waste in choices(gpu, share).items()
    }


def free_slots(gpu: Gpu, claims: Iterable[Claim]) -> list[GpuSlot]:
    """Return where a guarantee could go on this GPU, once borrowers had left."""
    taken = [c.slot.mask for c in claims if c.slot and not (c.borrows or is_left_over(c))]
    slots = gpu.mig.possible if gpu.mig and not gpu.drained else ()
    return [GpuSlot(gpu.uuid, slot) for slot in slots if not any(slot.mask & m for m in taken)]


def free_profiles(state: State, gpus: Collection[Gpu]) -> list[str]:
    """Return the profiles that a new guarantee could have now."""
    free = {p.slot.profile for gpu in gpus for p in free_slots(gpu, state.claims_on(gpu))}
    return [name for name in profiles_of(gpu.mig for gpu in gpus if gpu.mig) if name in free]


def admit_to_instance(state: State, share: Share, among: Collection[Gpu], now: float) -> GpuSlot:
    """Return the slot for a notebook, or refuse it.

    Where a job is only waiting to start is taken last, for others may have moved for it.
    """
    wanted = as_granted(among, share).size
    board = TightBoard(state, now)
    options = slots_for(among, share)
    awaited = state.awaited_slots.values()
    unawaited = {
        where: waste
        for where, waste in options.items()
        if not any(p.gpu == where.gpu and p.slot.mask & where.slot.mask for p in awaited)
    }
    if where := board.free_slot(unawaited, job=False) or board.free_slot(options, job=False):
        return where
    if way := board.by_evicting(options):
        return way.where
    free = free_profiles(state, among)
    raise Unavailable(
        f"There is no room for a MIG instance of {wanted}"
        + (f", only for {', '.join(free)}. Choose a smaller share, or try" if free else ". Try")
        + " again when a server or job has stopped."
    )
