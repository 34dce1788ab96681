"""Whether a share makes sense on this node, and which GPU can promise it."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from ...common.units import format_size
from ...errors import BadInput, Unavailable
from ..model.share import Share, above_limit, is_model, other_spellings
from ..model.state import Claim, Gpu, State
from .packing import Mix, added_waste, mix_on


def sizes_on(gpu: Gpu, share: Share) -> tuple[int, int]:
    """The share's size and limit in bytes. A limit beyond the GPU is the GPU.

    Of several GPUs, the size is of one and the limit of all.
    """
    limit = min(share.limit.of(gpu.usable), gpu.usable)
    return share.size.of(gpu.usable), limit * share.size.count


def suits(gpu: Gpu, share: Share) -> bool:
    """Say whether this GPU could hold the share if it were empty."""
    size, limit = sizes_on(gpu, share)
    return gpu.context < size <= limit and is_model(gpu.name, share.model) and not gpu.mig


def alike(gpus: Iterable[Gpu], count: int) -> tuple[Gpu, ...]:
    """Return the first `count` GPUs that are of one model, or none.

    A desktop can leave one with less usable memory. That one comes first, since it sets the sizes.
    """
    by_model: dict[str, list[Gpu]] = {}
    for gpu in gpus:
        same = by_model.setdefault(gpu.name, [])
        same.append(gpu)
        if len(same) == count:
            return tuple(sorted(same, key=lambda each: each.usable))
    return ()


def check_share(gpus: Iterable[Gpu], share: Share) -> None:
    """Refuse a share that no GPU here could hold, even if it were empty."""
    gpus = sorted((gpu for gpu in gpus if not gpu.mig), key=lambda gpu: gpu.usable)
    if alike([gpu for gpu in gpus if suits(gpu, share)], share.size.count):
        return
    named = [gpu for gpu in gpus if is_model(gpu.name, share.model)]
    if not named:
        names = ", ".join(sorted({gpu.name for gpu in gpus}))
        raise BadInput(
            f"No GPU here is a {share.model!r}. Use words from one of these names: {names}."
        )
    if share.size.count > 1:
        most = max(Counter(gpu.name for gpu in named).values())
        raise BadInput(
            f"{share.size} would be {share.size} whole GPUs, but this node has at most {most} of "
            f"one model. {other_spellings(share.size.text)}"
        )
    largest = named[-1]
    size, limit = sizes_on(largest, share)
    if size > largest.usable:
        raise BadInput(
            f"{share.size} is more than the largest GPU here, which has "
            f"{format_size(largest.usable)} usable. Ask for less, or for 1 to get all of it."
        )
    if size > limit:
        raise above_limit(share)
    raise BadInput(
        f"{share.size} is {format_size(size)}, which leaves no room for data, because a process's "
        f"CUDA context takes {format_size(largest.context)}. Ask for at least "
        f"{format_size(2 * largest.context)}."
    )


def _promised(claims: Iterable[Claim]) -> int:
    return sum(claim.promised for claim in claims)


def unused_bookings(gpu: Gpu, claims: Collection[Claim]) -> list[int]:
    """Return what is left of each booked part of a GPU, after its owners' guarantees there."""
    uncounted = {claim.id: claim.promised for claim in claims} if gpu.booked_parts else {}
    unused = []
    for part in gpu.booked_parts:
        left = part.size
        for claim in (claim for claim in claims if part.is_for(claim.user, claim.groups)):
            counted = min(left, uncounted[claim.id])
            uncounted[claim.id] -= counted
            left -= counted
        unused.append(left)
    return unused


def left_in_booking(gpu: Gpu, claims: Collection[Claim], user: str, groups: Collection[str]) -> int:
    """Return what this user could still take on a GPU, out of bookings that have begun."""
    unused = zip(gpu.booked_parts, unused_bookings(gpu, claims), strict=True)
    own = sum(left for part, left in unused if part.has_begun and part.is_for(user, groups))
    return min(own, gpu.usable - _promised(claims)) if own else 0


def is_overfull(gpu: Gpu, claims: Collection[Claim]) -> bool:
    """Say whether these claims and the GPU's bookings are more than it can promise."""
    if _promised(claims) + sum(unused_bookings(gpu, claims)) > gpu.promisable:
        return True
    in_turn = max((claim.guarantee for claim in claims if not claim.fixed), default=0)
    time = round(sum(claim.compute_guarantee for claim in claims), 9)
    return sum(claim.fixed for claim in claims) + in_turn > gpu.usable or time > 1


def unpromised(gpu: Gpu, claims: Collection[Claim], fixed: bool = False) -> int:
    """Return what one more claim can be guaranteed. A `fixed` one will never be parked.

    However overcommitted a GPU is, each guarantee must fit beside all that never leaves it.
    """
    beside = sum(claim.fixed for claim in claims)
    if fixed:
        beside += max((claim.guarantee for claim in claims if not claim.fixed), default=0)
    taken = _promised(claims) + sum(unused_bookings(gpu, claims))
    return max(0, min(gpu.promisable - taken, gpu.usable - beside))


def ram_for_lines(state: State) -> int:
    """Return the host RAM that owners who take turns may need: all may be parked at once."""
    total = 0
    for gpu in (gpu for gpu in state.gpus if gpu.overcommit > 1):
        if sum(claim.guarantee for claim in state.claims_on(gpu)) > gpu.usable:
            parked = (
                (c, c.charge - sum(p.held for p in c.processes)) for c in state.claims_on(gpu)
            )
            total += sum(max(0, claim.guarantee - size) for claim, size in parked)
    return total


def owed_ram(state: State) -> int:
    """Return the host RAM that must stay free, so that every loan can be taken back."""
    return sum(claim.owed_ram for claim in state.claims) + ram_for_lines(state)


