"""Every command and its options. Their code is imported only when one runs, to keep help quick."""

import argparse
import textwrap
from typing import Any

from .. import __version__
from ..clients import options
from ..clients.options import Parser
from .replay_options import ABOUT, add_replay_options

_SETTINGS = (
    "Give settings with `--config FILE`, in Python or JSON, or one by one as `--Broker.NAME=VALUE`."
)
_NOTEBOOKS = (
    "The command comes last, after `--`. In its place you can give a notebook: `train.ipynb "
    "[-p NAME VALUE]... [-r NAME TEXT]... [--sweep NAME VALUE...]... [--output FILE] "
    "[--kernel NAME]`. A copy of the notebook is run and kept, by default as train.out.ipynb. "
    "-p sets a parameter, and -r sets one to plain text. With --sweep, `submit` queues one job for "
    "each combination of values."
)
_WHEN = "a date (2027-01-31), a month (2027-01) or how long ago (7d)"
_GPU = "The GPU's number or UUID."
_JSON = "Print JSON."
_CLAIM = "The id that `gpufrac status` shows for a server. The default is your own server."


class Command(Parser):
    """A command whose help ends with examples."""

    examples: tuple[str, ...] = ()

    def format_help(self) -> str:
        listed = "".join(f"  {self.prog} {example}".rstrip() + "\n" for example in self.examples)
        return super().format_help() + (f"\nexamples:\n{listed}" if listed else "")


class Commands(Parser):
    """The whole of `gpufrac`. Its help lists the commands under who uses them."""

    def __init__(self) -> None:
        super().__init__(
            prog="gpufrac",
            description="gpufrac gives each notebook a guaranteed part of a GPU, and lends idle "
            "memory to jobs.",
            allow_abbrev=False,
        )
        self.add_argument("--version", action="version", version=f"gpufrac {__version__}")
        self._commands = self.add_subparsers(metavar="COMMAND", required=True, parser_class=Command)
        self.groups: dict[str, dict[str, Command]] = {}

    def begin_group(self, heading: str) -> None:
        self.groups[heading] = {}

    def add(self, name: str, module: str, summary: str, *examples: str, **more: Any) -> Command:
        """Add a command to the last group. It runs the function of its name in that module."""
        added: Command = self._commands.add_parser(
            name, help=summary, description=summary, allow_abbrev=False, **more
        )
        added.set_defaults(module=module, function=name.replace("-", "_"), parser=added)
        added.examples = examples
        list(self.groups.values())[-1][name] = added
        return added

    def format_help(self) -> str:
        lines = ["usage: gpufrac [--version] COMMAND ...", "", str(self.description)]
        for heading, commands in self.groups.items():
            lines += ["", f"{heading}:"]
            for name, command in commands.items():
                indents: dict[str, Any] = {"initial_indent": f"  {name:<12}"}
                about = str(command.description)
                lines += textwrap.wrap(about, 100, subsequent_indent=" " * 14, **indents)
        return "\n".join([*lines, "", "Run `gpufrac COMMAND --help` for options and examples.", ""])


def _ends_in_a_command(parser: Command, usage: str) -> None:
    parser.usage = f"{parser.prog} {usage} -- COMMAND..."
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def _add_trials(commands: Commands) -> None:
    commands.begin_group("To try it out")
    up = commands.add("up", "local.up", "Start a JupyterHub for yourself, with a tour.", "")
    up.epilog = (
        "Only this machine can reach the hub. The tour is copied to ./gpufrac-tour. "
        "If there is no NVIDIA driver, a simulated GPU is used."
    )
    up.add_argument(
        "--port", type=int, help="The hub's port. The default is 8000, or any that is free."
    )
    up.add_argument("--no-browser", action="store_true", help="Print the link, but do not open it.")
    demo = commands.add("demo", "local.demo", "Lend a kernel's memory to a job, and get it back.")
    demo.epilog = "It uses a GPU that is free. If there is no NVIDIA driver, it simulates one."
    sim = commands.add(
        "sim", "cli.sim", "Run a command on simulated GPUs.", "--gpus 2x4GiB -- gpufrac doctor"
    )
    sim.epilog = "The command comes last, after `--`. Everything that it starts shares those GPUs."
    sim.add_argument(
        "--gpus",
        default="1x4GiB",
        help="The GPUs, such as 2x4GiB, 4xa100-40gb or h100-80gb:mig. The default is 1x4GiB.",
    )
    sim.add_argument(
        "--faults", action="store_true", help="Make the faults that $GPUFRAC_SIM/faults describes."
    )
    sim.add_argument("--desktop", metavar="SIZE", help="Let a desktop use this much of GPU 0.")
    _ends_in_a_command(sim, "[--gpus GPUS]")


