"""`%gpufrac` and `%%gpufrac submit`."""

from __future__ import annotations

import os
import re
import sys
import textwrap
from argparse import REMAINDER, Namespace
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .. import library
from ..clients import options
from ..clients.http import Client, Json
from ..clients.job_wording import describe_resized
from ..clients.options import Parser
from ..clients.states import ENDED
from ..clients.wording import LATE_SHARE, describe_keep, describe_move
from ..common import environment
from ..common.units import parse_duration
from ..errors import BadInput, GPUFracError
from . import display, job_magics
from .arguments import with_variables, words_of
from .job_magics import Mistyped

_USAGE = """\
%gpufrac                  show your GPU share, its use and its state
%gpufrac why [ID]         explain why you or a job had to wait in the last hour
%gpufrac park             move this kernel's GPU memory to host RAM now
%gpufrac resume           bring that memory back now (using the GPU does this too)
%gpufrac keep 30m         do not lend your memory for that long (undo with `keep off`)
%gpufrac resize [AMOUNT]  change your share, or a queued job's share with --job:
{resize}
%gpufrac jobs [ID]        list your jobs, or show one in full:
{jobs}
%gpufrac logs [ID]        show the end of a job's output; by default the last job's
%gpufrac wait ID...       wait for jobs, by their ids or their name:
{wait}
%gpufrac cancel ID...     stop jobs; --all stops all of yours
%gpufrac rerun ID...      repeat a job or an array's failed jobs, with any new --gpu
%gpufrac submit OPTIONS COMMAND...    queue a command or a notebook as a job
%%gpufrac submit OPTIONS              queue this cell as a job, in a new Python process:
{submit}"""
_VERBS = (
    "why",
    "park",
    "resume",
    "keep",
    "resize",
    "jobs",
    "logs",
    "wait",
    "cancel",
    "rerun",
    "submit",
)


class _Parser(Parser):
    def error(self, message: str) -> Any:
        raise Mistyped(f"{message[:1].upper()}{message[1:]}.")


def _parsers() -> dict[str, Parser]:
    names = (*_VERBS, "help")
    parsers: dict[str, Parser] = {n: _Parser(n, add_help=False, allow_abbrev=False) for n in names}
    parsers["why"].add_argument("about", nargs="?", default="")
    parsers["keep"].add_argument("duration", nargs="+")
    parsers["resize"].add_argument("amount", nargs="?")
    options.add_resize_options(parsers["resize"])
    parsers["resize"].add_argument("--job", metavar="ID")
    options.add_listing_options(parsers["jobs"])
    parsers["logs"].add_argument("job", metavar="ID", nargs="?")
    options.add_wait_options(parsers["wait"])
    options.add_selection(parsers["cancel"])
    options.add_rerun_options(parsers["rerun"])
    options.add_job_options(parsers["submit"])
    options.add_array_options(parsers["submit"])
    parsers["submit"].add_argument("--with", dest="variables", metavar="NAMES", action="append")
    parsers["submit"].add_argument("command", nargs=REMAINDER)
    return parsers


def _options_of(parser: Parser) -> str:
    """List a parser's options as argparse does, in indented lines."""
    plain = re.sub(r"\x1b\[[\d;]*m", "", parser.format_usage())  # Python 3.14 adds colours.
    listed = " ".join(plain.split()).partition(parser.prog)[2]
    found = re.findall(r"\[--[^]]*\]+|\(--[^)]*\)", listed)
    unbreakable = " ".join(option.replace(" ", "\0") for option in found)
    lines = textwrap.wrap(unbreakable, 84, break_on_hyphens=False)
    return "\n".join("    " + line.replace("\0", " ") for line in lines)


def usage() -> str:
    """Return the text of `%gpufrac help`."""
    return _USAGE.format(**{verb: _options_of(parser) for verb, parser in _parsers().items()})


def _resize(arguments: Namespace) -> str | Json:
    arguments.gpu = arguments.gpu or arguments.amount
    if arguments.job:
        return describe_resized(library.resize(job=[arguments.job], **options.resize_in(arguments)))
    was_without = environment.lacks_its_share(os.environ)
    claim = library.resize_own({"burst": not arguments.no_burst, **options.share_in(arguments)})
    if was_without:
        print(
            "This kernel can use the GPU now, unless it has already tried to use CUDA. "
            f"{LATE_SHARE}"
        )
    return display.of_claim(claim)


def _answer(shell: Any, words: list[str], cell: str | None) -> str | Json:
    verb, parsers = words[0] if words else "", _parsers()
    if verb in ("help", "-h", "--help") or words[1:2] in (["-h"], ["--help"]):
        return usage()
    if cell is not None and verb != "submit":
        raise Mistyped("Only `submit` takes a cell. Begin the other commands with a single %.")
    if not verb:
        return display.of_claim(library.share())
    if verb not in parsers:
        raise Mistyped(f"%gpufrac does not know {verb!r}.")
    arguments = parsers[verb].parse_args(words[1:])
    if verb in ("park", "resume"):
        return describe_move(verb, Client().move(verb, kernel=True))
    if verb == "why":
        return "\n".join(Client().why(arguments.about))
    if verb == "keep":
        seconds = parse_duration(" ".join(arguments.duration))
        return describe_keep(seconds, library.keep(seconds))
    if verb == "resize":
        return _resize(arguments)
    if verb == "submit":
        return job_magics.submit(shell, arguments, cell)
    if verb in ("wait", "cancel") and not (arguments.jobs or arguments.all):
        raise Mistyped("Say which jobs you mean: give their ids or a name, or else --all.")
    answer: str | Json = getattr(job_magics, verb)(arguments)
    return answer


def run(
    shell: Any, line: str, cell: str | None, variables: Mapping[str, object] | None = None
) -> None:
    """Carry out one `%gpufrac` line or cell, and print the answer or the error.

    A kernel from before an upgrade gives no `variables`, since IPython has put them in already.
    """
    try:
        try:
            words = words_of(line if variables is None else with_variables(line, variables))
        except BadInput as error:
            raise Mistyped(str(error)) from None
        answer = _answer(shell, words, cell)
    except GPUFracError as error:
        print(f"{error}\n\n{usage()}" if isinstance(error, Mistyped) else error, file=sys.stderr)
        return
    if isinstance(answer, str):
        print(answer)
    else:
        shell.display_pub.publish(answer)


def completions(line: str, begun: str) -> list[str]:
    """Return the words that could finish this line."""
    words, parsers = line.split()[1:], _parsers()
    if len(words) <= bool(begun):
        choices = ["submit"] if line.lstrip().startswith("%%") else list(parsers)
    elif words[0] == "keep":
        choices = ["30m", "1h", "2h", "off"]
    elif words[0] in ("logs", "wait", "cancel", "rerun") and not begun.startswith("-"):
        choices = []
        with suppress(GPUFracError):
            own = Client(timeout=1).watch()
            ended = {job["id"]: job["state"] in ENDED for job in own["jobs"]}
            arrays = [] if words[0] == "logs" else own["arrays"]
            ended.update({array["id"]: array["ended"] is not None for array in arrays})
            wanted = words[0] == "rerun"
            choices = [name for name in ended if words[0] == "logs" or ended[name] == wanted]
    else:
        listed = _options_of(parsers[words[0]]) if words[0] in parsers else ""
        choices = re.findall(r"--[\w-]+", listed)
    return [choice for choice in choices if choice.startswith(begun)]