def has_ram_for(before: State, after: State) -> bool:
    """Say whether owners who take turns would still have the RAM that they need."""
    return ram_for_lines(after) <= max(after.host_ram, ram_for_lines(before))


def check_ram(before: State, after: State) -> None:
    """Refuse a change after which owners who take turns would need more RAM than there is."""
    if not has_ram_for(before, after):
        needed = ram_for_lines(after)
        raise Unavailable(
            f"Notebooks on this GPU would take turns, which needs {format_size(needed)} of host "
            f"RAM, and {format_size(max(0, int(after.host_ram)))} is available. "
            "Choose a smaller share, or try again when a server has stopped."
        )


def unpromised_time(claims: Iterable[Claim]) -> float:
    """Return the fraction of a GPU's time that is not guaranteed to these claims."""
    return max(0.0, round(1 - sum(claim.compute_guarantee for claim in claims), 9))


def has_time_for(share: Share, claims: Iterable[Claim]) -> bool:
    """Say whether the share's compute guarantee fits beside these claims."""
    return round(share.compute.share or 0, 9) <= unpromised_time(claims)


def too_little_time(wanted: float, left: float) -> Unavailable:
    """Return the error for a compute guarantee that does not fit."""
    return Unavailable(
        f"A compute guarantee of {wanted:.4g} would make the GPU's compute guarantees add up to "
        f"more than 1. Only {left:.4g} is left. Ask for less, or try again when a server or job "
        "has stopped."
    )


def with_time_for(state: State, share: Share) -> list[Gpu]:
    """Return the GPUs that suit a share and can promise its compute time, or refuse it."""
    suited = [gpu for gpu in state.gpus if suits(gpu, share)]
    if timely := [gpu for gpu in suited if has_time_for(share, state.claims_on(gpu))]:
        return timely
    left = max(unpromised_time(state.claims_on(gpu)) for gpu in suited)
    raise too_little_time(share.compute.share or 0, left)


def choose_gpu(claims: Mapping[Gpu, Collection[Claim]], share: Share) -> Gpu | None:
    """Choose a GPU for a guarantee: where it adds least waste, and then the tightest fit.

    It avoids GPUs that outsiders fill. An empty GPU is opened only if need be. Those that may be
    overcommitted come last, and are filled evenly.
    """

    def key(gpu: Gpu) -> tuple[float, ...]:
        left = gpu.usable - _promised(claims[gpu]) - share.size.of(gpu.usable)
        if gpu.overcommit > 1:
            return 2, -left / gpu.usable
        size = share.size.of(gpu.usable)
        if gpu.usable not in mixes:
            mixes[gpu.usable] = mix_on(gpu.usable, [size, *usual])
        waste = added_waste(mixes[gpu.usable], gpu.usable, left + size, size)
        return gpu.foreign > left, waste if left + size < gpu.usable else math.inf, left

    mixes: dict[int, Mix] = {}
    usual = [claim.guarantee for there in claims.values() for claim in there if claim.guarantee]
    suited = (gpu for gpu in claims if suits(gpu, share))
    fitting = (g for g in suited if share.size.of(g.usable) <= unpromised(g, claims[g]))
    return min(fitting, key=key, default=None)


def admit(state: State, share: Share, among: Collection[Gpu] | None = None) -> Gpu:
    """Return the GPU that will guarantee this share, or refuse it with the reason."""
    gpus = state.gpus if among is None else among
    check_share(gpus, share)
    open_gpus = tuple(gpu for gpu in gpus if suits(gpu, share) and not gpu.drained)
    if not open_gpus:
        raise Unavailable(
            "Every GPU that could hold this share is being drained for maintenance. Try again "
            "later, or ask your administrator."
        )
    claims = {g: state.claims_on(g) for g in with_time_for(replace(state, gpus=open_gpus), share)}
    if gpu := choose_gpu(claims, share):
        if gpu.overcommit > 1:
            new = Claim("", gpu.uuid, *sizes_on(gpu, share))
            check_ram(state, replace(state, claims=(*state.claims, new)))
        return gpu
    left = {gpu: unpromised(gpu, claims[gpu]) for gpu in claims}
    best = max(left, key=lambda gpu: left[gpu])
    wanted = format_size(share.size.of(best.usable))
    raise Unavailable(
        f"No GPU has {wanted} left to guarantee: the most that is free is "
        f"{format_size(left[best])} ({100 * left[best] // best.usable}% of a GPU). "
        "Choose a smaller share, or try again when a server has stopped."
    )


def admit_several(state: State, share: Share, among: Collection[Gpu]) -> tuple[Gpu, ...]:
    """Return whole GPUs that are promised to nobody, and prefer those with least on loan."""
    suited = (gpu for gpu in among if suits(gpu, share) and not gpu.drained)
    free = [gpu for gpu in suited if not (_promised(state.claims_on(gpu)) or gpu.booked_parts)]
    free.sort(key=lambda gpu: (gpu.foreign, sum(claim.held for claim in state.claims_on(gpu))))
    if gang := alike(free, share.size.count):
        return gang
    raise Unavailable(
        f"This share needs {share.size} free GPUs of one model, and the node has {len(free)} free "
        "in all. Choose a smaller share, or try again when a server has stopped."
    )


def gpu_to_borrow_on(state: State) -> Gpu | None:
    """Choose a GPU for a login with no guarantee: where most is free, and a booked one last."""

    def free(gpu: Gpu) -> tuple[bool, int]:
        held = sum(claim.held for claim in state.claims_on(gpu))
        return not gpu.booking_on, gpu.usable - gpu.foreign - held

    return max((gpu for gpu in state.gpus if not (gpu.mig or gpu.drained)), key=free, default=None)