def _add_shares(commands: Commands) -> None:
    commands.begin_group("For your notebooks")
    status = commands.add("status", "cli.status", "Show the GPUs, your share and your jobs.")
    status.add_argument("--json", action="store_true", help="Print JSON, with sizes in bytes.")
    summary = "Say what has slowed you or a job down in the last hour."
    why = commands.add("why", "cli.history", summary, "", "12")
    why.add_argument(
        "about",
        nargs="?",
        metavar="USER|JOB",
        help="A job's id or name. An administrator can also name a user. The default is you.",
    )
    summary = "Change the size of your share, or of a job."
    examples = "--gpu 0.5", "--gpu 10GiB --limit 20GiB", "12 --gpu 0.2"
    resize = commands.add("resize", "cli.moves", summary, *examples)
    resize.add_argument(
        "claim",
        nargs="?",
        metavar="CLAIM",
        help="The id of a server, a job or an array, or a user's name. The default is your server.",
    )
    options.add_resize_options(resize)
    resize.epilog = (
        "You can go up to the largest profile that you may choose, and an administrator can go "
        "further. If your limit equals your guarantee, the two change together."
    )
    summary = "Keep your idle GPU memory from being lent for a while."
    keep = commands.add("keep", "cli.moves", summary, "30m", "off")
    keep.add_argument(
        "duration", metavar="DURATION", help="How long, such as 30m or 2h. `off` ends it."
    )
    park = commands.add("park", "cli.moves", "Move your GPU memory to the machine's RAM now.")
    resume = commands.add("resume", "cli.moves", "Bring your parked memory back to the GPU now.")
    for move in (keep, park, resume):
        move.add_argument("claim", nargs="?", metavar="CLAIM", help=_CLAIM)
    summary = "Run this laptop's kernels and jobs on a hub."
    connect = commands.add("connect", "cli.connect", summary, "https://hub.example.org", "--undo")
    connect.add_argument(
        "hub", nargs="?", metavar="HUB_URL", help="The hub's address. The default is the last one."
    )
    connect.add_argument(
        "--profile", metavar="SLUG", help="The profile to use if your server has to be started."
    )
    connect.add_argument("--server", metavar="NAME", help="Use this named server.")
    connect.add_argument("--undo", action="store_true", help="Forget the hub and your token.")
    connect.epilog = (
        "It asks for your hub token, or reads it from standard input or JUPYTERHUB_API_TOKEN."
    )


def _add_jobs(commands: Commands) -> None:
    commands.begin_group("For jobs")
    submit = commands.add(
        *("submit", "cli.jobs", "Queue a job, and print its id."),
        "--gpu 0.5 -- python train.py",
        "--gpu 10GiB --name sweep --array 0-49%4 -- python train.py",
        "--gpu 0.25 train.ipynb --sweep rate 0.1 0.01",
    )
    summary = "Wait for GPU memory, then run a command in this terminal."
    run = commands.add("run", "cli.jobs", summary, "--gpu 0.5 -- python train.py")
    for job in (run, submit):
        options.add_job_options(job)
        job.epilog = _NOTEBOOKS
    options.add_array_options(submit)
    for job in (run, submit):
        _ends_in_a_command(job, "--gpu AMOUNT [OPTIONS]")
    summary = "List your jobs, or show one in full."
    jobs = commands.add("jobs", "cli.jobs", summary, "", "12", "--state failed --expand")
    options.add_listing_options(jobs)
    jobs.add_argument("--json", action="store_true", help="Print JSON, with sizes in bytes.")
    logs = commands.add("logs", "cli.jobs", "Print a job's output.", "--follow 12")
    logs.add_argument(
        "-f", "--follow", action="store_true", help="Keep printing until the job ends."
    )
    logs.add_argument(
        "job", metavar="ID", help="A job's id or name. For job 3 of array 12, write 12_3."
    )
    wait = commands.add("wait", "cli.jobs", "Wait for jobs to end.", "12", "--all --timeout 2h")
    options.add_wait_options(wait)
    wait.epilog = "It exits with the exit code of the first job that failed, or 124 at the timeout."
    summary = "Stop jobs, or take them off the queue."
    options.add_selection(commands.add("cancel", "cli.jobs", summary, "12 15", "--all"))
    summary = "Repeat a job, or the failed jobs of an array."
    rerun = commands.add("rerun", "cli.jobs", summary, "12 --gpu 0.5")
    options.add_rerun_options(rerun)
    rerun.epilog = "The new jobs get the folder, the environment and the options of the old ones."


