"""The options of `gpufrac replay`."""

from ..clients.options import Parser

ABOUT = "simulate past or synthetic GPU use with gpufrac, and compare it with three alternatives"


def add_replay_options(parser: Parser) -> None:
    """Add the options of `gpufrac replay`."""
    parser.epilog = (
        "For GPUs in MIG mode, see `gpufrac replay mig --help`. To compare ways of placing pods "
        "on a cluster, see `gpufrac replay pack --help`."
    )
    parser.add_argument(
        "traces",
        nargs="*",
        metavar="TRACE",
        help="a CSV file of jobs or requests, the saved output of Slurm's `sacct --parsable2`, "
        "or the broker's state folder or ledger",
    )

    def add(group: str, *options: tuple[str, str, object, str]) -> None:
        added = parser.add_argument_group(group)
        for name, metavar, default, about in options:
            about += "" if default is None else f" (default: {default})".replace("%", "%%")
            added.add_argument(name, metavar=metavar, default=default, help=about)

    add(
        "the simulated node",
        (
            "--gpus",
            "GPUS",
            None,
            "its GPUs, such as 4xa100-40gb or 2x24GiB "
            "(default: the GPUs in the ledger, or else 8xa100-40gb)",
        ),
        ("--ram", "SIZE", "512GiB", "the host RAM that can hold parked GPU memory"),
        ("--idle-after", "DURATION", "5m", "how long a notebook is idle before its memory is lent"),
        (
            "--ageing",
            "DURATION",
            "1h",
            "a queued job gains priority each time it has waited this long",
        ),
        (
            "--slow-loan-factor",
            "N",
            "1.5",
            "a job that is slow to pause borrows only from notebooks that have been idle this many "
            "times as long as --idle-after",
        ),
        (
            "--park-cost",
            "S,S",
            "0.8,0.4",
            "the seconds that parking takes: a fixed time, and a time for each GB",
        ),
        (
            "--resume-cost",
            "S,S",
            "0.8,0.12",
            "the seconds that resuming takes: a fixed time, and a time for each GB",
        ),
        ("--cull-after", "DURATION", "1h", "how long a kernel is idle before the culler kills it"),
    )
    add(
        "the notebooks, jobs and requests",
        (
            "--for",
            "DURATION",
            None,
            "how much time to simulate (default: the length of the traces, or else 7d)",
        ),
        (
            "--notebooks",
            "N",
            None,
            "how many synthetic notebooks to add (default: as many as fit, or none with a ledger "
            "or a trace of requests)",
        ),
        ("--guarantee", "AMOUNT", "0.25", "the guarantee of each synthetic notebook"),
        ("--holds", "F", "90%", "how much of its guarantee each synthetic notebook uses"),
        ("--server", "AMOUNT", "0.5", "the guarantee of the server that answers requests"),
        (
            "--token-rates",
            "N,N",
            "20000,4000",
            "how many prompt tokens and output tokens that server handles in a second",
        ),
        (
            "--job-sizes",
            "F,F",
            None,
            "give each job a random part of a GPU from this range, such as 0.2,1, and leave out "
            "jobs with several GPUs",
        ),
        ("--seed", "N", "0", "the seed for all random choices"),
    )
    parser.add_argument(
        "--preset",
        choices=["training", "exploring"],
        default="training",
        help="whether synthetic notebooks run long cells (training, the default) or short ones",
    )
    parser.add_argument(
        "--typing",
        choices=["off", "free", "slow", "always"],
        default="slow",
        help="when typing in a parked notebook resumes it: never (off), if the GPU has room "
        "(free), also if the wait would be long (slow, the default), or always",
    )
    parser.add_argument(
        "--typing-lead",
        metavar="DURATION",
        default="5s",
        help="how long a user types before running a cell (default: 5s)",
    )
    parser.add_argument("--backlog", action="store_true", help="queue every job at the start")
    parser.add_argument(
        "--only",
        choices=["gpufrac", "whole", "fixed", "culler"],
        help="simulate only gpufrac, whole GPUs, fixed fractions, or fixed fractions with a culler "
        "that kills idle kernels (default: all four)",
    )
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--html", metavar="FILE", help="also write a report with charts")


def pack_parser() -> Parser:
    """Return the parser of `gpufrac replay pack`."""
    parser = Parser(
        prog="gpufrac replay pack",
        description="Place pods on nodes, one by one, until they have asked for 130% of the GPUs. "
        "Then print how much of the GPUs was allocated.",
        allow_abbrev=False,
    )
    parser.set_defaults(module="cli.replay", function="pack")
    parser.add_argument(
        "--pods", required=True, metavar="FILE", help="a CSV file of pods, in openb's format"
    )
    parser.add_argument(
        "--nodes", required=True, metavar="FILE", help="a CSV file of nodes, in openb's format"
    )
    parser.add_argument(
        "--seed",
        type=int,
        default=0,
        metavar="N",
        help="the seed for the order of the pods (default: 0)",
    )
    parser.add_argument(
        "--policy",
        choices=["gpufrac", "fgd", "best-fit"],
        default="gpufrac",
        help="how to choose a node for each pod (default: gpufrac)",
    )
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    return parser


def mig_parser() -> Parser:
    """Return the parser of `gpufrac replay mig`."""
    parser = Parser(
        prog="gpufrac replay mig",
        description="Simulate jobs on GPUs in MIG mode, with gpufrac and with simpler methods.",
        allow_abbrev=False,
    )
    parser.set_defaults(module="cli.replay_mig", function="replay_mig")
    add = parser.add_argument
    add(
        "trace",
        nargs="?",
        metavar="TRACE",
        help="a file of jobs or requests (default: 200 synthetic jobs)",
    )
    add("--gpus", default="4xa100-40gb", help="the GPUs, all of one model (default: %(default)s)")
    add(
        "--contention",
        default="15%",
        metavar="F",
        help="how much each other job on the same GPU slows a job (default: 15%%)",
    )
    add(
        "--change-cost",
        default="1",
        metavar="DURATION",
        help="how long it takes to create or destroy a MIG instance (default: 1s)",
    )
    add("--saves", action="store_true", help="assume that a job loses no work when it is moved")
    add(
        "--passing", action="store_true", help="let jobs overtake a waiting job, as the broker does"
    )
    add("--seed", default="0", metavar="N", help="the first random seed (default: 0)")
    add(
        "--seeds",
        default="1",
        metavar="N",
        help="run with this many seeds, and print the averages (default: 1)",
    )
    add("--json", action="store_true", help="print the results as JSON")
    return parser
