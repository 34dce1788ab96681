"""Chooses a claim's GPU at its first CUDA call: the one where it will compete least for compute."""

from collections.abc import Sequence
from itertools import groupby

from ..model.actions import Relocate, StandingAction
from ..model.state import Claim, Gpu, State
from .rearrange import make_room, open_gpus, put_on, wants_the_gpu

# A notebook that last worked this many seconds ago counts as half a rival, and less after that.
HALF_A_RIVAL_AFTER = 120.0
# A job with a lower priority takes no time from the newcomer, but is better left to work.
LOWER_PRIORITY, OUTSIDER = 0.02, 0.5


def _rivalry(other: Claim, claim: Claim, now: float) -> float:
    if other.job:
        rival = 0.0 if other.paused else 1.0
    elif wants_the_gpu(other):
        rival = 1.0
    else:
        unused_for = max(0, now - other.worked_at)
        rival = bool(other.processes) / (1 + unused_for / HALF_A_RIVAL_AFTER)
    return rival * (LOWER_PRIORITY if other.compute.priority < claim.compute.priority else 1)


def _lacks_memory(gpu: Gpu, others: Sequence[Claim], claim: Claim, now: float) -> bool:
    """An owner can have what borrowers hold. A borrower can have only what is idle, or a job's."""
    if claim.guarantee:
        return gpu.foreign + sum(c.promised for c in others) + claim.guarantee > gpu.promisable
    in_use = sum(c.used_on_gpu for c in others if not (c.borrows or c.may_lend(c.activity, now)))
    return gpu.foreign + in_use + (claim.awaited or claim.limit // 2) > gpu.usable


def place_at_first_call(state: State, claim: Claim, now: float) -> list[StandingAction]:
    """Return the actions that put a claim that floats on its best GPU. It may be there already."""
    if claim.gang or not claim.floats:
        return []
    rivals, ranks = {}, {}
    for gpu in open_gpus(state, claim):
        others = [other for other in state.claims_on(gpu) if other.id != claim.id]
        rivals[gpu] = sum(_rivalry(c, claim, now) for c in others) + OUTSIDER * bool(gpu.foreign)
        short = (gpu.foreign or not claim.guarantee) and _lacks_memory(gpu, others, claim, now)
        ranks[gpu] = bool(short), round(rivals[gpu], 1)
    # A guarantee lapses for this only if that makes a real difference to the rivals.
    for _, equals in groupby(sorted(ranks, key=ranks.__getitem__), key=ranks.__getitem__):
        options = []
        for gpu in sorted(equals, key=lambda gpu: round(rivals[gpu], 3)):
            if gpu.uuid == claim.gpu:
                return []
            way = make_room(state, [gpu], now, put_on(claim, [gpu])) if claim.guarantee else None
            if way or not claim.guarantee:
                actions = [*(way.actions if way else ()), Relocate(claim.id, (gpu.uuid,))]
                if not (way and way.lapses):
                    return actions
                options.append((way.cost, actions))
        if options:
            return min(options, key=lambda option: option[0])[1]
    return []
