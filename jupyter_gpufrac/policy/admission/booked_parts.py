"""Bookings of an amount, such as two GPUs for three days, for one user or one group.

Such a booking is given its GPUs when it is made. A server has no end time, so from then on that
much of them is guaranteed to nobody else. Bookings at different times share the same memory, which
belongs to the one that is on or comes next. Whatever its owner does not use is lent, as ever.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import tzinfo
from functools import lru_cache
from itertools import accumulate, takewhile

from ...errors import BadInput, Unavailable
from ..model.actions import Lapse, StandingAction
from ..model.share import Share
from ..model.state import BookedPart, Claim, Gpu, State
from .bookings import WEEK, Booking, in_the_way, names_of, spans, upcoming
from .guarantees import check_share, suits
from .pools import gpus_of_pool
from .rearrange import Rearrangement, best_gpus, is_abandoned, make_room


@lru_cache(256)
def _most_at_once(coming: tuple[tuple[float, float, Booking], ...], zone: tzinfo | None) -> int:
    """After the last of them has begun, the weekly ones only repeat themselves."""
    horizon = max(start for start, *_ in coming) + 2 * WEEK
    changes = []
    for first, _, booking in coming:
        for start, end in takewhile(lambda span: span[0] < horizon, spans(booking, first, zone)):
            changes += [(start, booking.size), (end, -booking.size)]
    return max(accumulate(change for _, change in sorted(changes)), default=0)


def parts_on(
    uuid: str, bookings: Iterable[Booking], now: float, zone: tzinfo | None
) -> tuple[BookedPart, ...]:
    """Return for whom parts of a GPU are kept now. `now` is a time of day."""
    coming = tuple(upcoming((b for b in bookings if uuid in b.gpus), now, zone))
    left, parts = _most_at_once(coming, zone) if coming else 0, []
    for start, _, booking in coming:
        if size := min(left, booking.size):
            parts.append(BookedPart(size, booking.user, booking.group, start <= now))
            left -= size
    return tuple(parts)


def _bookable(state: State, share: Share, pool: str) -> list[Gpu]:
    if share.isolated:
        raise BadInput("A MIG instance cannot be booked. Give an amount of an ordinary GPU.")
    gpus = gpus_of_pool(state, pool) if pool else state.gpus
    plain = [gpu for gpu in gpus if not (gpu.mig or gpu.booked_for or gpu.overcommit > 1)]
    if not plain:
        raise Unavailable(
            "An amount cannot be booked on these GPUs, because each is overcommitted, in MIG "
            "mode, or in a pool that a group has booked. Book a whole pool for a group instead."
        )
    check_share(plain, share)
    return [gpu for gpu in plain if suits(gpu, share) and not gpu.drained]


def _cannot_be_had(state: State, share: Share, gpus: Sequence[Gpu]) -> Unavailable:
    holders = [c for gpu in gpus for c in state.claims_on(gpu) if c.promised]
    causes = ["other bookings at that time"] * any(gpu.booked_parts for gpu in gpus)
    causes += [f"guarantees of {names_of(holders)} that cannot be taken back"] * bool(holders)
    return Unavailable(
        f"{share.size} cannot be booked, because of {' and '.join(causes) or 'drained GPUs'}. "
        "Book less, or choose another time."
    )


def book_amount(
    state: State,
    new: Booking,
    share: Share,
    others: Collection[Booking],
    make_borrowers: bool,
    clock: tuple[float, float, tzinfo | None],
) -> tuple[Booking, tuple[StandingAction, ...]]:
    """Return a booking with its GPUs, and what must be done to clear them; or refuse it.

    The pool of `new` only narrows the choice. `clock` is the steady time, the time of day, and the
    site's zone.
    """
    now, time_of_day, zone = clock

    def on(gpus: Sequence[Gpu]) -> Booking:
        size = min(share.size.of(gpu.usable) for gpu in gpus)
        return replace(new, pool="", gpus=tuple(gpu.uuid for gpu in gpus), size=size)

    def booked(gpu: Gpu, booking: Booking) -> Gpu:
        return replace(gpu, booked_parts=parts_on(gpu.uuid, [*others, booking], time_of_day, zone))

    def is_someone_elses(claim: Claim, now: float) -> bool:
        is_owners = BookedPart(0, new.user, new.group).is_for(claim.user, claim.groups)
        return claim.server and not is_owners

    def choose(by_force: bool) -> tuple[tuple[Gpu, ...], Rearrangement] | None:
        def attempt(gpus: tuple[Gpu, ...]) -> Rearrangement | None:
            after = {gpu.uuid: booked(gpu, on(gpus)) for gpu in gpus}
            then = replace(state, gpus=tuple(after.get(gpu.uuid, gpu) for gpu in state.gpus))
            gives_way = is_someone_elses if by_force else is_abandoned
            return make_room(then, list(after.values()), now, gives_way=gives_way)

        return best_gpus(among, share.size.count, attempt)

    def newly_kept(gpu: Gpu) -> tuple[int, int]:
        before, after = (sum(p.size for p in g.booked_parts) for g in (gpu, booked(gpu, on([gpu]))))
        return after - before, sum(claim.held for claim in state.claims_on(gpu))

    among = sorted(_bookable(state, share, new.pool), key=newly_kept)
    found = choose(by_force=False)
    if found is None:
        found = choose(by_force=True)
        if found is None:
            raise _cannot_be_had(state, share, among)
        if not make_borrowers:
            lapsing = {action.claim for action in found[1].actions if isinstance(action, Lapse)}
            raise in_the_way([claim for claim in state.claims if claim.id in lapsing])
    return on(found[0]), found[1].actions
