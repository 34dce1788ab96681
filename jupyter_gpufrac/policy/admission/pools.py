"""Pools of GPUs: how the admin writes them, and which of them a share may go to."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...common.share_fields import check_keys
from ...common.units import format_size
from ...errors import BadInput, GPUFracError, Unavailable
from ..model.share import Share
from ..model.state import DEFAULT_POOL, Claim, Gpu, State
from .guarantees import admit, admit_several, check_share, suits

MOST_OVERCOMMIT = 100


@dataclass(frozen=True)
class Pool:
    """A named set of GPUs."""

    name: str
    overcommit: float
    gpus: tuple[str, ...] = ()  # indices or UUIDs; the default pool has the rest


def _overcommit(value: Any, where: str) -> float:
    if type(value) not in (int, float) or not 1 <= value <= MOST_OVERCOMMIT:
        raise BadInput(
            f"{where} is {value!r}. Give a number from 1 to {MOST_OVERCOMMIT}: how many times over "
            "each GPU may be guaranteed."
        )
    return float(value)


def parse_pools(configured: Mapping[Any, Any], overcommit: object) -> list[Pool]:
    """Check `Broker.pools`, and return the pools with the default one first."""
    pools = [Pool(DEFAULT_POOL, _overcommit(overcommit, "Broker.overcommit"))]
    for name, given in configured.items():
        where = f"Broker.pools[{name!r}]"
        if name == DEFAULT_POOL or not (isinstance(name, str) and name):
            raise BadInput(
                f"{where} needs another name, because {DEFAULT_POOL!r} is the pool of all GPUs "
                "that are in no other pool."
            )
        keys = given if isinstance(given, dict) else {}
        check_keys(keys, ("gpus", "overcommit"), f"a key of {where}")
        gpus = keys.get("gpus")
        if not (isinstance(gpus, list | tuple | set | range) and gpus):
            raise BadInput(f"{where} must be a dict, such as {{'gpus': [0, 1], 'overcommit': 4}}.")
        factor = _overcommit(given.get("overcommit", overcommit), f"The overcommit of {where}")
        pools.append(Pool(name, factor, tuple(map(str, gpus))))
    return pools


def assign(pools: list[Pool], names: Mapping[str, str], indices: str) -> dict[str, Pool]:
    """Return each GPU's pool, by UUID. `names` gives the UUID for an index or a UUID."""
    found: dict[str, Pool] = {}
    for pool, name in [(each, name) for each in pools for name in each.gpus]:
        if name not in names:
            raise BadInput(
                f"The pool {pool.name!r} names GPU {name!r}, which this broker does not manage. "
                f"Choose from {indices}."
            )
        other = found.setdefault(names[name], pool)
        if other is not pool:
            raise BadInput(
                f"GPU {name} is in the pools {other.name!r} and {pool.name!r}. Choose one."
            )
    return {uuid: found.get(uuid, pools[0]) for uuid in names.values()}


def check_backing(in_pool: Collection[tuple[int, float]], ram: int) -> None:
    """Refuse an overcommit that RAM cannot back. Each GPU is its usable memory and overcommit."""
    needed = sum(int(usable * factor) for usable, factor in in_pool if factor > 1)
    if needed > ram:
        most = int(10 * ram / sum(usable for usable, factor in in_pool if factor > 1)) / 10
        raise BadInput(
            f"That overcommit needs {format_size(needed)} of host RAM, to park every guarantee, "
            f"and this machine has {format_size(ram)}. Set it to {max(1, most):g} or less, or "
            "add RAM."
        )


def gpus_of_pool(state: State, pool: str) -> list[Gpu]:
    """Return a pool's GPUs, or refuse a name that is not known."""
    if in_pool := [gpu for gpu in state.gpus if gpu.pool == pool]:
        return in_pool
    names = ", ".join(sorted({gpu.pool for gpu in state.gpus}))
    raise BadInput(f"There is no pool {pool[:60]!r} on this node. Choose from {names}.")


def open_to(state: State, pool: str, groups: Collection[str]) -> list[Gpu]:
    """Return the GPUs that a share may go to, given its pool and its user's groups."""
    if pool:
        return gpus_of_pool(state, pool)
    return [g for g in state.gpus if not g.by_name or any(name in groups for name in g.booked_for)]


def as_booked_by(state: State, pool: str, group: str) -> State:
    """Return the state as it will be once this group's booking of the pool is the next."""
    uuids = {gpu.uuid for gpu in gpus_of_pool(state, pool)}

    def then(claim: Claim) -> Claim:
        if claim.gpu not in uuids or not claim.group:
            return claim
        guarantee = claim.guarantee + claim.deferred if claim.group == group else 0
        return replace(claim, guarantee=guarantee)

    return replace(state, claims=tuple(map(then, state.claims)))


def tiers(
    state: State, share: Share, pool: str, groups: Collection[str]
) -> Iterator[tuple[State, list[Gpu], str]]:
    """Yield the sets of GPUs that could guarantee a share, from the first choice to the last.

    Each comes with the group whose booking it is under, if any, and the state during that booking.
    """
    in_pool = gpus_of_pool(state, pool) if pool else state.gpus
    check_share(in_pool, share)
    booked = {g.pool: name for g in in_pool for name in reversed(g.booked_for) if name in groups}
    choices = [(gpus_of_pool(state, name), group) for name, group in booked.items()]
    choices += [([gpu for gpu in in_pool if not gpu.booked_for and (pool or not gpu.by_name)], "")]
    for among, group in choices:
        if any(suits(gpu, share) for gpu in among):
            yield as_booked_by(state, among[0].pool, group) if group else state, among, group


def admit_among(state: State, share: Share, among: Collection[Gpu]) -> tuple[Gpu, ...]:
    """Return those of these GPUs that will guarantee a share, or refuse it."""
    if share.size.count > 1:
        return admit_several(state, share, among)
    return (admit(state, share, among),)


def admit_to_pool(
    state: State, share: Share, pool: str, groups: Collection[str]
) -> tuple[tuple[Gpu, ...], str]:
    """Return the GPUs for a new guarantee, and the group whose booking it falls under, if any."""
    refusals: list[GPUFracError] = []
    for then, among, group in tiers(state, share, pool, groups):
        try:
            return admit_among(then, share, among), group
        except Unavailable as refusal:
            refusals.append(refusal)
    if refusals:
        raise refusals[0]
    raise Unavailable(
        "Every GPU that could hold this share is booked or set aside for others. You can still "
        "borrow there with `gpufrac submit`, or ask your administrator."
    )
