"""The fields of a share, each declared once. Standard library only.

The checks, options and help of hub profiles, `Broker.login_profile`, the server's settings, the
command line, the magic, Slurm and Kubernetes are all derived from `FIELDS`. To add a field, add
a row here, and use its value where it has its effect.
"""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable, Mapping
from enum import Enum
from typing import Dict, NamedTuple, Union  # noqa: UP035

from ..errors import BadInput

# A share as it travels to the broker: by each field's `name`, and without what was not given.
ShareRequest = Dict[str, Union[str, bool, float]]  # noqa: UP006, UP007


class Kind(Enum):
    """What a field holds. The value is how an error message asks for it."""

    NUMBER = "a number, or text such as '25%'"
    WHOLE = "a whole number"
    TEXT = "text"
    FLAG = "true or false"
    SECONDS = "a number of seconds, 0 or more"


class Field(NamedTuple):
    """One thing that can be said about a share, and what it is called in each place."""

    name: str  # in requests to the broker
    setting: str  # in profiles and in the server's settings
    kind: Kind
    help: str
    option: str = ""  # for jobs: the Python argument, and the flag. Only notebooks have the rest.
    metavar: str = ""
    resizable: bool = False  # a running claim can change it
    in_kubernetes: str = ""  # its key in a GPUShare's spec
    in_slurm: bool = False  # it travels in the job's comment, because Slurm has no word for it

    @property
    def flag(self) -> str:
        return "--" + self.option.replace("_", "-")


FIELDS = (
    Field(
        "size",
        "gpu_guarantee",
        Kind.NUMBER,
        "The GPU memory that is guaranteed to a notebook, or reserved for a job: a fraction of a "
        "GPU (0.25, 25%), a size (10GiB), or a number of whole GPUs (2). A notebook server may "
        "have 0 and a limit, and then only borrows.",
        option="gpu",
        metavar="AMOUNT",
        resizable=True,
        in_kubernetes="request",
    ),
    Field(
        "limit",
        "gpu_limit",
        Kind.NUMBER,
        "The most GPU memory that the notebook or job may use while others do not need it, as a "
        "fraction or a size. By default it cannot grow beyond its share.",
        option="limit",
        metavar="AMOUNT",
        resizable=True,
        in_kubernetes="limit",
        in_slurm=True,
    ),
    Field(
        "compute",
        "compute_guarantee",
        Kind.NUMBER,
        "The guaranteed fraction of the GPU's compute time, from 0 to 1. A job that borrows is "
        "promised nothing, but a higher value gets it more time. By default none is guaranteed.",
        option="compute",
        metavar="F",
        resizable=True,
        in_kubernetes="compute",
        in_slurm=True,
    ),
    Field(
        "compute_limit",
        "compute_limit",
        Kind.NUMBER,
        "The largest fraction of the GPU's compute time that may be used. The default is 1.",
        option="compute_limit",
        metavar="F",
        resizable=True,
        in_kubernetes="computeLimit",
        in_slurm=True,
    ),
    Field(
        "priority",
        "priority",
        Kind.WHOLE,
        "A number from -1000 to 1000. A higher priority gets compute time first, and its jobs "
        "start first. The default is 0.",
        option="priority",
        metavar="N",
        resizable=True,
        in_kubernetes="priority",
        in_slurm=True,
    ),
    Field(
        "model",
        "gpu_model",
        Kind.TEXT,
        "Use only GPUs whose name has these words, such as a100. By default any will do.",
        option="model",
        metavar="NAME",
        in_kubernetes="model",
    ),
    Field(
        "isolated",
        "isolated",
        Kind.FLAG,
        "Use the smallest MIG instance that holds the share. By default MIG is not used.",
        option="isolated",
    ),
    Field(
        "mig",
        "mig_profile",
        Kind.TEXT,
        "A MIG profile, such as 1g.5gb, in place of an amount of GPU memory.",
        option="mig",
        metavar="PROFILE",
    ),
    Field(
        "pool",
        "gpu_pool",
        Kind.TEXT,
        "The name of a pool in Broker.pools, or `default`. Without it, any pool may be used.",
    ),
    Field(
        "idle_after",
        "idle_after",
        Kind.SECONDS,
        "The seconds without GPU work after which a kernel's memory may be lent. The default is "
        "Broker.idle_after, and only an administrator can set a longer time.",
        in_kubernetes="idleAfter",
        in_slurm=True,
    ),
    Field(
        "max_keep",
        "max_keep",
        Kind.SECONDS,
        "The most seconds for which the user can keep idle memory from being lent. The default is "
        "Broker.max_keep, and only an administrator can set a longer time.",
        in_kubernetes="maxKeep",
        in_slurm=True,
    ),
    Field(
        "release_after",
        "release_after",
        Kind.SECONDS,
        "The seconds without GPU work after which a server gives up its guarantee, if someone else "
        "needs it. 0 means never. The default is Broker.release_after, and only an administrator "
        "can set a longer time.",
    ),
)
JOB_FIELDS = tuple(field for field in FIELDS if field.option)
RESIZE_FIELDS = tuple(field for field in FIELDS if field.resizable)
SETTINGS = tuple(field.setting for field in FIELDS)

_FLAGS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def _converted(kind: Kind, value: object) -> str | bool | float | None:
    """Return None if the value is not of that kind."""
    text = str(value).strip()
    if kind is Kind.FLAG:
        return _FLAGS.get(text.lower())
    if isinstance(value, (bool, list, tuple, set, dict)):
        return None
    if kind is Kind.WHOLE and isinstance(value, float):
        return None
    if kind is not Kind.SECONDS:
        return str(value)
    try:
        return float(text) if 0 <= float(text) < 2**53 else None
    except ValueError:
        return None


def checked(kind: Kind, name: str, value: object) -> str | bool | float:
    """Return a value as it travels to the broker, or refuse it under this name."""
    converted = _converted(kind, value)
    if converted is None:
        raise BadInput(f"{name} is {repr(value)[:60]}. Make it {kind.value}.")
    return converted


def read_share(
    given: Mapping[str, object], by: str = "name", fields: Iterable[Field] = FIELDS
) -> ShareRequest:
    """Pick a share out of `given`, whose keys are the column `by` of the table."""
    request: ShareRequest = {}
    for field in fields:
        key = getattr(field, by)
        if key and given.get(key) is not None:
            request[field.name] = checked(field.kind, key, given[key])
    return request


def seconds_in(request: ShareRequest, name: str) -> float | None:
    """Return one of a share's times, or None if it was not given."""
    return float(request[name]) if name in request else None


def check_keys(given: Iterable[object], known: Collection[str], what: str) -> None:
    """Refuse the first key that is not known, and suggest the one that was probably meant."""
    for key in given:
        if key not in known:
            close = difflib.get_close_matches(str(key), known, 1, cutoff=0.7)
            remedy = f"Did you mean {close[0]!r}?" if close else f"The keys are {', '.join(known)}."
            raise BadInput(f"{key!r} is not {what}. {remedy}")
