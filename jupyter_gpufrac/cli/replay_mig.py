"""`gpufrac replay mig`."""

import json
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from ..errors import BadInput
from ..policy.mig.fitting import smallest
from ..policy.model.share import parse_time
from ..policy.model.state import Gpu
from ..replay import mig, mig_jobs, traces
from ..replay.workload import Job, Workload, counted
from ..simulator import MODELS, parse_gpus
from .replay_values import option, parse_count, parse_seconds
from .tables import show_table

MOST_SEEDS, MOST_JOBS = 1000, 50_000
NAMES = {
    "static": "a static layout",
    "first_fit": "dynamic first fit",
    "least_fragmentation": "+ least fragmentation",
    "load_balancing": "+ load balancing",
    "gpufrac": "+ moves (gpufrac)",
    "lower_bound": "lower bound",
}
COLUMNS = "METHOD,TOTAL TIME,SAVED VS STATIC,MEAN WAIT,SAVED VS FIRST FIT,MOVES,MIG CHANGES"


def mig_gpus(text: str) -> list[Gpu]:
    """Parse a list of GPUs, which must all be of one model that has MIG."""
    models = parse_gpus(text)
    if len({model.name for model in models}) > 1 or not models[0].has_mig:
        raise BadInput(
            f"{text!r} must be GPUs of one model with MIG. Choose from {', '.join(MODELS)}."
        )
    return [mig.mig_gpu_of(str(number), model) for number, model in enumerate(models)]


def workloads(
    trace: str | None, gpus: list[Gpu], seeds: range
) -> tuple[list[list[Job]], list[str]]:
    """Return the jobs for each seed, and notes on where they came from."""
    if trace is None:
        return [mig_jobs.reference(gpus, seed) for seed in seeds], ["Made 200 synthetic jobs."]
    read = traces.read_jobs_or_tokens(Path(trace))
    if not isinstance(read, Workload):
        drawn = [mig_jobs.from_requests(gpus, read, seed) for seed in seeds]
        made, requests = counted(len(drawn[0]), "job"), counted(len(read), "request")
        return drawn, [f"Made {made} by sampling {requests}."]
    jobs = [job for job in read.jobs if smallest(gpus[0], mig.share_of(job))]
    if not 0 < len(jobs) <= MOST_JOBS:
        raise BadInput(
            f"{trace} has {counted(len(jobs), 'job')} small enough for a MIG instance. "
            f"Give a trace with 1 to {MOST_JOBS:,} such jobs."
        )
    unfit = len(read.jobs) - len(jobs)
    left_out = (
        [f"Left out {counted(unfit, 'job')} too large for any MIG instance."] if unfit else []
    )
    return [jobs], read.notes + left_out


def rows(results: dict[str, mig.Outcome | None]) -> list[list[str]]:
    """Return a row of the table for each method."""

    def less(outcome: mig.Outcome, than: str, key: str) -> str:
        base = getattr(results[than], key, 0)
        return (
            f"{1 - getattr(outcome, key) / base:.1%}" if base >= getattr(outcome, key) > 0 else ""
        )

    return [
        [
            NAMES.get(name, name),
            *(f"{each.makespan:,.0f} s", less(each, "static", "makespan")),
            *(f"{each.mean_wait:,.0f} s", less(each, "first_fit", "mean_wait")),
            *(f"{each.moves:.0f}", f"{each.changes:.0f}"),
        ]
        if each
        else [NAMES[name], "some jobs never fit"]
        for name, each in results.items()
    ]


def replay_mig(arguments: Namespace) -> None:
    """Run `gpufrac replay mig`."""
    gpus = option(arguments, "gpus", mig_gpus)
    first, count = (option(arguments, name, parse_count) for name in ("seed", "seeds"))
    if not 0 < count <= MOST_SEEDS:
        raise BadInput(f"--seeds: give a number from 1 to {MOST_SEEDS:,}.")

    def or_none(text: str) -> bool:
        return not text.strip("0.% s") or text.lower() == "off"

    costs = mig.Costs(
        0 if or_none(arguments.contention) else option(arguments, "contention", parse_time),
        0 if or_none(arguments.change_cost) else option(arguments, "change-cost", parse_seconds),
        arguments.saves,
    )
    drawn, notes = workloads(arguments.trace, gpus, range(first, first + count))
    results = mig.compare(gpus, drawn, costs, strict=not arguments.passing)
    if arguments.json:
        figures = {name: each and asdict(each) for name, each in results.items()}
        print(json.dumps({"simulated": True, "notes": notes, "results": figures}, indent=2))
    else:
        print(f"Simulated: {len(gpus)} x {gpus[0].name}.", *(f"- {n}" for n in notes), sep="\n")
        show_table(COLUMNS, rows(results), "")
