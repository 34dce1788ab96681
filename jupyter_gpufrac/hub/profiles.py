"""GPU profiles: plain data from the hub's config, checked, and who may choose which."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..common.share_fields import (
    FIELDS,
    Kind,
    ShareRequest,
    check_keys,
    checked,
    read_share,
)
from ..errors import BadInput, Forbidden
from ..policy.model.share import Share, share_in_profile


class Key(NamedTuple):
    """A key that only a hub's profile has: the types that it takes, and its help."""

    types: tuple[type, ...]
    about: str


_OWN_KEYS = {
    "slug": Key((str,), "The profile's name in the spawn option `gpu_profile`. It is required."),
    "display_name": Key((str,), "The profile's title on the form. The default is its slug."),
    "description": Key((str,), "Text to show under the title. By default there is none."),
    "default": Key(
        (bool,),
        "If True, this is the default profile. Otherwise the first in the list is. The form "
        "selects it until a user has chosen another.",
    ),
    "groups": Key(
        (list, tuple, set),
        "A list of hub groups. Only their members may choose the profile. By default everyone may.",
    ),
}
# Every key of a profile, with its help. A profile with no guarantee has no GPU.
KEYS = {name: key.about for name, key in _OWN_KEYS.items()} | {f.setting: f.help for f in FIELDS}

BOOKING = "your-booking"  # the slug of `booking_profile`
DEFAULT_PROFILES = [
    {"slug": "quarter", "display_name": "0.25 guaranteed", "gpu_guarantee": 0.25},
    {"slug": "half", "display_name": "0.5 guaranteed", "gpu_guarantee": 0.5, "default": True},
    {"slug": "whole", "display_name": "A whole GPU", "gpu_guarantee": 1},
    {"slug": "cpu", "display_name": "No GPU"},
]


@dataclass(frozen=True)
class Profile:
    """One choice on the spawn form. Without a share, it has no GPU."""

    slug: str
    display_name: str
    description: str
    default: bool
    groups: frozenset[str] | None  # None is everyone
    share: Share | None
    request: ShareRequest  # what the broker is asked for

    @property
    def pool(self) -> str:
        return str(self.request.get("pool", ""))

    @property
    def bursts(self) -> bool:
        return self.share is not None and self.share.limit != self.share.size


def _parse(raw: dict[str, Any]) -> Profile:
    check_keys(raw, KEYS, "a profile key")
    for name, key in _OWN_KEYS.items():
        if raw.get(name) is not None and type(raw[name]) not in key.types:
            raise BadInput(f"{name} is {raw[name]!r}. Make it a {key.types[0].__name__}.")
    if not raw.get("slug"):
        raise BadInput("It has no slug. Give it a short name, such as 'small'.")
    request = read_share(raw, by="setting")
    groups = raw.get("groups")
    return Profile(
        slug=raw["slug"],
        display_name=raw.get("display_name") or raw["slug"],
        description=raw.get("description") or "",
        default=bool(raw.get("default")),
        groups=None if groups is None else frozenset(map(str, groups)),
        share=share_in_profile(request),
        request=request,
    )


def parse_profiles(configured: object) -> list[Profile]:
    """Check `GPUFracMixin.gpu_profiles`. An error names the profile and the key."""
    if not (isinstance(configured, list | tuple) and configured):
        raise BadInput("GPUFracMixin.gpu_profiles must be a list of at least one dict.")
    profiles: dict[str, Profile] = {}
    for number, raw in enumerate(configured, 1):
        try:
            if not isinstance(raw, dict):
                raise BadInput("Make it a dict, such as {'slug': 'small', 'gpu_guarantee': 0.25}.")
            profile = _parse(raw)
            if profile.slug in profiles:
                raise BadInput(
                    f"An earlier profile has the slug {profile.slug!r}. Rename one of them."
                )
        except BadInput as error:
            raise BadInput(f"GPUFracMixin.gpu_profiles, profile {number}: {error}") from None
        profiles[profile.slug] = profile
    return list(profiles.values())


def booking_profile(amount: str) -> Profile:
    """Return the profile that a user is offered while they have this much booked."""
    about = (
        "This memory is guaranteed until your booking ends. After that, your server keeps running "
        "and borrows memory."
    )
    raw = {"slug": BOOKING, "display_name": "Your booking", "description": about, "default": True}
    return _parse(raw | {"gpu_guarantee": amount, "release_after": 0})


def open_to(profiles: list[Profile], groups: Collection[str]) -> list[Profile]:
    """Return the profiles that a member of these groups may choose."""
    allowed = [p for p in profiles if p.groups is None or not p.groups.isdisjoint(groups)]
    if not allowed:
        raise Forbidden(
            "You are not in a group that has a GPU profile. "
            "Ask your administrator to add you to one."
        )
    return allowed


def default_of(profiles: list[Profile]) -> Profile:
    """Return the profile that is chosen when none is named."""
    return next((profile for profile in profiles if profile.default), profiles[0])


def choose(allowed: list[Profile], slug: object) -> Profile:
    """Return the profile with this slug, or the default if there is no slug."""
    if slug is None:
        return default_of(allowed)
    for profile in allowed:
        if profile.slug == slug:
            return profile
    slugs = ", ".join(profile.slug for profile in allowed)
    raise BadInput(f"You have no GPU profile called {repr(slug)[:60]}. Choose one of: {slugs}.")


def may_burst(option: object) -> bool:
    """Read the spawn option `gpu_burst`, from JSON, a form or a query."""
    return option is None or bool(checked(Kind.FLAG, "gpu_burst", option))


def may_borrow(option: object) -> bool:
    """Read the spawn option `gpu_borrow`, likewise."""
    return option is not None and bool(checked(Kind.FLAG, "gpu_borrow", option))