def _add_reports(commands: Commands) -> None:
    commands.begin_group("To see how the GPUs are used")
    commands.add("top", "cli.top", "Watch the GPUs, servers and jobs, live.")
    summary = "List recent parks, waits and jobs, with their reasons."
    events = commands.add("events", "cli.history", summary, "--since 1h")
    events.add_argument("--since", metavar="WHEN", help=f"Begin at {_WHEN}.")
    events.add_argument("--user", metavar="NAME", help="List only this user's events.")
    events.add_argument(
        "-n", "--limit", type=int, default=50, metavar="N", help="How many. The default is 50."
    )
    events.add_argument("--json", action="store_true", help=_JSON)
    summary = "Report GPU-hours by user, group or job."
    examples = "--since 7d", "--since 30d --by week --per group --csv"
    usage = commands.add("usage", "cli.usage", summary, *examples)
    usage.add_argument(
        "--since", metavar="WHEN", help=f"Begin at {_WHEN}. The default is the first record."
    )
    usage.add_argument(
        "--until", metavar="WHEN", help="End with this day or month. The default is now."
    )
    usage.add_argument(
        "--by",
        choices=["day", "week", "month", "all"],
        default="all",
        help="The period that each row covers. The default is all.",
    )
    usage.add_argument(
        "--per",
        choices=["user", "group", "job"],
        default="user",
        help="What each row is about. The default is user.",
    )
    usage.add_argument("--user", metavar="NAME", help="Report only on this user.")
    forms = usage.add_mutually_exclusive_group()
    forms.add_argument("--csv", action="store_true", help="Print CSV, for a spreadsheet.")
    forms.add_argument("--json", action="store_true", help=_JSON)


def _add_reserve(commands: Commands) -> None:
    reserve = commands.add(
        *("reserve", "cli.bookings", "Book GPUs for a user or a group, or list the bookings."),
        "--user teacher --gpu 2 --for 3d",
        "class --group students --from 'monday 14:00' --for 2h --weekly",
    )
    for name, metavar, about in (
        ("--gpu", "AMOUNT", "Book this much, such as 0.5 or 2, in place of a pool."),
        ("--user", "NAME", "Book for this user of the hub."),
        ("--group", "NAME", "Book for this group on the hub, or this Unix group."),
    ):
        reserve.add_argument(name, metavar=metavar, help=about)
    reserve.add_argument(
        "pool", nargs="?", metavar="POOL", help="The name of a pool in Broker.pools, or `default`."
    )
    reserve.add_argument(
        "--from",
        dest="start",
        metavar="WHEN",
        help="When it begins, in the broker's time zone, such as '2027-01-31 14:00' or "
        "'monday 14:00'. The default is now.",
    )
    reserve.add_argument("--for", dest="length", metavar="DURATION", help="How long, such as 2h.")
    reserve.add_argument("--weekly", action="store_true", help="Repeat it every week.")
    reserve.add_argument("--until", metavar="DATE", help="The last day of a weekly booking.")
    reserve.add_argument(
        "--make-borrowers",
        action="store_true",
        help="Take the guarantees of servers that are in the way. They go on as borrowers.",
    )
    reserve.add_argument("--cancel", metavar="ID", help="Cancel this booking.")
    reserve.add_argument("--json", action="store_true", help=_JSON)


