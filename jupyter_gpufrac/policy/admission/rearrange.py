"""Makes room for a guarantee on GPUs that seem full.

There are two ways. A claim with no CUDA process can be relocated to a GPU of the same model and
pool, which costs its owner nothing. And a server that has been unused for its `release_after` can
give up its guarantee. Relocation is always tried first, and as few guarantees lapse as possible.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from ..model.actions import Lapse, Relocate, StandingAction
from ..model.state import NEVER, Claim, Gpu, State, changed
from .guarantees import has_ram_for, is_overfull, owed_ram, unpromised


class Rearrangement(NamedTuple):
    """The actions that make some room. Of two, the one with the lower `cost` is preferred."""

    actions: tuple[StandingAction, ...] = ()
    lapses: int = 0
    last_used: float = NEVER  # the latest use of any guarantee that lapses

    @property
    def cost(self) -> tuple[float, ...]:
        return self.lapses, self.last_used, len(self.actions)


def family_of(state: State, gpu: Gpu) -> list[Gpu]:
    """Return the GPUs among which a claim on this one may be relocated, and this one first."""
    alike = (g for g in state.gpus if (g.name, g.pool) == (gpu.name, gpu.pool) and not g.mig)
    return sorted(alike, key=lambda other: other.uuid != gpu.uuid)


def may_receive(gpu: Gpu, claim: Claim) -> bool:
    """Say whether a claim could be relocated to a GPU of its family, if there were room."""
    can_keep_promises = not gpu.drained and (gpu.may_park or gpu.uuid == claim.gpu)
    return can_keep_promises and claim.limit <= gpu.usable * claim.count


def unused_since(claim: Claim) -> float:
    """Return since when a claim's guarantee has been of no use to its owner."""
    return max(claim.worked_at, claim.standing_since)


def wants_the_gpu(claim: Claim) -> bool:
    """Say whether one of a claim's processes is waiting for the GPU."""
    return any(p.want or p.pinning or p.woken_at is not None for p in claim.processes)


def could_borrow(claim: Claim, gpu: Gpu, now: float) -> bool:
    """Say whether all that a claim holds could be taken back, if it had no guarantee."""
    on_gpu = (p for p in claim.processes if p.held)
    stays = any(p.pinned or p.stuck_until > now or p.held > p.host_ram for p in on_gpu)
    return bool(claim.guarantee) and gpu.may_park and not (stays or claim.slot)


def is_abandoned(claim: Claim, now: float) -> bool:
    """Say whether a server has been unused for so long that its guarantee may lapse."""
    unused = now - unused_since(claim) >= claim.release_after and now >= claim.kept_until
    return claim.server and unused and not wants_the_gpu(claim)


def _repack(
    gpus: Sequence[Gpu], claims: Sequence[Claim], crowded: Collection[str], afresh: bool
) -> list[Claim] | None:
    """Place the claims that float, or return None if they do not fit.

    Only those on the crowded GPUs are moved, unless all are packed `afresh`.
    """
    by_uuid = {gpu.uuid: gpu for gpu in gpus}
    on: dict[str, list[Claim]] = defaultdict(list)
    loose: list[Claim] = []
    for claim in claims:
        may_go = claim.gpu in crowded or (afresh and not by_uuid[claim.gpu].drained)
        (loose if claim.floats and claim.guarantee and may_go else on[claim.gpu]).append(claim)
    if any(is_overfull(by_uuid[uuid], on[uuid]) for uuid in crowded):
        return None

    def fits(claim: Claim, gpu: Gpu) -> bool:
        there = on[gpu.uuid]
        is_new_there = all(other.id != claim.id for other in there)
        return may_receive(gpu, claim) and is_new_there and not is_overfull(gpu, [*there, claim])

    homeless: list[Claim] = []
    for claim in sorted(loose, key=lambda claim: -claim.guarantee):
        stays = not afresh and fits(claim, by_uuid[claim.gpu])
        (on[claim.gpu] if stays else homeless).append(claim)
    for claim in homeless:
        roomy = [gpu for gpu in gpus if fits(claim, gpu)]
        if not roomy:
            return None
        tightest = min(roomy, key=lambda g: (unpromised(g, on[g.uuid]), g.uuid != claim.gpu))
        on[tightest.uuid].append(changed(claim, gpu=tightest.uuid))
    return [claim for there in on.values() for claim in there]


def _relocations(before: Iterable[Claim], after: Iterable[Claim]) -> list[Relocate]:
    old: dict[str, set[str]] = defaultdict(set)
    new: dict[str, list[str]] = defaultdict(list)
    for claim in before:
        old[claim.id].add(claim.gpu)
    for claim in after:
        new[claim.id].append(claim.gpu)
    return [Relocate(name, tuple(gpus)) for name, gpus in new.items() if set(gpus) != old[name]]


