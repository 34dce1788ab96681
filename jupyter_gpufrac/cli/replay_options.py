"""The options of `gpufrac replay`."""

from ..clients.options import Parser

ABOUT = "Simulate past or synthetic GPU use, with gpufrac and three alternatives."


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
        help="A CSV file of jobs or requests, the saved output of Slurm's `sacct --parsable2`, or "
        "the broker's state folder or ledger.",
    )

    def add(group: str, *options: tuple[str, str, object, str]) -> None:
        added = parser.add_argument_group(group)
        for name, metavar, default, about in options:
            about += "" if default is None else f" The default is {default}.".replace("%", "%%")
            added.add_argument(name, metavar=metavar, default=default, help=about)

    add(
        "the simulated node",
        (
            "--gpus",
            "GPUS",
            None,
            "The node's GPUs, such as 4xa100-40gb or 2x24GiB. The default is the GPUs in the "
            "ledger, or else 8xa100-40gb.",
        ),
        ("--ram", "SIZE", "512GiB", "The host RAM that can be used for parked GPU memory."),
        (
            "--idle-after",
            "DURATION",
            "5m",
            "How long a notebook is idle before its memory is lent.",
        ),
        (
            "--ageing",
            "DURATION",
            "1h",
            "A queued job gains priority each time it has waited this long.",
        ),
        (
            "--slow-loan-factor",
            "N",
            "1.5",
            "A job that is slow to pause borrows only from notebooks that have been idle this "
            "many times as long as --idle-after.",
        ),
        (
            "--park-cost",
            "S,S",
            "0.8,0.4",
            "The seconds that parking takes: a fixed time, and a time for each GB.",
        ),
        (
            "--resume-cost",
            "S,S",
            "0.8,0.12",
            "The seconds that resuming takes: a fixed time, and a time for each GB.",
        ),
        ("--cull-after", "DURATION", "1h", "How long a kernel is idle before the culler kills it."),
    )
    add(
        "the notebooks, jobs and requests",
        (
            "--for",
            "DURATION",
            None,
            "How much time to simulate. The default is the length of the traces, or else 7d.",
        ),
        (
            "--notebooks",
            "N",
            None,
            "How many synthetic notebooks to add. The default is as many as fit, or none with a "
            "ledger or a trace of requests.",
        ),
        ("--guarantee", "AMOUNT", "0.25", "The guarantee of each synthetic notebook."),
        ("--holds", "F", "90%", "How much of its guarantee each synthetic notebook uses."),
        ("--server", "AMOUNT", "0.5", "The guarantee of the server that answers requests."),
        (
            "--token-rates",
            "N,N",
            "20000,4000",
            "How many prompt tokens and output tokens that server handles in a second.",
        ),
        (
            "--job-sizes",
            "F,F",
            None,
            "Give each job a random part of a GPU from this range, such as 0.2,1, and leave out "
            "jobs with several GPUs.",
        ),
        ("--seed", "N", "0", "The seed for all random choices."),
    )
    parser.add_argument(
        "--preset",
        choices=["training", "exploring"],
        default="training",
        help="Whether synthetic notebooks run long cells (training) or short ones (exploring). "
        "The default is training.",
    )
    parser.add_argument(
        "--typing",
        choices=["off", "free", "slow", "always"],
        default="slow",
        help="When typing in a parked notebook resumes it: never (off), if the GPU has room "
        "(free), also if the wait would be long (slow), or always. The default is slow.",
    )
    parser.add_argument(
        "--typing-lead",
        metavar="DURATION",
        default="5s",
        help="How long a user types before running a cell. The default is 5s.",
    )
    parser.add_argument("--backlog", action="store_true", help="Queue every job at the start.")
    parser.add_argument(
        "--only",
        choices=["gpufrac", "whole", "fixed", "culler"],
        help="Simulate only one method: gpufrac, whole GPUs, fixed fractions, or fixed fractions "
        "with a culler that kills idle kernels. By default all four are simulated.",
    )
    parser.add_argument("--json", action="store_true", help="Print the results as JSON.")
    parser.add_argument(
        "--html", metavar="FILE", help="Also write a report with charts to this file."
    )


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
        "--pods", required=True, metavar="FILE", help="A CSV file of pods, in openb's format."
    )
    parser.add_argument(
        "--nodes", required=True, metavar="FILE", help="A CSV file of nodes, in openb's format."
    )
    parser.add_argument(
        "--seed",
        type=int,
        default=0,
        metavar="N",
        help="The seed for the order of the pods. The default is 0.",
    )
    parser.add_argument(
        "--policy",
        choices=["gpufrac", "fgd", "best-fit"],
        default="gpufrac",
        help="How to choose a node for each pod. The default is gpufrac.",
    )
    parser.add_argument("--json", action="store_true", help="Print the results as JSON.")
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
        help="A file of jobs or requests. By default 200 synthetic jobs are made.",
    )
    add(
        "--gpus",
        default="4xa100-40gb",
        help="The GPUs, all of one model. The default is %(default)s.",
    )
    add(
        "--contention",
        default="15%",
        metavar="F",
        help="How much each other job on the same GPU slows a job. The default is 15%%.",
    )
    add(
        "--change-cost",
        default="1",
        metavar="DURATION",
        help="How long it takes to create or destroy a MIG instance. The default is 1s.",
    )
    add("--saves", action="store_true", help="Assume that a job loses no work when it is moved.")
    add(
        "--passing",
        action="store_true",
        help="Let jobs overtake a waiting job, as the broker does.",
    )
    add("--seed", default="0", metavar="N", help="The first random seed. The default is 0.")
    add(
        "--seeds",
        default="1",
        metavar="N",
        help="Run with this many seeds, and print the averages. The default is 1.",
    )
    add("--json", action="store_true", help="Print the results as JSON.")
    return parser
