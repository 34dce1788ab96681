"""How the share of a running claim may change: down freely, and up as far as its ceiling."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from ...common.share_fields import ShareRequest
from ...common.units import format_size
from ...errors import BadInput, Forbidden, Unavailable
from ..model.actions import StandingAction
from ..model.share import (
    MOST_PRIORITY,
    Amount,
    Compute,
    Share,
    checked,
    parse_amount,
    parse_priority,
    parse_time,
)
from ..model.state import Claim, Gpu, State
from .guarantees import check_ram, sizes_on, suits, too_little_time, unpromised, unpromised_time
from .rearrange import find_home, open_gpus


@dataclass(frozen=True)
class Sizes:
    """A share on one GPU. `size` is a guarantee, or what an ordinary job borrows."""

    size: int
    limit: int
    compute: Compute


def highest(one: Sizes, other: Sizes) -> Sizes:
    """Return the larger of the two in each respect."""
    a, b = one.compute, other.compute
    share = max(a.share or 0, b.share or 0) or None
    compute = Compute(share, max(a.limit, b.limit), max(a.priority, b.priority))
    return Sizes(max(one.size, other.size), max(one.limit, other.limit), compute)


def no_ceiling(gpu: Gpu) -> Sizes:
    """Return how far an administrator may resize a claim."""
    return Sizes(gpu.usable, gpu.usable, Compute(1.0, 1.0, MOST_PRIORITY))


def sizes_now(claim: Claim) -> Sizes:
    """Return a claim's share. A guarantee that it only awaits counts."""
    return Sizes(claim.guarantee or claim.awaited or claim.reservation, claim.limit, claim.compute)


