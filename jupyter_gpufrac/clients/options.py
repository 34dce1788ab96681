"""The options that name a share, for the command line and `%gpufrac`. Standard library only."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import Any, NoReturn

from ..errors import BadInput

AMOUNT = "a fraction of a GPU (0.25, 25%%) or a size (10GiB)"


class Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message[:1].upper()}{message[1:]}. See `{self.prog} --help`.")


def _add_compute_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--compute",
        metavar="F",
        help="the part of the GPU's time that it always gets (0.5, 50%%); for a job that borrows, "
        "only its weight",
    )
    parser.add_argument(
        "--compute-limit", metavar="F", help="the most of the GPU's time that it may take"
    )
    parser.add_argument(
        "--priority",
        metavar="N",
        help="from -1000 to 1000; a higher one starts first, and gets the GPU's time first",
    )


def add_job_options(parser: ArgumentParser) -> None:
    size = parser.add_mutually_exclusive_group(required=True)
    size.add_argument(
        "--gpu",
        metavar="AMOUNT",
        help=f"memory to reserve: {AMOUNT}; or 2 for two whole GPUs",
    )
    size.add_argument("--mig", metavar="PROFILE", help="a MIG instance, such as 1g.5gb, instead")
    parser.add_argument(
        "--isolated", action="store_true", help="in the smallest MIG instance that holds --gpu"
    )
    parser.add_argument(
        "--model", metavar="NAME", help="only on such a GPU, as in a100 or rtx-4090"
    )
    parser.add_argument("--time", metavar="DURATION", help="stop it once it has run for so long")
    parser.add_argument("--limit", metavar="AMOUNT", help="what it may grow to (default: --gpu)")
    parser.add_argument(
        "--guaranteed",
        action="store_true",
        help="never pause the job while it stays within its share; needs a quota",
    )
    parser.add_argument(
        "--restartable",
        action="store_true",
        help="it may be stopped and queued again: if it cannot be parked, for a move, or a reboot",
    )
    _add_compute_options(parser)


def add_resize_options(parser: ArgumentParser) -> None:
    parser.add_argument("--gpu", metavar="AMOUNT", help=f"its guarantee or reservation: {AMOUNT}")
    parser.add_argument("--limit", metavar="AMOUNT", help="what it may grow to")
    parser.add_argument("--no-burst", action="store_true", help="make the limit equal to --gpu")
    _add_compute_options(parser)


def as_text(**values: object) -> dict[str, str]:
    """A share travels to the broker as text, without what was not given."""
    return {name: str(value) for name, value in values.items() if value is not None}


def share_in(arguments: Namespace) -> dict[str, str]:
    return as_text(
        size=arguments.gpu,
        limit=arguments.limit,
        compute=arguments.compute,
        compute_limit=arguments.compute_limit,
        priority=arguments.priority,
    )


def job_share_in(arguments: Namespace) -> dict[str, Any]:
    named = as_text(model=arguments.model, mig=arguments.mig)
    return {"size": None, **share_in(arguments), **named, "isolated": arguments.isolated}


def change_in(arguments: Namespace) -> dict[str, Any]:
    return {**share_in(arguments), "burst": not arguments.no_burst}


def job_in(arguments: Namespace) -> dict[str, Any]:
    names = (
        "gpu",
        "mig",
        "isolated",
        "limit",
        "compute",
        "compute_limit",
        "priority",
        "guaranteed",
        "restartable",
        "model",
        "time",
    )
    return {name: getattr(arguments, name) for name in names}
