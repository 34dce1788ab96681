"""The kinds of field that a record has, and what has to follow when each of them changes."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cache
from itertools import count
from typing import Any, Generic, NamedTuple, TypeVar

T = TypeVar("T")
versions = count(1)


class Effect(NamedTuple):
    """What the store does when a field changes. It always tells the record's owner, too."""

    saves: bool
    plans: bool


def live(default: T, plans: bool = False) -> T:
    """Declare a field that is not stored. With `plans`, a change to it asks for a new plan."""
    return field(default=default, init=False, metadata={"effect": Effect(False, plans)})


def live_from(factory: Callable[[], T], plans: bool = False) -> T:
    """Declare a field that is not stored, and whose first value is made for each record."""
    return field(default_factory=factory, init=False, metadata={"effect": Effect(False, plans)})


def saved_with_moves(factory: Callable[[], T], plans: bool = False) -> T:
    """Declare a stored field that is written only by `Store.save`, or along with another."""
    return field(default_factory=factory, metadata={"effect": Effect(False, plans)})


def added(default: T, plans: bool = True) -> T:
    """Declare a stored field that format 1 did not begin with. See `ledger` for where it goes."""
    return field(default=default, metadata={"added": True, "effect": Effect(True, plans)})


@cache
def effects_of(kind: type) -> dict[str, Effect]:
    """Return the effect of each field. An ordinary field is saved at once, and asks for a plan."""
    return {f.name: f.metadata.get("effect", Effect(True, True)) for f in fields(kind)}


def from_stored(kind: type[T], value: T | dict[str, Any]) -> T:
    """Build a dataclass from the dict that the ledger holds for it.

    Keys that a later release has added are left out, so that an upgrade can be rolled back.
    """
    if not isinstance(value, dict):
        return value
    known = vars(kind)["__dataclass_fields__"]
    return kind(**{key: each for key, each in value.items() if key in known and known[key].init})


@dataclass(frozen=True, eq=False)
class Record:
    """What all records have in common.

    Only the store can change a record. Each change gives it a version that is new.
    """

    version: int = field(init=False, default_factory=lambda: next(versions))


class Cached(Generic[T]):
    """A value that was worked out from records, with the versions that they then had."""

    value: T
    version: object = None

    def keep(self, version: object, value: T) -> T:
        self.version = version
        self.value = value
        return value
