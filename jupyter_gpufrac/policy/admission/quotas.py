"""What a user who is not an admin may hold, and which accounts are one user."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any

from ...common.share_fields import check_keys
from ...common.units import format_duration
from ...errors import BadInput, Forbidden, TooMuch

EVERYONE = "*"
TOGETHER = "together"


@dataclass(frozen=True)
class Quota:
    """What one user may have, or what they ask to have."""

    guarantee: float = 0  # in GPUs, as is `compute`
    compute: float = 0
    priority: int = 0
    total: float = math.inf  # all their guarantees, those from the hub and from a login too
    jobs: int = 1000  # that have not ended


_KEYS = tuple(field.name for field in fields(Quota))
Given = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Quotas:
    """The quotas of users and of groups, with just the keys that the administrator gave."""

    users: Given
    groups: Given

    def of(self, user: str, groups: Collection[str] = ()) -> Quota:
        """A user's own keys come first, then the most that any group has, and then everyone's."""
        theirs = [self.groups[name] for name in groups if name in self.groups]
        best = {
            key: max(values) for key in _KEYS if (values := [g[key] for g in theirs if key in g])
        }
        return Quota(**{**self.users.get(EVERYONE, {}), **best, **self.users.get(user, {})})

    def shared_by(self, groups: Collection[str]) -> dict[str, float]:
        """Return those of the groups whose members' guarantees are bounded together."""
        bounded = (name for name in groups if TOGETHER in self.groups.get(name, ()))
        return {name: self.groups[name][TOGETHER] for name in bounded}


def _checked(configured: Mapping[Any, Any], setting: str, keys: Collection[str]) -> Given:
    for name, given in configured.items():
        if not isinstance(given, dict):
            raise BadInput(f"{setting}[{name!r}] must be a dict, such as {{'guarantee': 0.5}}.")
        check_keys(given, keys, f"a key of {setting}")
        for key, value in given.items():
            if type(value) not in (int, float) or not 0 <= value < 2**31:
                raise BadInput(
                    f"{setting}[{name!r}] has {key} {value!r}. Give a number, 0 or more."
                )
    return {str(name): dict(given) for name, given in configured.items()}


def parse_quotas(users: Mapping[Any, Any], groups: Mapping[Any, Any]) -> Quotas:
    """Check `Broker.quotas` and `Broker.group_quotas`."""
    return Quotas(
        _checked(users, "Broker.quotas", _KEYS),
        _checked(groups, "Broker.group_quotas", (*_KEYS, TOGETHER)),
    )


def parse_accounts(configured: Mapping[Any, Any]) -> dict[str, str]:
    """Check `Broker.accounts`."""
    for account, user in configured.items():
        texts = isinstance(account, str) and isinstance(user, str) and account and user
        if not (texts and user.count("*") <= account.count("*") <= 1):
            raise BadInput(
                f"Broker.accounts has {account!r}: {user!r}. Give an account and its user's name, "
                "as in {'u1042': 'teacher'}, or a pattern, as in {'jupyter-*': '*'}."
            )
    return dict(configured)


def user_of(account: str, accounts: Mapping[str, str]) -> str:
    """Return the user whom a Unix account stands for."""
    if account in accounts:
        return accounts[account]
    for pattern, user in accounts.items():
        if match := re.fullmatch(re.escape(pattern).replace(r"\*", "(.+)"), account):
            return user.replace("*", match[1])
    return account


def check_total(quota: Quota, total: float) -> None:
    """Refuse guarantees that add up to more than a user's total, in GPUs."""
    if round(total, 6) > quota.total:
        raise Forbidden(
            f"That would bring your guarantees to {total:.3g} of a GPU, above your quota of "
            f"{quota.total:.3g} for servers, logins and jobs together. Stop something first."
        )


def check_together(group: str, most: float, total: float) -> None:
    """Refuse guarantees that add up to more than a group's members may have, in GPUs."""
    if round(total, 6) > most:
        raise Forbidden(
            f"That would bring the guarantees of the group {group!r} to {total:.3g} of a GPU, "
            f"above its quota of {most:.3g}. Ask for less, or try again when a server has stopped."
        )


def check(quota: Quota, wanted: Quota) -> None:
    """Refuse what is beyond a quota. `wanted` is all that the user would then have."""
    if wanted.guarantee and not quota.guarantee:
        raise Forbidden(
            "Only the hub and administrators can give out guarantees on this node. Start your "
            "server from the hub, leave out --guaranteed to borrow, or ask your administrator for "
            "a quota."
        )
    for name in ("guarantee", "compute"):
        total = getattr(wanted, name)
        most = getattr(quota, name)
        if round(total, 6) > most:
            raise Forbidden(
                f"That would bring your {name} to {total:.3g} of a GPU, above your quota of "
                f"{most:.3g}. Ask for less, or stop something first."
            )
    if wanted.priority > quota.priority:
        raise Forbidden(
            f"Priority {wanted.priority} is above the {quota.priority} that you may set. Leave it "
            "out, or ask your administrator."
        )
    if wanted.jobs > quota.jobs:
        raise TooMuch(
            f"You would then have {wanted.jobs} jobs that have not ended, and you may have "
            f"{quota.jobs}. Submit fewer, or wait for some to end."
        )


def time_limit_for(asked: float | None, most: float, admin: bool) -> float | None:
    """Return a job's time limit, given what it asks for and the node's maximum."""
    if asked is not None and asked <= 0:
        raise BadInput(
            "A time limit must be more than 0 seconds. Give one such as 2h, or leave it out."
        )
    if asked and most and asked > most and not admin:
        raise Forbidden(f"A job may run for {format_duration(most)} at most here. Ask for less.")
    return float(asked or most) or None


def keep_for(asked: float, most: float) -> float:
    """Return for how long a claim may be kept, given what its owner asks for."""
    if asked and not most:
        raise Forbidden("Your profile does not let you keep idle memory. Ask your administrator.")
    return min(asked, most)


def no_longer_than(asked: float | None, usual: float) -> float | None:
    """Cap a time that a user has asked for, so that it gains them nothing over others."""
    return None if asked is None else max(0, min(asked, usual))
