"""`gpufrac replay` and `gpufrac replay pack`."""

import json
import math
import sys
from argparse import Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from ..clients.http import Json
from ..errors import BadInput, GPUFracError
from ..gpu.nvml import Device
from ..policy.admission.guarantees import check_share
from ..policy.model.costs import Cost
from ..policy.model.share import parse_share, parse_time
from ..policy.model.state import Gpu
from ..replay import engine, ledgers, report, synthetic, traces
from ..replay import pack as packing
from ..replay.baselines import REGIMES
from ..replay.workload import USUAL, Setup, Workload, counted, fit_to
from ..simulator import parse_gpus
from .replay_values import (
    LONGEST,
    option,
    parse_count,
    parse_factor,
    parse_pair,
    parse_seconds,
    parse_size,
)
from .tables import show_table

WEEK, MOST_GPUS, MOST_NOTEBOOKS = 7 * 86400, 256, 10_000


def _gpus(text: str) -> tuple[Gpu, ...]:
    if any(model.mig_on for model in parse_gpus(text, MOST_GPUS)):
        raise BadInput("To replay GPUs in MIG mode, use `gpufrac replay mig`.")
    return tuple(
        Gpu(
            str(n),
            Device(n, "", "", model.total, model.reserved).usable,
            model.context,
            name=model.name,
        )
        for n, model in enumerate(parse_gpus(text, MOST_GPUS))
    )


def _read_traces(arguments: Namespace) -> Workload:
    rates = option(arguments, "token-rates", parse_pair)
    if not all(rates):
        raise BadInput("--token-rates: both rates must be above 0, as in 20000,4000.")
    serving = traces.Serving(option(arguments, "server", partial(parse_share, priority=2)), *rates)
    workload = Workload()
    for path in map(Path, arguments.traces):
        is_ledger = ledgers.is_ledger(path)
        workload.add(ledgers.read_ledger(path) if is_ledger else traces.read_trace(path, serving))
    seed = option(arguments, "seed", parse_count)
    if arguments.job_sizes:
        least, most = option(arguments, "job-sizes", parse_pair)
        if not 0.001 <= least <= most <= 1:
            raise BadInput(
                "--job-sizes: give two fractions of a GPU, the smaller one first, as in 0.2,1."
            )
        traces.with_sizes(workload, least, most, seed)
    if arguments.backlog:
        traces.as_backlog(workload, seed)
    return workload


def _notebooks(arguments: Namespace, workload: Workload, gpus: tuple[Gpu, ...]) -> Workload:
    share = option(arguments, "guarantee", partial(parse_share, priority=1))
    if arguments.notebooks is not None:
        count = option(arguments, "notebooks", parse_count)
    else:
        fit = (
            sum(gpu.usable // max(1, share.size.of(gpu.usable)) for gpu in gpus) // share.size.count
        )
        count = 0 if workload.sessions or workload.gpus else max(1, fit)
    if count > MOST_NOTEBOOKS:
        raise BadInput(f"A replay can have up to {MOST_NOTEBOOKS:,} notebooks. Lower --notebooks.")
    if count:
        check_share(gpus, share)
    holds, seed = option(arguments, "holds", parse_time), option(arguments, "seed", parse_count)
    return synthetic.notebooks(count, arguments.preset, share, holds, seed)


def prepare(arguments: Namespace) -> tuple[Workload, Setup]:
    """Turn the options of `gpufrac replay` into a workload, and the node to replay it on."""
    workload = _read_traces(arguments)
    gpus = (
        option(arguments, "gpus", _gpus)
        if arguments.gpus
        else workload.gpus or _gpus("8xa100-40gb")
    )
    workload.add(_notebooks(arguments, workload, gpus))
    fit_to(workload, gpus)
    span = (
        WEEK if arguments.backlog or not workload.span else min(LONGEST, math.ceil(workload.span))
    )
    setup = Setup(
        gpus=gpus,
        host_ram=option(arguments, "ram", parse_size),
        seconds=option(arguments, "for", parse_seconds) if getattr(arguments, "for") else span,
        idle_after=option(arguments, "idle-after", parse_seconds),
        settings=replace(
            USUAL,
            ageing=option(arguments, "ageing", parse_seconds),
            slow_loan_factor=option(arguments, "slow-loan-factor", parse_factor),
        ),
        park=Cost(*option(arguments, "park-cost", parse_pair)),
        resume=Cost(*option(arguments, "resume-cost", parse_pair)),
        typing=arguments.typing,
        typing_lead=option(arguments, "typing-lead", parse_seconds),
        cull_after=option(arguments, "cull-after", parse_seconds),
    )
    if late := sum(job.submitted > setup.seconds for job in workload.jobs):
        workload.notes.append(
            f"Left out {counted(late, 'job')} submitted after the replay ends (see --for)."
        )
    return workload, setup


def _write(path: str, text: str) -> None:
    try:
        Path(path).write_text(text, "utf-8")
    except OSError as error:
        raise GPUFracError(
            f"Cannot write {path} ({error.strerror}). Give another file to --html."
        ) from None


def _check_report_path(arguments: Namespace) -> None:
    """Check the path before the replay, which can take minutes, and never overwrite a trace."""
    path = Path(arguments.html)
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise BadInput(f"--html: {path} is not an HTML file. Give a name such as report.html.")
    if not path.parent.is_dir():
        raise BadInput(f"--html: there is no folder {path.parent}. Create it, or choose another.")


def replay(arguments: Namespace) -> None:
    """Run `gpufrac replay`."""
    if arguments.html:
        _check_report_path(arguments)
    workload, setup = prepare(arguments)
    regimes = {key: REGIMES[key] for key in ([arguments.only] if arguments.only else REGIMES)}
    results: dict[str, Json] = {}
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        for key, regime in regimes.items():
            if not console.is_terminal:
                print(f"gpufrac: replaying with {regime.name}", file=sys.stderr)
            step = partial(progress.advance, progress.add_task(regime.name, total=engine.STEPS))
            results[key] = engine.replay(workload, setup, regime, step).figures()
    about = {"simulated": True, "seconds": setup.seconds, "gpus": len(setup.gpus)}
    outcome = {**about, "notes": workload.notes, "results": results}
    names = [regime.name for regime in regimes.values()]
    if arguments.json:
        print(json.dumps(outcome, indent=2))
    else:
        print(f"Simulated: {report.heading(outcome)}.")
        print(*(f"- {note}" for note in workload.notes), "", sep="\n")
        show_table(",".join(["", *names]), report.rows(results), "")
    if arguments.html:
        _write(arguments.html, report.html(outcome))


def pack(arguments: Namespace) -> None:
    """Run `gpufrac replay pack`."""
    pods, machines = (
        packing.read_pods(Path(arguments.pods)),
        packing.read_machines(Path(arguments.nodes)),
    )
    percent = packing.pack(pods, machines, arguments.seed, packing.POLICIES[arguments.policy])
    if arguments.json:
        print(json.dumps({"allocated_percent": round(percent, 4)}))
    else:
        print(f"{percent:.2f}% of the GPUs were allocated.")
