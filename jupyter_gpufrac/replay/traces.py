"""Job traces and request traces, told apart by their columns.

docs/how-to/replay.md lists the formats.
"""

import random
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import BadInput
from ..policy.model.share import MOST_GPUS, Amount, Share, parse_amount, parse_priority, parse_size
from . import sacct
from .tables import Clock, Row, Table, read_table
from .workload import NEVER_STARTED, NO_GPU, Job, Session, Skip, Workload, counted, whole_gpus

KINDS = {
    "jobs": ("submit", "duration", "gpu"),
    "Philly": ("num_gpu", "submit_time or submit_min", "duration or duration_min"),
    "Slurm": sacct.NEEDED,
    "openb": ("num_gpu", "gpu_milli", "creation_time", "deletion_time"),
    "Azure": ("TIMESTAMP", "ContextTokens", "GeneratedTokens"),
    "BurstGPT": ("Timestamp", "Request tokens", "Response tokens"),
}
_OF_REQUESTS = ("Azure", "BurstGPT")
_OWN_COLUMNS = "A list of your own jobs needs the columns submit, duration and gpu."
_ADVICE = (
    f"{_OWN_COLUMNS} For Slurm's jobs, save the output of `{sacct.COMMAND}`. "
    "The Philly, openb, Azure and BurstGPT traces are read as they are published."
)
_YES = {"": False, "0": False, "no": False, "false": False, "1": True, "yes": True, "true": True}


@dataclass(frozen=True)
class Serving:
    """How a request trace is served: by one server, a request at a time."""

    share: Share
    prompt_rate: float = 20_000  # tokens for each second of the GPU's time
    output_rate: float = 4_000


def _plain_size(row: Row) -> Amount | Skip:
    text = row.text("gpu").lower()
    is_cut_short = len(row.cells) <= (row.table.column("gpu") or 0)
    if re.fullmatch(r"[0.,]*\s*(%|[kmgt]i?b?)?|none", text) and not is_cut_short:
        return NO_GPU
    count = re.fullmatch(r"([0-9]{1,9})(\.0{1,2})?", text)
    if count and int(count[1]) > MOST_GPUS:
        return Skip(f"more than {MOST_GPUS} GPUs (for a part of one GPU, write 25% or 20GiB)")
    if row.table.delimiter != "," and text.startswith("0,"):
        return row.parsed("gpu", lambda typed: parse_amount(typed.replace(",", ".")))
    return row.parsed("gpu", parse_size)


def _priority(text: str) -> int:
    """pandas writes whole numbers as 1.0 in a column that has gaps."""
    return parse_priority(text.removesuffix(".0") or 0)


def _plain(row: Row, clock: Clock) -> Job | Skip:
    submitted, size = clock(row, "submit"), _plain_size(row)
    if isinstance(size, Skip):
        return size
    restartable = _YES.get(row.text("restartable").lower())
    if restartable is None:
        row.fail("restartable", "write yes or no.")
    return Job(
        submitted=submitted,
        work=row.duration("duration"),
        size=size,
        user=row.text("user"),
        priority=row.parsed("priority", _priority),
        restartable=restartable,
    )


def _philly(row: Row, clock: Clock) -> Job | Skip:
    gpus, submit, duration = KINDS["Philly"]
    if re.match(r"\d+[-/.]\d+[-/.]", row.text(submit)):
        row.fail(submit, f"a Philly trace has minutes here, and this is a date. {_OWN_COLUMNS}")
    times = row.duration(submit, unit=60), row.duration(duration, unit=60)
    size = whole_gpus(row.whole(gpus))
    return size if isinstance(size, Skip) else Job(*times, size, row.text("user or vc"))


def _openb(row: Row, clock: Clock) -> Job | Skip:
    count, milli, made = row.whole("num_gpu"), row.whole("gpu_milli"), clock(row, "creation_time")
    if milli > 1000:
        row.fail("gpu_milli", f"{milli} is more than one whole GPU. Write 1000 or less.")
    if row.table.has("scheduled_time") and not row.text("scheduled_time"):
        return NEVER_STARTED
    began = clock(row, "scheduled_time") if row.text("scheduled_time") else made
    work = clock(row, "deletion_time") - began
    if work < 0:
        row.fail("deletion_time", "this is before the pod started. Correct it, or delete the row.")
    size = parse_amount(milli / 1000) if count == 1 and milli else whole_gpus(count if milli else 0)
    return size if isinstance(size, Skip) else Job(made, work, size)


