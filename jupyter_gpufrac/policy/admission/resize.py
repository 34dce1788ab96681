"""How the share of a running claim may change: down freely, and up as far as it began."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...common.share_fields import ShareRequest
from ...common.units import format_size
from ...errors import BadInput, Forbidden, Unavailable
from ..model.share import Amount, Compute, checked, parse_amount, parse_priority, parse_time
from ..model.state import Claim, Gpu
from .guarantees import too_little_time, unpromised, unpromised_time


@dataclass(frozen=True)
class Sizes:
    """A share on one GPU. `size` is a guarantee, or what an ordinary job borrows."""

    size: int
    limit: int
    compute: Compute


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
        raise BadInput("Nothing is to be changed. Give --gpu, --limit or another option.")
    return change


def _size(amount: Amount, gpu: Gpu, most: int) -> int:
    """People type the ceiling as it was shown to them, which may have been rounded."""
    size = amount.of(gpu.usable)
    return most if format_size(size) == format_size(most) else size


def _changed(gpu: Gpu, now: Sizes, most: Sizes, change: Change) -> Sizes:
    """A limit that equals its guarantee follows it, so a share stays strict if it was."""
    size = _size(change.size, gpu, most.size) if change.size else now.size
    limit = size if now.limit == now.size or not change.burst else now.limit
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
    pairs = {
        "share": (wanted.size, most.size, format_size),
        "limit": (wanted.limit, most.limit, format_size),
        "compute share": (wanted.compute.share or 0, most.compute.share or 0, "{:.4g}".format),
        "compute limit": (wanted.compute.limit, most.compute.limit, "{:.4g}".format),
        "priority": (wanted.compute.priority, most.compute.priority, str),
    }
    for name, (value, allowed, show) in pairs.items():
        if value > allowed:
            raise Forbidden(
                f"A {name} of {show(value)} is above the {show(allowed)} that {source}. "  # type: ignore[operator]
                "Ask for less, or start again with a larger share."
            )


def require_no_compute(compute: Compute) -> None:
    """Refuse what cannot be enforced while the gate is off."""
    if compute != Compute():
        raise Unavailable(
            "Compute shares, limits and priorities need the gate, which is off on this node. "
            "Leave them out, or ask your admin."
        )


def _check_resizable(claim: Claim, change: Change) -> None:
    if claim.slot:
        raise Unavailable("A MIG instance cannot be resized. Start again with another share.")
    if claim.gang or any(amount and amount.count > 1 for amount in (change.size, change.limit)):
        raise BadInput("Several GPUs are granted all together, and not by a resize. Start anew.")
    if not (claim.job or claim.guarantee):
        raise Unavailable(f"Claim {claim.id} only borrows now. Resize it once it has a guarantee.")
    if change.limit and not change.burst:
        raise BadInput("A limit and --no-burst both set the limit. Give one of them.")


def resize(gpu: Gpu, claim: Claim, others: Sequence[Claim], most: Sizes, change: Change) -> Claim:
    """Return the claim with its new share. What it holds above that share, it now borrows."""
    _check_resizable(claim, change)
    now = Sizes(claim.guarantee or claim.reservation, claim.limit, claim.compute)
    wanted = _changed(gpu, now, most, change)
    _check_ceiling(wanted, most, "it was submitted with" if claim.job else "its profile allows")
    if wanted.size > wanted.limit:
        raise BadInput(
            f"The share of {format_size(wanted.size)} is above its limit of "
            f"{format_size(wanted.limit)}. Raise the limit, or ask for less."
        )
    if wanted.size <= gpu.context:
        raise BadInput(
            f"{format_size(wanted.size)} leaves nothing beside a CUDA context of "
            f"{format_size(gpu.context)}. Ask for at least {format_size(2 * gpu.context)}."
        )
    after = replace(
        claim,
        guarantee=claim.guarantee and wanted.size,
        limit=wanted.limit,
        compute=wanted.compute,
        reservation=claim.reservation and wanted.size,
        # A larger reservation has to be made afresh, like any other.
        reserved=claim.reserved and wanted.size <= claim.reservation,
    )
    available = unpromised(gpu, others, bool(claim.fixed))
    if after.guarantee > max(claim.guarantee, claim.pinned, available):
        raise Unavailable(
            f"This GPU has only {format_size(available)} left to guarantee to you. "
            "Ask for less, or try again when a server has stopped."
        )
    left = unpromised_time(others)
    if round(after.compute_guarantee, 9) > left:
        raise too_little_time(after.compute_guarantee, left)
    return after
