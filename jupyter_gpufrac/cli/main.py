"""Parses the command line. A command's code is imported only when it runs, to keep help quick."""

import argparse
import os
import sys
from importlib import import_module
from typing import NoReturn

from ..errors import BadInput, GPUFracError
from ..options import AMOUNT, Parser, add_compute_options, add_resize_options


def build_parser() -> Parser:
    parser = Parser(
        prog="gpufrac",
        description="Guaranteed GPU fractions for notebooks, lent to batch jobs while idle.",
        allow_abbrev=False,
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, module: str, summary: str, usage: str | None = None) -> Parser:
        usage = usage and f"gpufrac {name} {usage} -- COMMAND..."
        added = commands.add_parser(
            name, help=summary, description=summary, usage=usage, allow_abbrev=False
        )
        added.set_defaults(module=module, function=name, parser=added)
        return added

    up = command("up", "local.up", "start a broker and a JupyterHub for yourself, on loopback")
    up.add_argument("--port", type=int, help="the hub's port (default: 8000, or any free one)")
    up.add_argument("--no-browser", action="store_true", help="only print the link")
    command("demo", "local.demo", "show the whole handoff in a real kernel, and check it")
    commands.add_parser("broker", help="run the node's broker")

    sim = command("sim", "cli.sim", "run a command on simulated GPUs", "[--gpus GPUS]")
    sim.add_argument("--gpus", default="1x4GiB", help="such as 2x4GiB, 4xa100-40gb or 1xh100-80gb")
    run = command(
        "run",
        "cli.jobs",
        "wait for room, then run a command in the foreground",
        "--gpu AMOUNT [OPTIONS]",
    )
    submit = command(
        "submit", "cli.jobs", "queue a job, and print its id", "--gpu AMOUNT [OPTIONS]"
    )
    for job in (run, submit):
        job.add_argument(
            "--gpu", required=True, metavar="AMOUNT", help=f"memory to reserve: {AMOUNT}"
        )
        job.add_argument("--limit", metavar="AMOUNT", help="what it may grow to (default: --gpu)")
        job.add_argument("--guaranteed", action="store_true", help="do not borrow, and never pause")
        job.add_argument(
            "--restartable",
            action="store_true",
            help="if it cannot be parked, stop it and queue it again when its room is needed",
        )
        add_compute_options(job)
    for runner in (sim, run, submit):
        runner.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)

    for listing in (
        command("status", "cli.status", "show the GPUs, and your claims and jobs"),
        command("jobs", "cli.status", "list your jobs"),
    ):
        listing.add_argument("--json", action="store_true", help="print JSON, with sizes in bytes")
    logs = command("logs", "cli.jobs", "print a job's output")
    logs.add_argument("-f", "--follow", action="store_true", help="go on until the job ends")
    wait = command("wait", "cli.jobs", "wait for a job, and exit with its exit code")
    cancel = command("cancel", "cli.jobs", "stop a job, or take it off the queue")
    for about_job in (logs, wait, cancel):
        about_job.add_argument("job", metavar="ID")
    for move in (
        command("park", "cli.moves", "move a notebook server's GPU memory to host RAM now"),
        command("resume", "cli.moves", "bring a notebook server's GPU memory back now"),
    ):
        move.add_argument("claim", nargs="?", metavar="CLAIM", help="default: your own")
    resize = command("resize", "cli.moves", "change a running claim's share, within its profile")
    resize.add_argument(
        "claim", nargs="?", metavar="CLAIM", help="or a job's id; default: your own"
    )
    add_resize_options(resize)
    return parser


def _dispatch(words: list[str]) -> int:
    if words[:1] == ["broker"]:  # traitlets reads its arguments
        import_module("jupyter_gpufrac.broker.app").main(words[1:])
        return 0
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
