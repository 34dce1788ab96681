"""Amounts of GPU memory and time as people write them, and the shares that they make up."""

import re
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import pairwise

from ...common.share_fields import FIELDS, JOB_FIELDS, Kind, ShareRequest
from ...common.units import GiB, KiB, MiB, TiB
from ...errors import BadInput

_NUMBER = r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})"
# Powers of 1024 however they are spelt, as in JupyterHub's mem_limit and on a GPU's box.
_UNITS = {"k": KiB, "m": MiB, "g": GiB, "t": TiB}
_PROFILE = r"\dg\.(\d{1,4})gb(?:[-+][a-z.]+)?"
_NOTHING = r"(0+\.?0*|\.0+)\s*(%|[kmgt]i?b?)?"
_HOW = "Write a fraction of a GPU (0.25 or 25%) or a size (10GiB)."
LEAST_TIME, MOST_PRIORITY, MOST_GPUS = 0.001, 1000, 16


@dataclass(frozen=True)
class Amount:
    """An amount of GPU memory: a fraction, a size, several whole GPUs, or a MIG profile."""

    text: str
    fraction: Fraction = Fraction(0)
    size: int = 0
    count: int = 1  # of whole GPUs, if more than one
    profile: str = ""  # of MIG, if one is named; `size` is then only what its name says

    @cached_property
    def ratio(self) -> tuple[int, int]:
        return self.fraction.as_integer_ratio()

    @cached_property
    def part(self) -> float:
        return float(self.fraction)

    def of(self, usable: int) -> int:
        """In bytes, on a GPU with this much usable memory; of several, on each."""
        return self.size or self.ratio[0] * usable // self.ratio[1]

    def __str__(self) -> str:
        return self.text


def _fraction(text: str) -> Fraction | None:
    if match := re.fullmatch(rf"{_NUMBER}\s*%", text):
        return Fraction(match[1]) / 100
    if match := re.fullmatch(r"(\d{1,9})\s*/\s*([1-9]\d{0,8})", text):
        return Fraction(int(match[1]), int(match[2]))
    return Fraction(text) if re.fullmatch(_NUMBER, text) else None


def other_spellings(number: str) -> str:
    """Suggest what someone who typed this bare number may have meant."""
    percent = f"{number}% for a percentage, or " if float(number) <= 100 else ""
    return f"Write {percent}{number}{'GiB' if float(number) < 256 else 'MiB'} for a size."


def parse_amount(value: object) -> Amount:
    """Parse an amount of GPU memory, as people write it."""
    text = str(value).strip()
    if match := re.fullmatch(rf"{_NUMBER}\s*([kmgt])i?b?", text, re.IGNORECASE):
        amount = Amount(text, size=int(Fraction(match[1]) * _UNITS[match[2].lower()]))
    elif (fraction := _fraction(text)) is not None:
        amount = Amount(text, fraction)
        if fraction > 1 and re.fullmatch(_NUMBER, text):
            if fraction.denominator == 1 and fraction <= MOST_GPUS:
                return Amount(text, Fraction(1), count=int(fraction))
            why = (
                f"a share can have {MOST_GPUS} at most"
                if fraction > MOST_GPUS
                else "a share of several GPUs cannot be split"
            )
            raise BadInput(f"{text} would be {text} whole GPUs, and {why}. {other_spellings(text)}")
    elif "," in text:
        readings = dict.fromkeys([text[:40].replace(",", "."), text[:40].replace(",", "")])
        likely = list(readings)[: 1 if re.match(r"0?,|\d+,(?!\d{3}\b|\d{3}\D)", text) else 2]
        raise BadInput(f"{text[:40]!r} has a comma, which is unclear. Write {' or '.join(likely)}.")
    else:
        raise BadInput(f"{text[:40]!r} is not an amount of GPU memory. {_HOW}")
    if not (amount.size or amount.fraction):
        raise BadInput(f"{text} is no memory at all. {_HOW}")
    if amount.fraction > 1:
        raise BadInput(f"{text} is more than one GPU. Ask for 100% or less, or for 2 to get two.")
    return amount


@dataclass(frozen=True)
class Compute:
    """Fractions of a GPU's time. `share` is a guarantee, but for a borrowing job only a weight."""

    share: float | None = None
    limit: float = 1.0
    priority: int = 0


def parse_time(value: object) -> float:
    """Parse a fraction of a GPU's time."""
    text = str(value).strip()
    fraction = _fraction(text)
    if fraction is None or not LEAST_TIME <= float(fraction) <= 1:
        raise BadInput(
            f"{text[:40]!r} is not a part of a GPU's time. "
            f"Write a fraction from {LEAST_TIME} to 1, as 0.25 or 25%."
        )
    return float(fraction)


def parse_priority(value: object) -> int:
    """Parse a priority."""
    text = str(value).strip()
    if not re.fullmatch(r"[-+]?\d{1,9}", text) or abs(int(text)) > MOST_PRIORITY:
        raise BadInput(
            f"{text[:40]!r} is not a priority. "
            f"Write a whole number from -{MOST_PRIORITY} to {MOST_PRIORITY}; the usual one is 0."
        )
    return int(text)


