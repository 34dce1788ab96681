"""The slot for a notebook. It is given at once; `plan` then clears it and has it made."""

from collections.abc import Collection, Iterable

from ...errors import Unavailable
from ..model.mig_layout import Place
from ..model.share import Share
from ..model.state import Claim, Gpu, State
from .board import Board, Choices, Method, fragmentation
from .fitting import as_granted, choices, profiles_of


def places_for(gpus: Iterable[Gpu], share: Share) -> Choices:
    return {
        Place(gpu.uuid, slot): waste
        for gpu in gpus
        if not gpu.drained
        for slot, waste in choices(gpu, share).items()
    }


def free_places(gpu: Gpu, claims: Iterable[Claim]) -> list[Place]:
    """Where a guarantee could go, once borrowers had left."""
    taken = [claim.slot.mask for claim in claims if claim.slot and not claim.borrows]
    slots = gpu.mig.possible if gpu.mig and not gpu.drained else ()
    return [Place(gpu.uuid, slot) for slot in slots if not any(slot.mask & m for m in taken)]


def free_profiles(state: State, gpus: Collection[Gpu]) -> list[str]:
    free = {p.slot.profile for gpu in gpus for p in free_places(gpu, state.claims_on(gpu))}
    return [name for name in profiles_of(gpu.mig for gpu in gpus if gpu.mig) if name in free]


def admit_to_instance(state: State, share: Share, among: Collection[Gpu], now: float) -> Place:
    """Where a job is only waiting to start is taken last, for others may have moved for it."""
    wanted = as_granted(among, share).size
    # Notebooks are mostly idle, so they slow nobody; but they stay, so they are packed tightly.
    board, places = Board(state, now, Method(cost=fragmentation)), places_for(among, share)
    awaited = state.places.values()
    unawaited = {
        place: waste
        for place, waste in places.items()
        if not any(p.gpu == place.gpu and p.slot.mask & place.slot.mask for p in awaited)
    }
    if place := board.free_place(unawaited, job=False) or board.free_place(places, job=False):
        return place
    if way := board.by_evicting(places):
        return way.place
    free = free_profiles(state, among)
    raise Unavailable(
        f"There is no room for a MIG instance of {wanted}"
        + (f", only for {', '.join(free)}. Choose a smaller share, or try" if free else ". Try")
        + " again when a server or job has stopped."
    )
