"""The options that name a share, for the command line and `%gpufrac`. Standard library only."""

from __future__ import annotations

import difflib
import re
from argparse import PARSER, REMAINDER, ArgumentParser, Namespace
from typing import Any, NoReturn

from ..common.share_fields import JOB_FIELDS, RESIZE_FIELDS, Field, Kind, ShareRequest, read_share
from ..errors import BadInput

_JOB_OPTIONS = [
    *(field.option for field in JOB_FIELDS),
    "time",
    "idle_after",
    "guaranteed",
    "restartable",
    "name",
    "after",
]
JOBS_MEANT = "The id or name of a job or an array. For job 3 of array 12, write 12_3."


class Parser(ArgumentParser):
    """Reports wrong usage in one line, as all other errors are reported."""

    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message[:1].upper()}{message[1:]}. See `{self.prog} --help`.")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self._refuse_unknown_options(list(args or ()))
        return super().parse_known_args(args, namespace)

    def _refuse_unknown_options(self, words: list[str]) -> None:
        """argparse would first report what is missing, which is only the effect of the mistake."""
        known = self._option_string_actions
        ends_in_a_command = any(action.nargs in (REMAINDER, PARSER) for action in self._actions)
        while words and words[0] != "--":
            option, has_value, _ = words.pop(0).partition("=")
            if option in known:
                del words[: 0 if has_value or known[option].nargs == 0 else 1]
            elif re.fullmatch(r"--[a-zA-Z][\w-]*|-[a-zA-Z]", option):
                close = difflib.get_close_matches(option, known, 1)
                guess = f". You may have meant {close[0]}" if close else ""
                self.error(f"there is no option {option}{guess}")
            elif ends_in_a_command:
                return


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
    parser.add_argument("--name", metavar="NAME", help="A name, to use in place of the job's id.")
    parser.add_argument(
        "--after",
        metavar="ID[,ID]",
        action="append",
        help="Start only when these jobs or arrays have succeeded. If one fails, so does this job.",
    )


def add_array_options(parser: ArgumentParser) -> None:
    """Add the options with which `submit` queues many jobs."""
    parser.add_argument(
        "--array",
        metavar="INDICES",
        help="Queue one job for each index, which it finds in GPUFRAC_ARRAY_INDEX. Write 0-49, "
        "1,5,9 or 0-90:10. Add %%4 to run at most four at a time.",
    )
    parser.add_argument(
        "--at-once",
        metavar="N",
        type=int,
        help="Run at most this many jobs of an array or a notebook's sweep at a time.",
    )


def add_selection(parser: ArgumentParser) -> None:
    """Add the arguments that say which jobs to wait for or to cancel."""
    parser.add_argument("jobs", nargs="*", metavar="ID", help=JOBS_MEANT)
    parser.add_argument(
        "--all", action="store_true", help="Take all your jobs that have not ended."
    )


def add_wait_options(parser: ArgumentParser) -> None:
    """Add the arguments of `gpufrac wait` and `%gpufrac wait`."""
    add_selection(parser)
    parser.add_argument(
        "--timeout", metavar="DURATION", help="Stop waiting after this long. The jobs go on."
    )


def add_rerun_options(parser: ArgumentParser) -> None:
    """Add the arguments of `gpufrac rerun` and `%gpufrac rerun`."""
    parser.add_argument("jobs", nargs="+", metavar="ID", help=JOBS_MEANT)
    for field in RESIZE_FIELDS:
        _add(parser, field)


def add_listing_options(parser: ArgumentParser) -> None:
    """Add the arguments of `gpufrac jobs` and `%gpufrac jobs`."""
    parser.add_argument(
        "jobs", nargs="*", metavar="ID", help="Show this job in full, or each job of this array."
    )
    parser.add_argument(
        "--state",
        metavar="STATE",
        help="List only jobs in these states, such as `failed`, `queued,running` or `unfinished`.",
    )
    parser.add_argument(
        "--name", metavar="NAME", help="List only jobs with this name. * matches any text."
    )
    parser.add_argument(
        "--expand", action="store_true", help="Show a row for each job of an array."
    )


def add_resize_options(parser: ArgumentParser) -> None:
    """Add the options of `gpufrac resize` and `%gpufrac resize`."""
    for field in RESIZE_FIELDS:
        _add(parser, field)
    parser.add_argument(
        "--no-burst",
        action="store_true",
        help="Never use more than the guarantee, so as never to be paused.",
    )


def share_in(arguments: Namespace) -> ShareRequest:
    """Return the share that these options ask for."""
    return read_share(vars(arguments), by="option")


def job_in(arguments: Namespace) -> dict[str, Any]:
    """Return a job's options, as the keyword arguments of `jupyter_gpufrac.submit`."""
    names = [*_JOB_OPTIONS, *(["array", "at_once"] if "array" in arguments else [])]
    return {name: getattr(arguments, name) for name in names}


def resize_in(arguments: Namespace) -> dict[str, Any]:
    """Return the changes to a share, as the keyword arguments of `jupyter_gpufrac.resize`."""
    return {field.option: getattr(arguments, field.option) for field in RESIZE_FIELDS}
