"""`%gpufrac`. Standard library only, like the client."""

from __future__ import annotations

import sys

from .client import Client, Json
from .errors import BadInput, GPUFracError
from .options import Parser, add_resize_options, change_in
from .units import format_size

USAGE = """\
%gpufrac           show your GPU share, its use and its state
%gpufrac park      move this kernel's GPU memory to host RAM now
%gpufrac resume    bring it back now; using the GPU does that too
%gpufrac resize    change your share within its profile: [AMOUNT] [--limit AMOUNT] [--no-burst]
                   [--compute F] [--compute-limit F] [--priority N]"""


def describe_compute(claim: Json) -> str:
    """Empty if the claim names nothing of it."""
    share, limit = claim["compute"], claim["compute_limit"]
    parts = [
        share and f"{100 * share:.3g}% {'guaranteed' if claim['guarantee'] else 'as a weight'}",
        limit < 1 and f"at most {100 * limit:.3g}%",
        claim["priority"] and f"priority {claim['priority']}",
    ]
    return ", ".join(filter(None, parts))


def describe(claim: Json) -> str:
    def amount(size: int) -> str:
        part = f" ({size / card['memory_usable']:.0%})" if card else ""
        return format_size(size) + part

    card = claim["card"]
    rows = [
        ("GPU", card["name"] if card else claim["gpu"]),
        ("guarantee", amount(claim["guarantee"]) if claim["guarantee"] else "none: it borrows"),
        ("limit", amount(claim["limit"])),
        ("compute", describe_compute(claim)),
        ("on the GPU", amount(claim["used"])),
        ("parked", amount(claim["parked"])),
        ("state", claim["state"]),
    ]
    rows += [("note", f"process {p['pid']}: {p['note']}") for p in claim["processes"] if p["note"]]
    return "\n".join(f"{name:<11} {value}" for name, value in rows if value)


def describe_move(direction: str, answer: Json) -> str:
    size = format_size(answer["size"])
    if not answer["size"]:
        return f"There is nothing to {direction}: no GPU memory is held."
    if direction == "park":
        return f"Parked {size}. It comes back by itself when it is needed."
    return f"{size} is on the GPU."


def _answer(words: list[str]) -> str:
    if not words:
        return describe(Client().claim())
    if words in (["park"], ["resume"]):
        return describe_move(words[0], Client().move(words[0], kernel=True))
    if words[0] == "resize" and not {"-h", "--help"} & set(words):
        parser = Parser(prog="%gpufrac", add_help=False, allow_abbrev=False)
        parser.add_argument("amount", nargs="?")
        add_resize_options(parser)
        arguments = parser.parse_args(words[1:])
        arguments.gpu = arguments.gpu or arguments.amount
        return describe(Client().resize(**change_in(arguments)))
    if words[-1:] in (["help"], ["-h"], ["--help"]):
        return USAGE
    raise BadInput(f"%gpufrac does not know {' '.join(words)!r}. Use one of:\n{USAGE}")


def run(line: str) -> None:
    try:
        print(_answer(line.partition("#")[0].split()))
    except GPUFracError as error:
        print(error, file=sys.stderr)
