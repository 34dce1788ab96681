"""Runs the command that is named, and turns a failure into one line and an exit code."""

import os
import sys
from importlib import import_module
from typing import NoReturn

from ..errors import BadInput, GPUFracError
from .commands import build_parser
from .replay_options import mig_parser, pack_parser


def _dispatch(words: list[str]) -> int:
    if words[:1] in (["broker"], ["rescue"]):  # traitlets reads their arguments
        import_module("jupyter_gpufrac.broker.app").main(words[1:], words[0] == "rescue")
        return 0
    if words[:2] in (["replay", "pack"], ["replay", "mig"]):
        arguments = (pack_parser if words[1] == "pack" else mig_parser)().parse_args(words[2:])
    else:
        arguments = build_parser().parse_args(words or ["--help"])
    if hasattr(arguments, "command"):
        if arguments.command[:1] == ["--"]:
            del arguments.command[0]
        if not arguments.command:
            example = arguments.parser.usage.replace(" [OPTIONS]", "")
            raise BadInput(f"The command to run is missing. Put it last: {example}")
    module = import_module(f"jupyter_gpufrac.{arguments.module}")
    return int(getattr(module, arguments.function)(arguments) or 0)


def main() -> NoReturn:
    """Run the command that the arguments name, and report any failure in one line."""
    try:
        exit_code = _dispatch(sys.argv[1:])
        sys.stdout.flush()
    except GPUFracError as error:
        print(f"gpufrac: {error}", file=sys.stderr)
        exit_code = error.exit_code
    except KeyboardInterrupt:
        exit_code = 130
    except BrokenPipeError:  # as in `gpufrac logs 1 | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        exit_code = 141
    sys.exit(exit_code)
