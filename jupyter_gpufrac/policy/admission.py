"""Whether a share makes sense on this node, and which GPU can promise it."""

from collections.abc import Iterable
from dataclasses import replace

from ..errors import BadInput, Unavailable
from ..units import format_size
from .share import Share, above_limit
from .state import Claim, Gpu, State


def sizes_on(gpu: Gpu, share: Share) -> tuple[int, int]:
    """The share's size and limit in bytes. A limit beyond the card is the card."""
    return share.size.of(gpu.usable), min(share.limit.of(gpu.usable), gpu.usable)


def suits(gpu: Gpu, share: Share) -> bool:
    size, limit = sizes_on(gpu, share)
    return gpu.context < size <= limit


def check_share(gpus: Iterable[Gpu], share: Share) -> None:
    """Refuse a share that no GPU here could hold, even if it were empty."""
    gpus = sorted(gpus, key=lambda gpu: gpu.usable)
    if any(suits(gpu, share) for gpu in gpus):
        return
    largest = gpus[-1]
    size, limit = sizes_on(largest, share)
    if size > largest.usable:
        raise BadInput(
            f"{share.size} is more than the largest GPU here, which has "
            f"{format_size(largest.usable)} usable. Ask for less, or for 1 to get all of it."
        )
    if size > limit:
        raise above_limit(share)
    raise BadInput(
        f"{share.size} is {format_size(size)}, which leaves nothing beside a CUDA context of "
        f"{format_size(largest.context)}. Ask for at least {format_size(2 * largest.context)}."
    )


def unpromised(gpu: Gpu, claims: Iterable[Claim]) -> int:
    """What can still be guaranteed. Memory that cannot be parked is as good as promised."""
    return max(0, gpu.usable - sum(max(claim.guarantee, claim.pinned) for claim in claims))


def unpromised_time(claims: Iterable[Claim]) -> float:
    return max(0.0, round(1 - sum(claim.compute_guarantee for claim in claims), 9))


def has_time_for(share: Share, claims: Iterable[Claim]) -> bool:
    return round(share.compute.share or 0, 9) <= unpromised_time(claims)


def too_little_time(wanted: float, left: float) -> Unavailable:
    return Unavailable(
        f"A compute guarantee of {wanted:.4g} would make those on the GPU add up to more than 1: "
        f"{left:.4g} is left. Ask for less, or try again when a server or job has stopped."
    )


def with_time_for(state: State, share: Share) -> list[Gpu]:
    """The GPUs that suit the share and can promise its compute; there is at least one."""
    suited = [gpu for gpu in state.gpus if suits(gpu, share)]
    if timely := [gpu for gpu in suited if has_time_for(share, state.claims_on(gpu))]:
        return timely
    left = max(unpromised_time(state.claims_on(gpu)) for gpu in suited)
    raise too_little_time(share.compute.share or 0, left)


def choose_gpu(room: dict[Gpu, int], share: Share) -> Gpu | None:
    """The tightest fit, to keep large shares possible; but not beside outsiders who fill a card."""
    left = {gpu: room[gpu] - share.size.of(gpu.usable) for gpu in room if suits(gpu, share)}
    fitting = [gpu for gpu in left if left[gpu] >= 0]
    return min(fitting, key=lambda gpu: (gpu.foreign > left[gpu], left[gpu]), default=None)


def admit(state: State, share: Share) -> Gpu:
    check_share(state.gpus, share)
    open_gpus = tuple(gpu for gpu in state.gpus if suits(gpu, share) and not gpu.drained)
    if not open_gpus:
        raise Unavailable(
            "Every GPU that could hold this share is being drained for maintenance. "
            "Try again later, or ask your admin."
        )
    timely = with_time_for(replace(state, gpus=open_gpus), share)
    room = {gpu: unpromised(gpu, state.claims_on(gpu)) for gpu in timely}
    if gpu := choose_gpu(room, share):
        return gpu
    best = max(room, key=lambda gpu: room[gpu])
    wanted = format_size(share.size.of(best.usable))
    raise Unavailable(
        f"No GPU has {wanted} left to guarantee: the most that is free is "
        f"{format_size(room[best])} ({100 * room[best] // best.usable}% of a GPU). "
        "Choose a smaller share, or try again when a server has stopped."
    )
