"""Chooses the GPUs for a new notebook server, whether it is to have a guarantee or to borrow."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from ...common.units import MiB
from ...errors import Unavailable
from ..model.actions import StandingAction
from ..model.share import Share
from ..model.state import Claim, Gpu, State
from .guarantees import alike, check_share, left_in_booking, sizes_on, suits
from .pools import admit_among, admit_to_pool, open_to, tiers
from .rearrange import Rearrangement, best_gpus, is_abandoned, make_room, put_on


@dataclass(frozen=True)
class Applicant:
    """Whom a new claim is for."""

    user: str
    groups: Sequence[str]
    key: str = ""  # a claim that has this key is replaced


@dataclass(frozen=True)
class Admission:
    """Where a new server goes, and what has to be done first."""

    gpus: tuple[Gpu, ...]
    group: str = ""  # whose booking of the pool it falls under
    actions: tuple[StandingAction, ...] = ()


def _is_booked_for(gpu: Gpu, who: Applicant) -> bool:
    return any(part.is_for(who.user, who.groups) for part in gpu.booked_parts)


def _as_seen_by(state: State, who: Applicant) -> State:
    """What is booked for someone is free, as far as they are concerned."""
    if not any(_is_booked_for(gpu, who) for gpu in state.gpus):
        return state

    def seen(gpu: Gpu) -> Gpu:
        others = (part for part in gpu.booked_parts if not part.is_for(who.user, who.groups))
        return replace(gpu, booked_parts=tuple(others))

    return replace(state, gpus=tuple(map(seen, state.gpus)))


def _by_rearranging(
    state: State, share: Share, among: Sequence[Gpu], who: Applicant, now: float
) -> Admission | None:
    def attempt(gpus: tuple[Gpu, ...]) -> Rearrangement | None:
        gang = tuple(gpu.uuid for gpu in gpus) if share.size.count > 1 else ()
        new = Claim("", "", *sizes_on(min(gpus, key=lambda gpu: gpu.usable), share), gang=gang)
        new = replace(new, compute=share.compute, user=who.user, groups=tuple(who.groups))
        return make_room(state, gpus, now, put_on(new, gpus))

    suited = [gpu for gpu in among if suits(gpu, share) and not gpu.drained]
    found = best_gpus(suited, share.size.count, attempt)
    return found and Admission(found[0], actions=found[1].actions)


def admit_server(state: State, share: Share, pool: str, who: Applicant, now: float) -> Admission:
    """Admit a guarantee, and make room for it if need be. Its user's booking is tried first."""
    seen = _as_seen_by(state, who)
    booked = {g.uuid for g in state.gpus if _is_booked_for(g, who) and pool in ("", g.pool)}
    own = [gpu for gpu in seen.gpus if gpu.uuid in booked and suits(gpu, share)]
    if len(own) >= share.size.count:
        with suppress(Unavailable):
            return Admission(admit_among(seen, share, own))
    try:
        return Admission(*admit_to_pool(seen, share, pool, who.groups))
    except Unavailable:
        if not any(claim.floats or is_abandoned(claim, now) for claim in state.claims):
            raise
        for then, among, group in tiers(state, share, pool, who.groups):
            if found := _by_rearranging(then, share, among, who, now):
                return replace(found, group=group)
        raise


def booked_amount(state: State, who: Applicant) -> str | None:
    """Return the largest share that a user's bookings could hold now, as one would type it."""
    left = {g: left_in_booking(g, state.claims_on(g), who.user, who.groups) for g in state.gpus}
    whole = [gpu for gpu in state.gpus if left[gpu] >= gpu.usable]
    if whole:
        return str(next(count for count in range(len(whole), 0, -1) if alike(whole, count)))
    most = max((size for gpu, size in left.items() if size > 2 * gpu.context), default=0)
    return f"{most // MiB}MiB" if most else None


def fits_in_booking(state: State, share: Share, who: Applicant) -> bool:
    """Say whether a user's bookings could hold this share now."""

    def has_room(gpu: Gpu) -> bool:
        left = left_in_booking(gpu, state.claims_on(gpu), who.user, who.groups)
        return suits(gpu, share) and share.size.of(gpu.usable) <= left

    return bool(alike(filter(has_room, state.gpus), share.size.count))


def admit_borrower(state: State, share: Share, pool: str, who: Applicant) -> Admission:
    """Choose where a server with no guarantee begins, or refuse it."""
    among = open_to(state, pool, who.groups)
    check_share(among or state.gpus, share)

    def crowding(gpu: Gpu) -> tuple[bool, int]:
        is_for_others = bool(gpu.booked_for) and not set(gpu.booked_for) & set(who.groups)
        return is_for_others, sum(c.promised + c.awaited for c in state.claims_on(gpu))

    usable = [gpu for gpu in among if suits(gpu, share) and gpu.may_park and not gpu.drained]
    gpus = alike(sorted(usable, key=crowding), share.size.count)
    if not gpus:
        raise Unavailable(
            "There is no GPU on which this server could borrow. Each is being drained, or parking "
            "has stopped on it. Try again later, or ask your administrator."
        )
    return Admission(gpus, next((name for name in gpus[0].booked_for if name in who.groups), ""))