def parse_compute(share: object = None, limit: object = None, priority: object = None) -> Compute:
    """Parse the three values that say how much compute time a claim gets."""
    return checked(
        Compute(
            None if share is None else parse_time(share),
            1.0 if limit is None else parse_time(limit),
            0 if priority is None else parse_priority(priority),
        )
    )


def checked(compute: Compute) -> Compute:
    """Return the same value, unless its guarantee is above its limit."""
    if compute.share and compute.share > compute.limit:
        raise BadInput(
            f"The compute limit of {compute.limit:.4g} is below the compute guarantee of "
            f"{compute.share:.4g}. Raise the limit, or ask for less."
        )
    return compute


@dataclass(frozen=True)
class Share:
    """What someone asks for. `size` is a guarantee, or what an ordinary job borrows."""

    size: Amount
    limit: Amount
    compute: Compute = Compute()
    model: str = ""
    isolated: bool = False  # it must have a MIG instance
    only_borrows: bool = False  # a server's guarantee is 0, and `size` just repeats its limit


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.lower())


@lru_cache(1024)
def is_model(name: str, wanted: str) -> bool:
    """Say whether a GPU's name has these words.

    By whole words, so `a100-40gb` is an "NVIDIA A100-SXM4-40GB" and `a10` is not.
    """
    words = _words(name)
    return {*_words(wanted)} <= {*words, *map("".join, pairwise(words))}


def _profile(value: object) -> Amount:
    """Whether there is such a profile, only a GPU can say."""
    name = re.sub(r"^(nvidia\.com/)?mig[-\s]*", "", str(value).strip().lower())[:40] or "''"
    named = re.fullmatch(_PROFILE, name)
    return Amount(name, size=int(named[1]) * GiB if named else 1, profile=name)


def parse_size(value: object) -> Amount:
    """Parse an amount, or the name of a MIG profile."""
    named = _profile(value)
    return named if re.fullmatch(_PROFILE, named.profile) else parse_amount(value)


def parse_share(
    size: object,
    limit: object = None,
    compute: object = None,
    compute_limit: object = None,
    priority: object = None,
    model: object = None,
    isolated: object = None,
    mig: object = None,
) -> Share:
    """Parse a share from its fields, and refuse one whose fields contradict each other."""
    if (size is None) == (mig is None):
        raise BadInput("A share needs an amount of a GPU or a MIG profile. Give one of the two.")
    amount = parse_size(size) if mig is None else _profile(mig)
    share = Share(
        amount,
        amount if limit is None else parse_size(limit),
        parse_compute(compute, compute_limit, priority),
        str(model or "").strip(),
        bool(isolated or amount.profile),
    )
    if share.isolated and (share.limit != amount or share.compute.limit < 1):
        raise BadInput(
            "A MIG instance sets its own limit on memory and compute time. Leave out the limits."
        )
    if model is not None and not (_words(share.model) and len(share.model) <= 100):
        raise BadInput(
            f"{share.model[:40]!r} is not a GPU model. Give words from the GPU's name, such as "
            "a100."
        )
    if share.size.count != share.limit.count:
        raise BadInput("A share of several whole GPUs cannot have a limit. Leave the limit out.")
    if share.size.count > 1 and (share.compute.share or share.compute.limit < 1):
        raise BadInput(
            "Several whole GPUs come with all their compute time. Leave out the compute options."
        )
    # A fraction and a size can be compared only on a GPU; admission does that.
    if share.size.size > share.limit.size > 0 or share.size.fraction > share.limit.fraction > 0:
        raise above_limit(share)
    return share


def share_from(request: ShareRequest) -> Share:
    """Parse the fields of a request that say how much of which GPU is wanted."""
    return parse_share(**{field.name: request.get(field.name) for field in JOB_FIELDS})


def server_share(request: ShareRequest) -> Share:
    """Parse the share of a notebook server, which unlike a job may have a guarantee of 0."""
    if not re.fullmatch(_NOTHING, str(request.get("size", "")).strip(), re.IGNORECASE):
        return share_from(request)
    if "limit" not in request:
        raise BadInput("A guarantee of 0 needs a limit. Add one, such as a gpu_limit of 0.5.")
    share = share_from({**request, "size": request["limit"]})
    if share.isolated:
        raise BadInput("A server cannot borrow a MIG instance. Give it a guarantee above 0.")
    return replace(share, only_borrows=True)


def share_in_profile(request: ShareRequest) -> Share | None:
    """Parse the share of a hub's profile or a login profile. Return None if it has no GPU."""
    if "size" in request or "mig" in request:
        return server_share(request)
    for field in FIELDS:
        if request.get(field.name) and field.kind is not Kind.SECONDS:
            raise BadInput(f"It has a {field.setting} but no gpu_guarantee. Add one.")
    return None


def above_limit(share: Share) -> BadInput:
    """Return the error for a share that is above its own limit."""
    return BadInput(
        f"The share of {share.size} is above its limit of {share.limit}. "
        "Raise the limit, or ask for less."
    )