def ceiling_of(claim: Claim, gpu: Gpu, profiles: Iterable[Share], size: int = 0) -> Sizes:
    """Return how far a user who may choose these profiles may resize a server.

    A site may give priority to its small profiles only, so that counts only if `size` fits them.
    """
    most = sizes_now(claim)
    for share in (share for share in profiles if suits(gpu, share) and not share.isolated):
        own, limit = sizes_on(gpu, share)
        priority = share.compute.priority if size <= own else -MOST_PRIORITY
        compute = replace(share.compute, priority=priority)
        own = 0 if share.only_borrows else own
        most = highest(most, Sizes(own, limit // share.size.count, compute))
    return most


@dataclass(frozen=True)
class Change:
    """What a user wants to change. None leaves a value as it is."""

    size: Amount | None = None
    limit: Amount | None = None
    burst: bool = True
    compute: float | None = None
    compute_limit: float | None = None
    priority: int | None = None


def change_from(request: ShareRequest, burst: bool) -> Change:
    """Parse a request to resize."""
    change = Change(
        parse_amount(request["size"]) if "size" in request else None,
        parse_amount(request["limit"]) if "limit" in request else None,
        burst,
        parse_time(request["compute"]) if "compute" in request else None,
        parse_time(request["compute_limit"]) if "compute_limit" in request else None,
        parse_priority(request["priority"]) if "priority" in request else None,
    )
    if change == Change():
        raise BadInput("You gave nothing to change. Give --gpu, --limit or another option.")
    return change


def _size(amount: Amount, gpu: Gpu, most: int) -> int:
    """People type the ceiling as it was shown to them, which may have been rounded."""
    size = amount.of(gpu.usable)
    return most if format_size(size) == format_size(most) else size


def _changed(gpu: Gpu, now: Sizes, most: Sizes, change: Change) -> Sizes:
    """A limit that equals its guarantee follows it, so a share stays strict if it was."""
    size = _size(change.size, gpu, most.size) if change.size else now.size
    limit = (size or now.limit) if now.limit == now.size or not change.burst else now.limit
    limit = max(limit, size)
    if change.limit:
        limit = min(_size(change.limit, gpu, most.limit), gpu.usable)
    share = change.compute or now.compute.share
    strict = share and now.compute.limit == now.compute.share
    compute = Compute(
        share,
        change.compute_limit or (share if share and strict else now.compute.limit),
        now.compute.priority if change.priority is None else change.priority,
    )
    return Sizes(size, limit, checked(compute))


def _check_ceiling(wanted: Sizes, most: Sizes, source: str) -> None:
    pairs: dict[str, tuple[float, float, Callable[[Any], str]]] = {
        "share": (wanted.size, most.size, format_size),
        "limit": (wanted.limit, most.limit, format_size),
        "compute share": (wanted.compute.share or 0, most.compute.share or 0, "{:.4g}".format),
        "compute limit": (wanted.compute.limit, most.compute.limit, "{:.4g}".format),
        "priority": (wanted.compute.priority, most.compute.priority, str),
    }
    for name, (value, allowed, show) in pairs.items():
        if value > allowed:
            raise Forbidden(
                f"A {name} of {show(value)} is above the {show(allowed)} that {source}. Ask for "
                "less, or ask your administrator for more."
            )


def require_no_compute(compute: Compute) -> None:
    """Refuse what cannot be enforced while the gate is off."""
    if compute != Compute():
        raise Unavailable(
            "Compute shares, limits and priorities need the gate, which is off on this node. "
            "Leave them out, or ask your administrator."
        )


def _check_resizable(claim: Claim, change: Change) -> None:
    if claim.slot:
        raise Unavailable("A MIG instance cannot be resized. Start again with another share.")
    if claim.gang or any(amount and amount.count > 1 for amount in (change.size, change.limit)):
        raise BadInput(
            "A resize cannot change how many GPUs you have, because programs count them as they "
            "start. Start a new server or job with the number that you need."
        )
    if claim.deferred or not (claim.job or claim.guarantee or claim.server):
        raise Unavailable(
            f"The share {claim.id} only borrows memory now. Resize it once it has a guarantee."
        )
    if change.limit and not change.burst:
        raise BadInput("--limit and --no-burst both set the limit. Give one of them.")


def resized(
    gpu: Gpu, claim: Claim, most: Sizes, change: Change, shown: Sizes | None = None
) -> Claim:
    """Return the claim with its new share. What it holds above that share, it now borrows.

    A borrowing server only awaits its new guarantee, like the others in the line. `shown` is the
    ceiling that people see, if this caller may go past that.
    """
    _check_resizable(claim, change)
    wanted = _changed(gpu, sizes_now(claim), shown or most, change)
    if wanted.size > gpu.usable:
        raise BadInput(
            f"{format_size(wanted.size)} is more than the {format_size(gpu.usable)} that this GPU "
            "has. Ask for less, or for 1 to get all of it."
        )
    _check_ceiling(wanted, most, "it was submitted with" if claim.job else "your profiles allow")
    if wanted.size > wanted.limit:
        raise BadInput(
            f"The share of {format_size(wanted.size)} is above its limit of "
            f"{format_size(wanted.limit)}. Raise the limit, or ask for less."
        )
    if (wanted.size or wanted.limit) <= gpu.context:
        raise BadInput(
            f"{format_size(wanted.size or wanted.limit)} leaves no room for data, because a "
            f"process's CUDA context takes {format_size(gpu.context)}. Ask for at least "
            f"{format_size(2 * gpu.context)}."
        )
    return replace(
        claim,
        guarantee=claim.guarantee and wanted.size,
        awaited=wanted.size if claim.is_borrowing_server else 0,
        limit=wanted.limit,
        compute=wanted.compute,
        reservation=claim.reservation and wanted.size,
        # A larger reservation has to be made afresh, like any other.
        reserved=claim.reserved and wanted.size <= claim.reservation,
    )


def _no_room(state: State, gpu: Gpu, after: Claim, now: float) -> Unavailable:
    others = [claim for claim in state.claims_on(gpu) if claim.id != after.id]
    available = unpromised(gpu, others, bool(after.fixed))
    if after.guarantee <= available:
        check_ram(
            state, replace(state, claims=(*(c for c in state.claims if c.id != after.id), after))
        )
        return too_little_time(after.compute_guarantee, unpromised_time(others))
    cause = f"This GPU has only {format_size(available)} left to guarantee to you."
    unbound = replace(after, floats=True, processes=())
    if (
        after.server
        and after.processes
        and find_home(state, unbound, open_gpus(state, unbound), now)
    ):
        pids = ", ".join(str(process.pid) for process in after.processes[:5])
        return Unavailable(
            f"{cause} Another GPU has room, but a process that has used CUDA cannot change GPUs. "
            f"Save your work, restart the kernels that use the GPU (process {pids}), "
            "and resize again."
        )
    return Unavailable(f"{cause} Ask for less, or try again when a server has stopped.")


def room_to_grow(
    state: State, gpu: Gpu, before: Claim, after: Claim, now: float
) -> list[StandingAction]:
    """Return what must be done before a claim can have its new share, or refuse that."""
    grows = after.guarantee > before.promised or after.compute_guarantee > before.compute_guarantee
    if not grows:
        return []
    actions = find_home(state, after, open_gpus(state, after) or [gpu], now)
    if actions is None:
        raise _no_room(state, gpu, after, now)
    return actions
