"""Job traces and request traces, told apart by their columns. docs/replay.md lists the formats."""

import random
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from ..common.units import parse_duration
from ..errors import BadInput
from ..policy.model.share import MOST_GPUS, Amount, Share, parse_amount, parse_priority, parse_size
from .tables import Row, read_table
from .workload import Job, Session, Workload

KINDS = {
    "jobs": ("submit", "duration", "gpu"),
    "Philly": ("num_gpu", "submit_min", "duration_min"),
    "openb": ("num_gpu", "gpu_milli", "creation_time", "deletion_time"),
    "Azure": ("TIMESTAMP", "ContextTokens", "GeneratedTokens"),
    "BurstGPT": ("Timestamp", "Request tokens", "Response tokens"),
}
_YES = {"": False, "0": False, "no": False, "false": False, "1": True, "yes": True, "true": True}


@dataclass(frozen=True)
class Serving:
    """How a request trace is served: by one server, a request at a time."""

    share: Share
    prompt_rate: float = 20_000  # tokens for each second of the GPU's time
    output_rate: float = 4_000


class _Clock:
    """Times in one file are all dates, or all seconds."""

    def __init__(self) -> None:
        self._dates: bool | None = None

    def __call__(self, row: Row, name: str) -> float:
        is_date, seconds = row.moment(name)
        if self._dates not in (None, is_date):
            row.fail(name, "some times are dates and some are seconds. Write all alike.")
        self._dates = is_date
        return seconds


def _gpus(count: int) -> Amount | str:
    if not 0 < count <= MOST_GPUS:
        return f"need over {MOST_GPUS} GPUs" if count else "need no GPU"
    return parse_amount(count)


def _plain(row: Row, clock: _Clock) -> Job | str:
    has_unit = any(letter in row.text("duration").lower() for letter in "smhd")
    restartable = _YES.get(row.text("restartable").lower())
    if restartable is None:
        row.fail("restartable", "write yes or no.")
    text, mark = row.text("gpu"), row.table.delimiter != ","
    if mark and text.startswith("0,"):
        size = row.parsed("gpu", lambda typed: parse_amount(typed.replace(",", ".")))
    else:
        size = row.parsed("gpu", parse_size)
    return Job(
        submitted=clock(row, "submit"),
        work=row.parsed("duration", parse_duration) if has_unit else row.number("duration"),
        size=size,
        user=row.text("user"),
        priority=row.parsed("priority", parse_priority) if row.text("priority") else 0,
        restartable=restartable,
    )


def _philly(row: Row, clock: _Clock) -> Job | str:
    times = 60 * row.number("submit_min"), 60 * row.number("duration_min")
    size = _gpus(row.whole("num_gpu"))
    return size if isinstance(size, str) else Job(*times, size, row.text("vc"))


def _openb(row: Row, clock: _Clock) -> Job | str:
    count, milli, made = row.whole("num_gpu"), row.whole("gpu_milli"), clock(row, "creation_time")
    if milli > 1000:
        row.fail("gpu_milli", f"{milli} is more than one GPU, which is 1000. Mend it.")
    if "scheduledtime" in row.table.columns and not row.text("scheduled_time"):
        return "were never scheduled, so their length is unknown"
    began = clock(row, "scheduled_time") if row.text("scheduled_time") else made
    work = clock(row, "deletion_time") - began
    if work < 0:
        row.fail("deletion_time", "it is before the pod began. Mend it.")
    size = parse_amount(milli / 1000) if count == 1 and milli else _gpus(count if milli else 0)
    return size if isinstance(size, str) else Job(made, work, size)


_JOB_READERS: dict[str, Callable[[Row, _Clock], Job | str]] = {
    "jobs": _plain,
    "Philly": _philly,
    "openb": _openb,
}


def _jobs(kind: str, rows: Iterable[Row]) -> Workload:
    clock = _Clock()
    read = [_JOB_READERS[kind](row, clock) for row in rows]
    jobs = [job for job in read if isinstance(job, Job)]
    # By all that they are, so that the order of the rows changes nothing.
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
    left_out = sorted(Counter(why for why in read if isinstance(why, str)).items())
    notes = [f"{len(jobs):,} jobs from the {'plain' if kind == 'jobs' else kind} trace"]
    notes += [f"left out: {count:,} rows that {why}" for why, count in left_out]
    return Workload([], jobs, notes, max((job.submitted + job.work for job in jobs), default=0))


def _tokens(kind: str, rows: Iterable[Row]) -> list[tuple[float, int, int]]:
    clock, (when, prompt, output) = _Clock(), KINDS[kind]
    return sorted((clock(row, when), row.whole(prompt), row.whole(output)) for row in rows)


def _requests(kind: str, rows: Iterable[Row], serving: Serving) -> Workload:
    requests = [
        (at, prompt / serving.prompt_rate + output / serving.output_rate)
        for at, prompt, output in _tokens(kind, rows)
    ]
    requests = [(at - requests[0][0], work) for at, work in requests]
    server = Session("server", serving.share, 1.0, lambda: requests, serves=True)
    about = (
        f"{len(requests):,} requests from the {kind} trace, to a server with {serving.share.size}"
    )
    return Workload([server], [], [about], sum(requests[-1]))


def read_trace(path: Path, serving: Serving) -> Workload:
    """Read a trace of jobs or of requests as a workload."""
    kind, rows = read_table(path, KINDS)
    return _jobs(kind, rows) if kind in _JOB_READERS else _requests(kind, rows, serving)


def read_jobs_or_tokens(path: Path) -> Workload | list[tuple[float, int, int]]:
    """Read a trace for a replay on MIG.

    Of a trace of requests, each one's time, prompt tokens and output tokens.
    """
    kind, rows = read_table(path, KINDS)
    return _jobs(kind, rows) if kind in _JOB_READERS else _tokens(kind, rows)


def with_sizes(workload: Workload, least: float, most: float, seed: int) -> None:
    """Keep the jobs of one GPU, and draw what each needs of it evenly."""
    if not workload.jobs:
        raise BadInput("--job-sizes needs a trace of jobs. Name one, or leave it out.")
    rng, single = random.Random(seed), [job for job in workload.jobs if job.size.count == 1]
    if several := len(workload.jobs) - len(single):
        workload.notes.append(f"left out: {several:,} jobs of several GPUs, for --job-sizes")
    sizes = (parse_amount(f"{rng.uniform(least, most):.3f}") for _ in single)
    workload.jobs = [replace(job, size=size) for job, size in zip(single, sizes, strict=True)]
    workload.notes.append(f"jobs need from {least:g} to {most:g} of a GPU, drawn evenly")


def as_backlog(workload: Workload, seed: int) -> None:
    """Queue all the jobs at the start, in a random order."""
    random.Random(seed).shuffle(workload.jobs)
    workload.jobs = [replace(job, submitted=0) for job in workload.jobs]
    workload.notes.append("all jobs are queued at the start")
