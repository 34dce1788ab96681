"""Amounts of GPU memory as people write them, and the shares that they make up."""

import re
from dataclasses import dataclass
from fractions import Fraction

from ..errors import BadInput
from ..units import GiB, KiB, MiB, TiB

_NUMBER = r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})"
# Powers of 1024 however they are spelt, as in JupyterHub's mem_limit and on a GPU's box.
_UNITS = {"k": KiB, "m": MiB, "g": GiB, "t": TiB}
_HOW = "Write a fraction of a GPU (0.25 or 25%) or a size (10GiB)."


@dataclass(frozen=True)
class Amount:
    text: str
    fraction: Fraction = Fraction(0)
    size: int = 0

    def of(self, usable: int) -> int:
        """In bytes, on a card with this much usable memory."""
        return self.size or int(self.fraction * usable)

    def __str__(self) -> str:
        return self.text


def parse_amount(value: object) -> Amount:
    text = str(value).strip()
    if match := re.fullmatch(rf"{_NUMBER}\s*([kmgt])i?b?", text, re.IGNORECASE):
        amount = Amount(text, size=int(Fraction(match[1]) * _UNITS[match[2].lower()]))
    elif match := re.fullmatch(rf"{_NUMBER}\s*%", text):
        amount = Amount(text, Fraction(match[1]) / 100)
    elif match := re.fullmatch(r"(\d{1,9})\s*/\s*([1-9]\d{0,8})", text):
        amount = Amount(text, Fraction(int(match[1]), int(match[2])))
    elif re.fullmatch(_NUMBER, text):
        amount = Amount(text, Fraction(text))
        if amount.fraction > 1:
            percent = f"{text}% for a percentage, or " if amount.fraction <= 100 else ""
            raise BadInput(
                f"{text} would be {text} whole GPUs, and a share is at most one. "
                f"Write {percent}{text}{'GiB' if amount.fraction < 256 else 'MiB'} for a size."
            )
    elif "," in text:
        raise BadInput(f"{text[:40]!r} has a comma, which could mean two things. {_HOW}")
    else:
        raise BadInput(f"{text[:40]!r} is not an amount of GPU memory. {_HOW}")
    if not (amount.size or amount.fraction):
        raise BadInput(f"{text} is no memory at all. {_HOW}")
    if amount.fraction > 1:
        raise BadInput(f"{text} is more than one GPU. Ask for 100% or less.")
    return amount


@dataclass(frozen=True)
class Share:
    """`size` is a guarantee, or what an ordinary job borrows."""

    size: Amount
    limit: Amount


def parse_share(size: object, limit: object = None) -> Share:
    share = Share(parse_amount(size), parse_amount(size if limit is None else limit))
    # A fraction and a size can be compared only on a card; admission does that.
    if share.size.size > share.limit.size > 0 or share.size.fraction > share.limit.fraction > 0:
        raise above_limit(share)
    return share


def above_limit(share: Share) -> BadInput:
    return BadInput(
        f"The share of {share.size} is above its limit of {share.limit}. "
        "Raise the limit, or ask for less."
    )
