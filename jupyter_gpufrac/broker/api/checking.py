"""Checks the body of a request against its declared type."""

from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints, is_typeddict

from ...errors import BadInput

T = TypeVar("T")
_NAMES = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    NoneType: "null",
}
_keys_of = cache(get_type_hints)


def _choices(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)


def _fits(kind: Any, value: object) -> bool:
    """Say whether a value has the right type, leaving aside what is inside it."""
    if kind is object:
        return True
    if isinstance(value, int | float) and not isinstance(value, bool):
        return kind in (type(value), float) and abs(value) < 2**53
    return type(value) is (dict if is_typeddict(kind) else get_origin(kind) or kind)


def _checked(declared: Any, value: Any, name: str) -> Any:
    kind = next((kind for kind in _choices(declared) if _fits(kind, value)), None)
    if kind is None:
        names = (_NAMES.get(get_origin(each) or each, "an object") for each in _choices(declared))
        raise BadInput(f"The request's {name} must be {' or '.join(names)}.")
    if is_typeddict(kind):
        keys = _keys_of(kind).items()
        return {key: _checked(inner, value.get(key), repr(key)) for key, inner in keys}
    if get_origin(kind) is list:
        return [_checked(get_args(kind)[0], each, f"{name}, in each item,") for each in value]
    if get_origin(kind) is dict:
        inner = get_args(kind)[1]
        return {
            key: _checked(inner, each, f"{name}, in each value,") for key, each in value.items()
        }
    return value


def checked(kind: type[T], body: object) -> T:
    """Return the declared keys of a body, or refuse it. A key that was left out becomes None."""
    return cast(T, _checked(kind, body, "body"))