def with_ram_to_borrow(state: State, claims: Iterable[Claim], now: float) -> list[Claim]:
    """Keep those of these claims that could borrow, for as long as there is RAM to park them."""
    gpus = {gpu.uuid: gpu for gpu in state.gpus}
    spare_ram = state.host_ram - owed_ram(state)
    found: dict[str, Claim] = {}
    for claim in claims:
        ram = (claim.held_after_parks - claim.to_take_back) * claim.count
        has_ram = not ram or ram <= spare_ram
        if claim.id not in found and has_ram and could_borrow(claim, gpus[claim.gpu], now):
            found[claim.id] = claim
            spare_ram -= ram
    return list(found.values())


def make_room(
    state: State,
    crowded: Sequence[Gpu],
    now: float,
    newcomers: Sequence[Claim] = (),
    gives_way: Callable[[Claim, float], bool] = is_abandoned,
) -> Rearrangement | None:
    """Find how these GPUs could keep all their promises, or return None if they cannot.

    The newcomers are added where they say that they are, in place of any claim with the same id.
    Only the guarantees of claims for which `gives_way` is true may lapse.
    """
    gpus, uuids = family_of(state, crowded[0]), {gpu.uuid for gpu in crowded}
    names = {claim.id for claim in newcomers}
    others = [claim for gpu in gpus for claim in state.claims_on(gpu) if claim.id not in names]
    fixed = [changed(claim, floats=False) for claim in newcomers]
    capacity = sum(gpu.promisable for gpu in gpus)

    def without(lapsed: Iterable[Claim]) -> list[Claim] | None:
        gone = {claim.id for claim in lapsed}
        claims = [*fixed, *(changed(c, guarantee=0) if c.id in gone else c for c in others)]
        if sum(claim.promised for claim in claims) > capacity:
            return None
        packed = _repack(gpus, claims, uuids, afresh=False)
        return _repack(gpus, claims, uuids, afresh=True) if packed is None else packed

    willing = [claim for claim in others if gives_way(claim, now)]
    willing.sort(key=lambda claim: (claim.gpu not in uuids, unused_since(claim)))
    candidates = with_ram_to_borrow(state, willing, now)
    lapsed: list[Claim] = []
    if candidates and without(candidates) is None:
        return None
    while (packed := without(lapsed)) is None:
        if len(lapsed) == len(candidates):
            return None
        lapsed.append(candidates[len(lapsed)])
    for claim in reversed(lapsed[:-1]):
        fewer = [other for other in lapsed if other is not claim]
        if (found := without(fewer)) is not None:
            lapsed, packed = fewer, found
    family = {gpu.uuid for gpu in gpus}
    elsewhere = (claim for claim in state.claims if claim.gpu not in family)
    if not has_ram_for(state, changed(state, claims=(*elsewhere, *packed))):
        return None
    actions: list[StandingAction] = [Lapse(claim.id) for claim in lapsed]
    actions += _relocations([*fixed, *others], packed)
    return Rearrangement(tuple(actions), len(lapsed), max(map(unused_since, lapsed), default=NEVER))


def best_gpus(
    among: Sequence[Gpu], count: int, attempt: Callable[[tuple[Gpu, ...]], Rearrangement | None]
) -> tuple[tuple[Gpu, ...], Rearrangement] | None:
    """Choose so many GPUs of one model and pool, where `attempt` costs least."""
    found = []
    for family in dict.fromkeys((gpu.name, gpu.pool) for gpu in among):
        left = [gpu for gpu in among if (gpu.name, gpu.pool) == family]
        chosen: tuple[Gpu, ...] = ()
        while len(chosen) < count:
            options = [(gpu, way) for gpu in left if (way := attempt((*chosen, gpu)))]
            if not options:
                break
            gpu, best = min(options, key=lambda option: option[1].cost)
            chosen = (*chosen, gpu)
            left.remove(gpu)
        else:
            found.append((tuple(sorted(chosen, key=lambda gpu: gpu.usable)), best))
    return min(found, key=lambda option: option[1].cost, default=None)


def put_on(claim: Claim, gpus: Sequence[Gpu]) -> list[Claim]:
    """Return a claim as it would be on these GPUs, once for each."""
    return [changed(claim, gpu=gpu.uuid) for gpu in gpus]


def find_home(
    state: State, claim: Claim, among: Sequence[Gpu], now: float
) -> list[StandingAction] | None:
    """Return the actions that make room for a claim, as it is to be, on some of these GPUs."""
    found = best_gpus(
        among, claim.count, lambda gpus: make_room(state, gpus, now, put_on(claim, gpus))
    )
    if found is None:
        return None
    gpus, way = found
    uuids = tuple(gpu.uuid for gpu in gpus)
    stays = set(uuids) == set(claim.gang or [claim.gpu])
    return [*way.actions] if stays else [*way.actions, Relocate(claim.id, uuids)]


def open_gpus(state: State, claim: Claim) -> list[Gpu]:
    """Return the GPUs on which a claim could be given a guarantee: its own, unless it floats."""
    own = [gpu for gpu in state.gpus if gpu.uuid in (claim.gang or [claim.gpu])]
    if claim.floats and own:
        return [gpu for gpu in family_of(state, own[0]) if may_receive(gpu, claim)]
    return [gpu for gpu in own if not gpu.drained]