def _add_administration(commands: Commands) -> None:
    commands.begin_group("For administrators")
    _add_reserve(commands)
    summary = "Take a GPU out of use, and list who is still on it."
    drain = commands.add("drain", "cli.drain", summary, "0 --wait", "--undo 0")
    drain.add_argument("gpu", metavar="GPU", help=_GPU)
    drain.add_argument("--undo", action="store_true", help="Put the GPU back in use.")
    drain.add_argument("--wait", action="store_true", help="Wait until nothing is left on the GPU.")
    drain.add_argument("--timeout", metavar="DURATION", help="Wait this long at most, such as 2h.")
    clear = commands.add("clear", "cli.node", "Allow parking on a GPU again after a driver fault.")
    clear.add_argument("gpu", metavar="GPU", help=_GPU)
    summary = "Turn gpufrac off on this node: restore parked memory and stop enforcing limits."
    disable = commands.add("disable", "cli.node", summary)
    disable.add_argument("--undo", action="store_true", help="Turn gpufrac on again.")
    # traitlets reads the options of `rescue` and `broker`.
    summary = "Restore parked memory when the broker will not start."
    commands.add("rescue", "broker.app", summary, epilog=_SETTINGS)
    add_replay_options(commands.add("replay", "cli.replay", ABOUT))


def _add_set_up(commands: Commands) -> None:
    commands.begin_group("To set it up")
    summary = "Write the settings and services for this machine to a folder, for you to review."
    init = commands.add("init", "local.init.command", summary, "", "--users 12 ~/lab-setup")
    init.add_argument(
        "folder",
        nargs="?",
        default="gpufrac-setup",
        metavar="FOLDER",
        help="Where to write the files. The default is gpufrac-setup.",
    )
    init.add_argument(
        "--users", metavar="N", help="How many people will use the GPUs. By default you are asked."
    )
    init.add_argument("--force", action="store_true", help="Replace files that are in the folder.")
    init.epilog = "It installs nothing. The folder has a script, install.sh, that does that."
    summary = "Check this machine, and try a memory limit and a handoff."
    example = "--hub-config /etc/jupyterhub/jupyterhub_config.py"
    doctor = commands.add("doctor", "local.doctor", summary, "", example)
    doctor.add_argument(
        "--gpu", help="The number or UUID of the GPU to try. The default is the emptiest."
    )
    doctor.add_argument("--json", action="store_true", help="Print JSON, for a bug report.")
    doctor.add_argument(
        "--hub-config",
        metavar="FILE",
        help="Check this jupyterhub_config.py too. The default is TLJH's, if that is installed.",
    )
    summary = "Run the broker, the service that shares out this machine's GPUs."
    commands.add("broker", "broker.app", summary, epilog=_SETTINGS)
    summary = "Print a script that applies GPU shares to SSH logins."
    hook = commands.add("login-hook", "cli.node", summary)
    hook.add_argument(
        "--sshd", action="store_true", help="Print a file for sshd_config.d, not for profile.d."
    )
    summary = "Print a script that completes gpufrac's commands when you press Tab."
    example = "bash > ~/.local/share/bash-completion/completions/gpufrac"
    completion = commands.add("completion", "cli.completion", summary, example)
    completion.add_argument("shell", choices=["bash", "zsh", "tcsh"], help="Your shell.")
    _add_engines(commands)


def _add_engines(commands: Commands) -> None:
    slurm = commands.add("slurm", "cli.engines", "Run the hook or the agent on a Slurm node.")
    slurm.add_argument("part", choices=["hook", "agent"], help="Which of the two to run.")
    summary = "Run the driver or the operator. The Helm chart uses this."
    kubernetes = commands.add("kubernetes", "cli.engines", summary)
    kubernetes.add_argument("part", choices=["driver", "operator"], help="Which of the two to run.")
    for engine, seconds in ((slurm, 10), (kubernetes, 30)):
        about = "This node's name. The default is the host name."
        engine.add_argument("--node", metavar="NAME", help=about)
        about = f"The seconds between checks for missed changes. The default is {seconds}."
        engine.add_argument("--resync", type=float, default=seconds, metavar="S", help=about)
    for name, metavar, default, about in (
        ("--kubelet-dir", "FOLDER", "/var/lib/kubelet", "The kubelet's folder."),
        ("--cdi-dir", "FOLDER", "/var/run/cdi", "The folder for CDI specs."),
        ("--libraries", "KIND", "nvidia.com/gpu", "The CDI kind that provides NVIDIA's libraries."),
    ):
        about += " The default is %(default)s."
        kubernetes.add_argument(name, metavar=metavar, default=default, help=about)


def build_parser() -> Commands:
    """Return the parser for every command."""
    commands = Commands()
    for add in (
        _add_trials,
        _add_shares,
        _add_jobs,
        _add_reports,
        _add_administration,
        _add_set_up,
    ):
        add(commands)
    return commands
