"""Every command and its options. Their code is imported only when one runs, to keep help quick."""

import argparse

from ..clients import options
from ..clients.options import Parser
from .replay_options import ABOUT, add_replay_options

SETTINGS = "It takes `--config FILE`, in Python or JSON, and any `--Broker.NAME=VALUE`."
NOTEBOOKS = (
    "The command comes last, after `--`. It may be a notebook: `train.ipynb [-p NAME VALUE]... "
    "[-r NAME TEXT]... [--sweep NAME VALUE...]... [--output FILE] [--kernel NAME]`. "
    "A copy is run and kept, by default as train.out.ipynb. -r passes a value as text. "
    "`submit` queues a job for each combination of the --sweep values."
)


def build_parser() -> Parser:
    """Return the parser for every command."""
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
        added.set_defaults(module=module, function=name.replace("-", "_"), parser=added)
        return added

    up = command("up", "local.up", "start a broker and a JupyterHub for yourself, on loopback")
    up.epilog = "It copies a tour to ./gpufrac-tour. With no driver, it uses a simulated GPU."
    up.add_argument("--port", type=int, help="the hub's port (default: 8000, or any free one)")
    up.add_argument("--no-browser", action="store_true", help="only print the link")
    demo = command("demo", "local.demo", "show the whole handoff in a real kernel, and check it")
    demo.epilog = "It takes a GPU that nobody uses, or with no driver a simulated one."
    # traitlets reads the options of these two.
    for name, summary in (
        ("broker", "run the node's broker"),
        ("rescue", "resume parked processes while no broker runs"),
    ):
        commands.add_parser(name, help=summary, description=summary, epilog=SETTINGS)
    doctor = command("doctor", "local.doctor", "check this machine, and try a cap and a handoff")
    doctor.add_argument("--gpu", help="the index or UUID to try; default: the emptiest")
    doctor.add_argument("--json", action="store_true", help="print a report to attach to a bug")
    doctor.add_argument(
        "--hub-config", metavar="FILE", help="check this jupyterhub_config.py; default: TLJH's"
    )

    sim = command("sim", "cli.sim", "run a command on simulated GPUs", "[--gpus GPUS]")
    sim.add_argument(
        "--gpus", default="1x4GiB", help="such as 2x4GiB, 4xa100-40gb or h100-80gb:mig"
    )
    sim.epilog = "The command comes last, after `--`. All that it starts shares those GPUs."
    sim.add_argument("--faults", action="store_true", help="read faults from $GPUFRAC_SIM/faults")
    sim.add_argument("--desktop", metavar="SIZE", help="memory that a desktop holds on GPU 0")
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
        options.add_job_options(job)
        job.epilog = NOTEBOOKS
    options.add_array_options(submit)
    for runner in (sim, run, submit):
        runner.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)

    status = command("status", "cli.status", "show the GPUs, and your claims and jobs")
    jobs = command("jobs", "cli.jobs", "list your jobs, or show one in full")
    options.add_listing_options(jobs)
    for listing in (status, jobs):
        listing.add_argument("--json", action="store_true", help="print JSON, with sizes in bytes")
    logs = command("logs", "cli.jobs", "print a job's output")
    logs.add_argument("-f", "--follow", action="store_true", help="go on until the job ends")
    logs.add_argument("job", metavar="ID", help="a job's id or name, or 12_3 for one of an array")
    wait = command("wait", "cli.jobs", "wait for jobs to end")
    options.add_wait_options(wait)
    wait.epilog = "It exits with the exit code of the first job that failed, or 124 at the timeout."
    options.add_selection(command("cancel", "cli.jobs", "stop jobs, or take them off the queue"))
    rerun = command("rerun", "cli.jobs", "repeat a job, or the failures of an array")
    options.add_rerun_options(rerun)
    rerun.epilog = "The new jobs get the folder, the environment and the options of the old ones."
    for move in (
        command("park", "cli.moves", "move a notebook server's GPU memory to host RAM now"),
        command("resume", "cli.moves", "bring a notebook server's GPU memory back now"),
    ):
        move.add_argument("claim", nargs="?", metavar="CLAIM", help="default: your own")
    resize = command("resize", "cli.moves", "change a running share, up to your largest profile")
    resize.add_argument(
        "claim",
        nargs="?",
        metavar="CLAIM",
        help="or a running or queued job, an array, or a user's name; default: your own",
    )
    options.add_resize_options(resize)
    resize.epilog = (
        "A limit that equals its guarantee follows it. An admin may go past the profiles."
    )
    keep = command("keep", "cli.moves", "do not lend a notebook server's idle memory for a while")
    keep.add_argument("duration", metavar="DURATION", help="such as 30m or 2h; `off` ends it")
    keep.add_argument("claim", nargs="?", metavar="CLAIM", help="default: your own")

    command("top", "cli.top", "watch the GPUs, claims, jobs and handoffs")
    usage = command("usage", "cli.usage", "report GPU-hours by user and period")
    when = "a date (2027-01-31), a month (2027-01) or how long ago (7d)"
    usage.add_argument("--since", metavar="WHEN", help=f"{when}; default: the beginning")
    usage.add_argument("--until", metavar="WHEN", help="likewise, and included; default: now")
    usage.add_argument(
        "--by", choices=["day", "week", "month", "all"], default="all", help="a row's period"
    )
    usage.add_argument(
        "--per", choices=["user", "group", "job"], default="user", help="whom a row is for"
    )
    usage.add_argument("--user", metavar="NAME", help="only this user")
    forms = usage.add_mutually_exclusive_group()
    forms.add_argument("--csv", action="store_true", help="print CSV")
    forms.add_argument("--json", action="store_true", help="print JSON")
    why = command("why", "cli.history", "say what has held you or a job up in the last hour")
    why.add_argument(
        "about", nargs="?", metavar="USER|JOB", help="a job's id or name, or a user (default: you)"
    )
    events = command("events", "cli.history", "list recent parks, waits and jobs, with reasons")
    events.add_argument("--since", metavar="WHEN", help=when)
    events.add_argument("--user", metavar="NAME", help="list only this user's events")
    events.add_argument(
        "-n", "--limit", type=int, default=50, metavar="N", help="how many to list (default: 50)"
    )
    events.add_argument("--json", action="store_true", help="print JSON")
    drain = command("drain", "cli.drain", "let a GPU take no new servers or jobs")
    drain.add_argument("gpu", metavar="GPU", help="its index or UUID")
    drain.add_argument("--undo", action="store_true", help="let it take them again")
    drain.add_argument("--wait", action="store_true", help="wait until nothing runs on the GPU")
    drain.add_argument("--timeout", metavar="DURATION", help="wait this long at most, such as 2h")
    clear = command("clear", "cli.node", "let handoff go on, after the driver has lost a process")
    clear.add_argument("gpu", metavar="GPU", help="its index or UUID")
    reserve = command(
        "reserve", "cli.bookings", "book GPUs for a user or a group, or list the bookings"
    )
    reserve.add_argument("pool", nargs="?", metavar="POOL", help="of Broker.pools, or `default`")
    reserve.epilog = "For example: gpufrac reserve --user teacher --gpu 2 --for 3d"
    reserve.add_argument(
        "--gpu", metavar="AMOUNT", help="book this much, such as 0.5 or 2, not a pool"
    )
    reserve.add_argument("--user", metavar="NAME", help="a user, as named on the hub")
    reserve.add_argument("--group", metavar="NAME", help="a group on the hub, or a Unix group")
    when = "such as '2027-01-31 14:00' or 'monday 14:00', in the broker's time zone; default: now"
    reserve.add_argument("--from", dest="start", metavar="WHEN", help=when)
    reserve.add_argument("--for", dest="length", metavar="DURATION", help="such as 2h")
    reserve.add_argument("--weekly", action="store_true", help="and then each week")
    reserve.add_argument("--until", metavar="DATE", help="the last day of a weekly booking")
    reserve.add_argument(
        "--make-borrowers",
        action="store_true",
        help="turn the servers that are in the way into borrowers",
    )
    reserve.add_argument("--cancel", metavar="ID", help="cancel this booking")
    reserve.add_argument("--json", action="store_true", help="print JSON")
    hook = command("login-hook", "cli.node", "print what puts logins under their users' claims")
    hook.add_argument("--sshd", action="store_true", help="for sshd_config.d, not for profile.d")
    disable = command("disable", "cli.node", "stop lending, resume all that fits, open the gates")
    disable.add_argument("--undo", action="store_true", help="manage the GPUs again")
    connect = command("connect", "cli.connect", "run this machine's kernels and jobs on a hub")
    connect.add_argument("hub", nargs="?", metavar="HUB_URL", help="default: the last one")
    connect.add_argument("--profile", metavar="SLUG", help="if your server has to be started")
    connect.add_argument("--server", metavar="NAME", help="use this named server")
    connect.add_argument("--undo", action="store_true", help="forget the hub, and the token")
    connect.epilog = "The token is asked for, or read from standard input or JUPYTERHUB_API_TOKEN."
    slurm = command("slurm", "cli.engines", "for Slurm's nodes: the hook, or the agent")
    slurm.add_argument("part", choices=["hook", "agent"], help="which to run")
    kubernetes = command("kubernetes", "cli.engines", "for the Helm chart: its driver or operator")
    kubernetes.add_argument("part", choices=["driver", "operator"], help="which to run")
    for engine, seconds in ((slurm, 10), (kubernetes, 30)):
        engine.add_argument("--node", metavar="NAME", help="default: the host's name")
        about = f"seconds between checks for what was missed (default: {seconds})"
        engine.add_argument("--resync", type=float, default=seconds, metavar="S", help=about)
    for name, metavar, default, about in (
        ("--kubelet-dir", "FOLDER", "/var/lib/kubelet", "the kubelet's"),
        ("--cdi-dir", "FOLDER", "/var/run/cdi", "where CDI specs go"),
        ("--libraries", "KIND", "nvidia.com/gpu", "the CDI kind that brings NVIDIA's libraries"),
    ):
        about += " (default: %(default)s)"
        kubernetes.add_argument(name, metavar=metavar, default=default, help=about)
    add_replay_options(command("replay", "cli.replay", ABOUT))
    return parser
