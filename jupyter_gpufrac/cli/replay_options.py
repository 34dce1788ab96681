"""The options of `gpufrac replay`."""

from ..clients.options import Parser

ABOUT = "replay traces or a ledger under the broker's policy and three others, in virtual time"


def add_replay_options(parser: Parser) -> None:
    """Add the options of `gpufrac replay`."""
    parser.epilog = "See also `gpufrac replay mig --help`, and `gpufrac replay pack --help`."
    parser.add_argument(
        "traces",
        nargs="*",
        metavar="TRACE",
        help="a CSV file of jobs or requests, or a ledger or its folder",
    )

    def add(group: str, *options: tuple[str, str, object, str]) -> None:
        added = parser.add_argument_group(group)
        for name, metavar, default, about in options:
            about += "" if default is None else f" (default: {default})".replace("%", "%%")
            added.add_argument(name, metavar=metavar, default=default, help=about)

    add(
        "the node",
        ("--gpus", "GPUS", None, "as for `gpufrac sim` (default: a ledger's, or 8xa100-40gb)"),
        ("--ram", "SIZE", "512GiB", "host RAM that may hold parked memory"),
        ("--idle-after", "DURATION", "5m", "as the broker's"),
        ("--ageing", "DURATION", "1h", "as the broker's"),
        ("--park-cost", "S,S", "0.8,0.4", "seconds for a park, and for each GB"),
        ("--resume-cost", "S,S", "0.8,0.12", "the same for a resume"),
        ("--cull-after", "DURATION", "1h", "for the idle culler"),
    )
    add(
        "the work",
        ("--for", "DURATION", None, "how long (default: as long as the traces, or 7d)"),
        (
            "--notebooks",
            "N",
            None,
            "synthetic ones (default: as many as fit, unless a trace has its own)",
        ),
        ("--guarantee", "AMOUNT", "0.25", "of each"),
        ("--holds", "F", "90%", "of its guarantee"),
        ("--server", "AMOUNT", "0.5", "the guarantee of the server of a request trace"),
        ("--token-rates", "N,N", "20000,4000", "prompt and output tokens for a second of its GPU"),
        (
            "--job-sizes",
            "F,F",
            None,
            "keep jobs of one GPU, and draw their sizes evenly from this range",
        ),
        ("--seed", "N", "0", "for all that is drawn"),
    )
    parser.add_argument(
        "--slow-loan-factor",
        metavar="N",
        default="1.5",
        help="as the broker's (default: 1.5)",
    )
    parser.add_argument(
        "--preset",
        choices=["training", "exploring"],
        default="training",
        help="how notebooks behave",
    )
    parser.add_argument(
        "--typing",
        choices=["off", "free", "slow", "always"],
        default="slow",
        help="when to resume as the user types: never, if there is free room, also if the wait "
        "would be long (default), or always",
    )
    parser.add_argument(
        "--typing-lead",
        metavar="DURATION",
        default="5s",
        help="how long before a cell its user begins to type (default: 5s)",
    )
    parser.add_argument("--backlog", action="store_true", help="queue every job at the start")
    parser.add_argument(
        "--only", choices=["gpufrac", "whole", "fixed", "culler"], help="run only this one"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--html", metavar="FILE", help="write a report with plots")


def pack_parser() -> Parser:
    """Return the parser of `gpufrac replay pack`."""
    parser = Parser(
        prog="gpufrac replay pack",
        description="Pack pods onto nodes until 130% of the GPUs have been asked for.",
        allow_abbrev=False,
    )
    parser.set_defaults(module="cli.replay", function="pack")
    parser.add_argument("--pods", required=True, metavar="FILE", help="an openb pod list")
    parser.add_argument("--nodes", required=True, metavar="FILE", help="an openb node list")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="for the shuffle")
    parser.add_argument(
        "--policy",
        choices=["gpufrac", "fgd", "best-fit"],
        default="gpufrac",
        help="the score to place by",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def mig_parser() -> Parser:
    """Return the parser of `gpufrac replay mig`."""
    parser = Parser(
        prog="gpufrac replay mig",
        description="Replay jobs on GPUs in MIG mode, under the broker's policy and simpler ones.",
        allow_abbrev=False,
    )
    parser.set_defaults(module="cli.replay_mig", function="replay_mig")
    add = parser.add_argument
    add("trace", nargs="?", metavar="TRACE", help="of jobs or requests; default: synthetic jobs")
    add("--gpus", default="4xa100-40gb", help="of one model (default: %(default)s)")
    add("--contention", default="15%", metavar="F", help="how much a neighbour slows a job (15%%)")
    add("--change-cost", default="1", metavar="DURATION", help="to make or destroy an instance (1)")
    add("--saves", action="store_true", help="a job that is moved loses no work")
    add("--passing", action="store_true", help="let jobs pass one that waits, as the broker does")
    add("--seed", default="0", metavar="N", help="the first (default: 0)")
    add("--seeds", default="1", metavar="N", help="give the means of so many (default: 1)")
    add("--json", action="store_true", help="print JSON")
    return parser