_JOB_READERS: dict[str, Callable[[Row, Clock], Job | Skip]] = {
    "jobs": _plain,
    "Philly": _philly,
    "openb": _openb,
}


def _jobs(table: Table, rows: Iterable[Row]) -> Workload:
    if table.kind == "Slurm":
        read, remarks = sacct.read_jobs(table, rows)
    else:
        clock = Clock()
        read, remarks = [_JOB_READERS[table.kind](row, clock) for row in rows], []
    if table.kind == "Philly" and not table.has("submit_min"):
        remarks.append(
            "Philly's times are in minutes. If yours are in seconds, rename the columns to "
            "submit, duration and gpu."
        )
    jobs = [job for job in read if isinstance(job, Job)]
    # Sort by every field, so that the order of the rows changes nothing.
    jobs.sort(
        key=lambda j: (
            j.submitted,
            j.work,
            j.user,
            j.size.count,
            j.size.size,
            j.size.fraction,
            j.priority,
            j.restartable,
        )
    )
    jobs = [replace(job, submitted=job.submitted - jobs[0].submitted) for job in jobs]
    left_out = sorted(Counter(why for why in read if isinstance(why, Skip)).items())
    source = "a list of jobs" if table.kind == "jobs" else f"the {table.kind} trace"
    notes = [f"Read {counted(len(jobs), 'job')} from {source}.", *remarks]
    notes += [f"Left out {counted(count, 'row')} with {why}." for why, count in left_out]
    return Workload([], jobs, notes, max((job.submitted + job.work for job in jobs), default=0))


def _tokens(kind: str, rows: Iterable[Row]) -> list[tuple[float, int, int]]:
    clock, (when, prompt, output) = Clock(), KINDS[kind]
    return sorted((clock(row, when), row.whole(prompt), row.whole(output)) for row in rows)


def _requests(kind: str, rows: Iterable[Row], serving: Serving) -> Workload:
    requests = [
        (at, prompt / serving.prompt_rate + output / serving.output_rate)
        for at, prompt, output in _tokens(kind, rows)
    ]
    requests = [(at - requests[0][0], work) for at, work in requests]
    server = Session("server", serving.share, 1.0, lambda: requests, serves=True)
    about = (
        f"Read {counted(len(requests), 'request')} from the {kind} trace. "
        f"They go to one server with a guarantee of {serving.share.size}."
    )
    return Workload([server], [], [about], sum(requests[-1]))


def read_trace(path: Path, serving: Serving) -> Workload:
    """Read a trace of jobs or of requests as a workload."""
    table, rows = read_table(path, KINDS, _ADVICE, ragged="Slurm")
    if table.kind in _OF_REQUESTS:
        return _requests(table.kind, rows, serving)
    return _jobs(table, rows)


def read_jobs_or_tokens(path: Path) -> Workload | list[tuple[float, int, int]]:
    """Read a trace for a replay on MIG.

    For a trace of requests, return the time, prompt tokens and output tokens of each request.
    """
    table, rows = read_table(path, KINDS, _ADVICE, ragged="Slurm")
    return _tokens(table.kind, rows) if table.kind in _OF_REQUESTS else _jobs(table, rows)


def with_sizes(workload: Workload, least: float, most: float, seed: int) -> None:
    """Keep the jobs of one GPU, and draw what each needs of it evenly."""
    if not workload.jobs:
        raise BadInput("--job-sizes needs jobs, and none were read. Give a trace of jobs.")
    rng, single = random.Random(seed), [job for job in workload.jobs if job.size.count == 1]
    if several := len(workload.jobs) - len(single):
        workload.notes.append(
            f"Left out {counted(several, 'job')} with several GPUs, because of --job-sizes."
        )
    sizes = (parse_amount(f"{rng.uniform(least, most):.3f}") for _ in single)
    workload.jobs = [replace(job, size=size) for job, size in zip(single, sizes, strict=True)]
    workload.notes.append(f"Each job needs a random part of a GPU, from {least:g} to {most:g}.")


def as_backlog(workload: Workload, seed: int) -> None:
    """Queue all the jobs at the start, in a random order."""
    random.Random(seed).shuffle(workload.jobs)
    workload.jobs = [replace(job, submitted=0) for job in workload.jobs]
    workload.notes.append("All jobs are queued at the start.")
