"""`%gpufrac` and `%%gpufrac submit`."""

from __future__ import annotations

import os
import re
import shlex
import sys
import textwrap
from argparse import REMAINDER, Namespace
from contextlib import suppress
from typing import Any

from .. import library
from ..clients.http import Client, Json
from ..clients.options import Parser, add_job_options, add_resize_options, job_in, share_in
from ..clients.states import ENDED
from ..clients.wording import (
    LATE_SHARE,
    describe_keep,
    describe_move,
    describe_rounding,
    job_standing,
)
from ..common import environment
from ..common.text import without_escapes
from ..common.units import parse_duration
from ..errors import BadInput, GPUFracError
from . import display

_USAGE = """\
%gpufrac                  show your GPU share, its use and its state
%gpufrac park             move this kernel's GPU memory to host RAM now
%gpufrac resume           bring it back now; using the GPU does that too
%gpufrac keep 30m         do not lend it for that long; `keep off` ends that
%gpufrac resize [AMOUNT]  change your share, up to your largest profile:
{resize}
%gpufrac jobs             list your jobs
%gpufrac logs [ID]        show the end of a job's output; by default the last job's
%gpufrac cancel ID        stop a job
%gpufrac submit OPTIONS COMMAND...    queue a command or a notebook as a job
%%gpufrac submit OPTIONS              queue this cell as a job, in a fresh Python:
{submit}"""

LOG_TAIL = 20_000
LONGEST_CELL = 100_000  # it travels as one argument, and Linux allows 128 KiB


class _Mistyped(BadInput):
    pass


class _Parser(Parser):
    def error(self, message: str) -> Any:
        raise _Mistyped(f"{message[:1].upper()}{message[1:]}.")


def _parsers() -> dict[str, Parser]:
    names = ("park", "resume", "keep", "resize", "jobs", "logs", "cancel", "submit", "help")
    parsers: dict[str, Parser] = {n: _Parser(n, add_help=False, allow_abbrev=False) for n in names}
    parsers["keep"].add_argument("duration", nargs="+")
    parsers["resize"].add_argument("amount", nargs="?")
    add_resize_options(parsers["resize"])
    parsers["logs"].add_argument("job", metavar="ID", nargs="?")
    parsers["cancel"].add_argument("job", metavar="ID")
    add_job_options(parsers["submit"])
    parsers["submit"].add_argument("command", nargs=REMAINDER)
    return parsers


def _options_of(parser: Parser) -> str:
    """List a parser's options as argparse does, in indented lines."""
    listed = " ".join(parser.format_usage().split()).partition(parser.prog)[2]
    options = re.findall(r"\[--[^]]*\]|\(--[^)]*\)", listed)
    unbreakable = " ".join(option.replace(" ", "\0") for option in options)
    lines = textwrap.wrap(unbreakable, 84, break_on_hyphens=False)
    return "\n".join("    " + line.replace("\0", " ") for line in lines)


def usage() -> str:
    """Return the text of `%gpufrac help`."""
    return _USAGE.format(**{verb: _options_of(parser) for verb, parser in _parsers().items()})


def _cell_command(shell: Any, cell: str) -> list[str]:
    code = shell.transform_cell(cell)
    if not cell.strip() or len(cell.encode(errors="replace")) > LONGEST_CELL:
        raise BadInput(f"A cell that is a job must hold some code, and under {LONGEST_CELL} bytes.")
    try:
        compile(code, "<cell>", "exec")
    except (SyntaxError, ValueError) as error:
        raise BadInput(f"The cell is not valid Python: {error}. Nothing was submitted.") from None
    if "get_ipython()" in code:
        return [sys.executable, "-u", "-m", "IPython", "--colors=nocolor", "-c", cell]
    return [sys.executable, "-u", "-c", code]


def _submit(shell: Any, arguments: Namespace, cell: str | None) -> str:
    command, name = arguments.command[arguments.command[:1] == ["--"] :], None
    if bool(command) == (cell is not None):
        raise _Mistyped("Give a command after %gpufrac submit, or code below %%gpufrac submit.")
    if cell is not None:
        command, name = _cell_command(shell, cell), f"cell: {cell.strip().splitlines()[0]}"
    job = library.submit(command, name=name, **job_in(arguments))
    queued = f"Job {job['id']} ({job['name']}) is queued. {describe_rounding(job)}".rstrip()
    return f"{queued} `%gpufrac logs {job['id']}` shows its output."


def _logs(job: str | None) -> str:
    client = Client()
    if job is None:
        own = library.jobs()
        if not own:
            raise GPUFracError("You have no jobs. Begin a cell with `%%gpufrac submit --gpu 0.5`.")
        job = str(own[-1]["id"])
    tail = client.logs(job, -LOG_TAIL)
    text = without_escapes(tail.decode(errors="replace")).rstrip()
    if len(tail) >= LOG_TAIL:
        text = f"[…; `gpufrac logs {job}` prints it all]\n" + text.partition("\n")[2]
    return f"{text}\n[job {job} is {job_standing(client.job(job))}]".lstrip("\n")


def _answer(shell: Any, words: list[str], cell: str | None) -> str | Json:
    verb, parsers = words[0] if words else "", _parsers()
    if verb in ("help", "-h", "--help") or words[1:2] in (["-h"], ["--help"]):
        return usage()
    if cell is not None and verb != "submit":
        raise _Mistyped("Only `submit` takes a cell; the rest begin with a single %.")
    if not verb:
        return display.of_claim(library.share())
    if verb not in parsers:
        raise _Mistyped(f"%gpufrac does not know {verb!r}.")
    arguments = parsers[verb].parse_args(words[1:])
    if verb in ("park", "resume"):
        return describe_move(verb, Client().move(verb, kernel=True))
    if verb == "keep":
        seconds = parse_duration(" ".join(arguments.duration))
        return describe_keep(seconds, library.keep(seconds))
    if verb == "resize":
        arguments.gpu = arguments.gpu or arguments.amount
        was_without = environment.lacks_its_share(os.environ)
        claim = library.resize_own({"burst": not arguments.no_burst, **share_in(arguments)})
        if was_without:
            print(f"This kernel can use the GPU now, unless it has tried before. {LATE_SHARE}")
        return display.of_claim(claim)
    if verb == "jobs":
        return display.of_jobs(library.jobs())
    if verb == "logs":
        return _logs(arguments.job)
    if verb == "cancel":
        return f"Job {arguments.job} is {library.cancel(arguments.job)['state']}."
    return _submit(shell, arguments, cell)


def run(shell: Any, line: str, cell: str | None) -> None:
    """Carry out one `%gpufrac` line or cell, and print the answer or the error."""
    try:
        try:
            words = shlex.split(line, comments=True)
        except ValueError as error:
            raise _Mistyped(f"{error}.") from None
        answer = _answer(shell, words, cell)
    except GPUFracError as error:
        print(f"{error}\n\n{usage()}" if isinstance(error, _Mistyped) else error, file=sys.stderr)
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
    elif words[0] in ("logs", "cancel"):
        choices = []
        with suppress(GPUFracError):
            jobs = Client(timeout=1).watch()["jobs"]
            choices = [j["id"] for j in jobs if words[0] == "logs" or j["state"] not in ENDED]
    else:
        options = _options_of(parsers[words[0]]) if words[0] in parsers else ""
        choices = re.findall(r"--[\w-]+", options)
    return [choice for choice in choices if choice.startswith(begun)]
