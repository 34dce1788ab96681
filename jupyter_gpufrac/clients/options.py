"""The options that name a share, for the command line and `%gpufrac`. Standard library only."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import Any, NoReturn

from ..common.share_fields import JOB_FIELDS, RESIZE_FIELDS, Field, Kind, ShareRequest, read_share
from ..errors import BadInput

_JOB_OPTIONS = [
    *(field.option for field in JOB_FIELDS),
    "time",
    "idle_after",
    "guaranteed",
    "restartable",
]


class Parser(ArgumentParser):
    """Reports wrong usage in one line, as all other errors are reported."""

    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message[:1].upper()}{message[1:]}. See `{self.prog} --help`.")


def _add(parser: Any, field: Field) -> None:
    text = field.help.replace("%", "%%")
    if field.kind is Kind.FLAG:
        parser.add_argument(field.flag, action="store_true", help=text)
    else:
        parser.add_argument(field.flag, metavar=field.metavar, help=text)


def add_job_options(parser: ArgumentParser) -> None:
    """Add the options of `gpufrac run`, `gpufrac submit` and `%gpufrac submit`."""
    size = parser.add_mutually_exclusive_group(required=True)
    for field in JOB_FIELDS:
        if field.name in ("size", "mig"):
            _add(size, field)
    for field in JOB_FIELDS:
        if field.name not in ("size", "mig"):
            _add(parser, field)
    parser.add_argument(
        "--time", metavar="DURATION", help="Stop the job once it has run for this long."
    )
    parser.add_argument(
        "--idle-after",
        metavar="DURATION",
        help="Lend the job's memory once it has done no GPU work for this long, and take it back "
        "at its next CUDA call. This suits an inference server.",
    )
    parser.add_argument(
        "--guaranteed",
        action="store_true",
        help="Never pause the job while it stays within its share. This needs a quota.",
    )
    parser.add_argument(
        "--restartable",
        action="store_true",
        help="Allow the job to be stopped and queued again: if it cannot be parked, to move it to "
        "another GPU, or after a reboot.",
    )


def add_resize_options(parser: ArgumentParser) -> None:
    """Add the options of `gpufrac resize` and `%gpufrac resize`."""
    for field in RESIZE_FIELDS:
        _add(parser, field)
    parser.add_argument("--no-burst", action="store_true", help="Make the limit equal to --gpu.")


def share_in(arguments: Namespace) -> ShareRequest:
    """Return the share that these options ask for."""
    return read_share(vars(arguments), by="option")


def job_in(arguments: Namespace) -> dict[str, Any]:
    """Return a job's options, as the keyword arguments of `jupyter_gpufrac.submit`."""
    return {name: getattr(arguments, name) for name in _JOB_OPTIONS}
