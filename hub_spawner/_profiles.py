"""GPU profiles: plain data from the hub's config, checked, and who may choose which."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from jupyter_gpufrac.clients.options import as_text
from jupyter_gpufrac.errors import BadInput, Forbidden
from jupyter_gpufrac.policy.model.keys import SHARE_KEYS, check_keys
from jupyter_gpufrac.policy.model.share import Share, parse_share


class Key(NamedTuple):
    types: tuple[type, ...]
    about: str


_AMOUNT, _SECONDS = (int, float, str), (int, float)
KEYS = {
    "slug": Key((str,), "Its name in the spawn option `gpu_profile`. Only this key is needed."),
    "display_name": Key((str,), "Its title on the form."),
    "description": Key((str,), "Text for the form."),
    "default": Key((bool,), "It is chosen when none is named; else the first is."),
    "groups": Key((list, tuple, set), "Only members of these hub groups may choose it."),
    "gpu_guarantee": Key(_AMOUNT, "The memory that it always gets. Without it, it sees no GPU."),
    "gpu_limit": Key(_AMOUNT, "What it may grow to while there is room. By default, no more."),
    "compute_guarantee": Key(_AMOUNT, "Its least part of the GPU's time. A GPU has 1 in all."),
    "compute_limit": Key(_AMOUNT, "Its greatest part of the GPU's time."),
    "priority": Key((int,), "A higher one gets the GPU's time first."),
    "gpu_model": Key((str,), "Words of the GPU's name, such as 'a100'."),
    "isolated": Key((bool,), "It gets the smallest MIG instance that holds its guarantee."),
    "mig_profile": Key((str,), "A MIG profile, such as '1g.5gb', in place of `gpu_guarantee`."),
    "gpu_pool": Key((str,), "One of `Broker.pools`, or 'default'."),
    "idle_after": Key(_SECONDS, "Seconds, in place of the broker's."),
    "max_keep": Key(_SECONDS, "Seconds, in place of the broker's."),
}

DEFAULT_PROFILES = [
    {"slug": "quarter", "display_name": "0.25 guaranteed", "gpu_guarantee": 0.25},
    {"slug": "half", "display_name": "0.5 guaranteed", "gpu_guarantee": 0.5, "default": True},
    {"slug": "whole", "display_name": "A whole GPU", "gpu_guarantee": 1},
    {"slug": "cpu", "display_name": "No GPU"},
]


@dataclass(frozen=True)
class Profile:
    slug: str
    display_name: str
    description: str
    default: bool
    groups: frozenset[str] | None  # None is everyone
    share: Share | None
    pool: str | None
    idle_after: float | None
    max_keep: float | None

    @property
    def request(self) -> dict[str, Any]:
        assert self.share
        compute = self.share.compute
        named = self.share.size.profile or None
        return {"isolated": self.share.isolated} | as_text(
            size=None if named else self.share.size,
            limit=None if named else self.share.limit,
            mig=named,
            compute=compute.share,
            compute_limit=compute.limit,
            priority=compute.priority,
            pool=self.pool,
            model=self.share.model or None,
        )

    @property
    def bursts(self) -> bool:
        return self.share is not None and self.share.limit != self.share.size


def _parse(raw: dict[str, Any]) -> Profile:
    check_keys(raw, KEYS, "a profile key")
    for key, value in raw.items():
        if value is not None and type(value) not in KEYS[key].types:
            raise BadInput(f"{key} is {value!r}. Make it a {KEYS[key].types[0].__name__}.")
    guarantee, groups = raw.get("gpu_guarantee", raw.get("mig_profile")), raw.get("groups")
    if not raw.get("slug"):
        raise BadInput("It has no slug. Give it a short name, such as 'small'.")
    for key in (*SHARE_KEYS, "gpu_pool"):
        if guarantee is None and raw.get(key) is not None and raw[key] is not False:
            raise BadInput(f"It has a {key} but no gpu_guarantee. Add one.")
    for key in ("idle_after", "max_keep"):
        if not 0 <= (raw.get(key) or 0) < math.inf:
            raise BadInput(f"{key} is {raw[key]}. Give seconds, 0 or more.")
    return Profile(
        slug=raw["slug"],
        display_name=raw.get("display_name") or raw["slug"],
        description=raw.get("description") or "",
        default=bool(raw.get("default")),
        groups=None if groups is None else frozenset(map(str, groups)),
        share=None if guarantee is None else parse_share(*map(raw.get, SHARE_KEYS)),
        pool=raw.get("gpu_pool"),
        idle_after=raw.get("idle_after"),
        max_keep=raw.get("max_keep"),
    )


def parse_profiles(configured: object) -> list[Profile]:
    if not (isinstance(configured, list | tuple) and configured):
        raise BadInput("GPUFracMixin.gpu_profiles must be a list of at least one dict.")
    profiles: dict[str, Profile] = {}
    for number, raw in enumerate(configured, 1):
        try:
            if not isinstance(raw, dict):
                raise BadInput("Make it a dict, such as {'slug': 'small', 'gpu_guarantee': 0.25}.")
            profile = _parse(raw)
            if profile.slug in profiles:
                raise BadInput(f"An earlier one has the slug {profile.slug!r}. Rename one of them.")
        except BadInput as error:
            raise BadInput(f"GPUFracMixin.gpu_profiles, profile {number}: {error}") from None
        profiles[profile.slug] = profile
    return list(profiles.values())


def open_to(profiles: list[Profile], groups: Collection[str]) -> list[Profile]:
    allowed = [p for p in profiles if p.groups is None or not p.groups.isdisjoint(groups)]
    if not allowed:
        raise Forbidden("No GPU profile is open to you. Ask your admin to add you to a group.")
    return allowed


def default_of(profiles: list[Profile]) -> Profile:
    return next((profile for profile in profiles if profile.default), profiles[0])


def choose(allowed: list[Profile], slug: object) -> Profile:
    if slug is None:
        return default_of(allowed)
    for profile in allowed:
        if profile.slug == slug:
            return profile
    slugs = ", ".join(profile.slug for profile in allowed)
    raise BadInput(
        f"There is no GPU profile {repr(slug)[:60]} open to you. Choose one of: {slugs}."
    )


def may_burst(option: object) -> bool:
    """The spawn option `gpu_burst`, from JSON, a form or a query."""
    words = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
    if option is not None and str(option).lower() not in words:
        raise BadInput(f"gpu_burst is {repr(option)[:60]}. Make it true or false.")
    return words.get(str(option).lower(), True)
