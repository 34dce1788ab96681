"""Reads jobs from the output of Slurm's `sacct --parsable2`, whatever other columns it has."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from ..errors import BadInput
from ..policy.model.share import Amount, parse_size
from .tables import Clock, Row, Table
from .workload import NEVER_STARTED, Job, Skip, counted, whole_gpus

COMMAND = (
    "sacct --allusers --parsable2 --starttime now-30days "
    "--format JobID,User,Submit,Start,End,Elapsed,AllocTRES"
)
_ID = "JobID or JobIDRaw"
_SUBMIT = "Submit or Eligible or Start"
_RESOURCES = "AllocTRES or AllocGRES or ReqTRES or ReqGRES"
NEEDED = (_SUBMIT, "Elapsed or ElapsedRaw or End", _RESOURCES)

_NO_TIME = ("unknown", "none", "")
# sacct does not quote these, although they can contain its delimiter.
_FREE_TEXT = ("JobName", "Constraints", "Comment", "SubmitLine", "WorkDir", "AdminComment", "Extra")
# Matches gres/gpu=2 and gres/gpu:a100=2, and gpu:2 and gpu:a100:2 from before Slurm 20.11.
_GPUS = re.compile(r"(?:gres/)?gpu(?::(?P<model>[^=]+))?[=:](?P<count>[0-9]{1,9})")
_UNCLEAR = Skip("a | in a job's text, which hides where its cells end")


def _size(row: Row) -> Amount | Skip:
    resources = [part.strip() for part in row.text(_RESOURCES).lower().split(",")]
    if resources[-1].endswith("+"):
        row.fail(_RESOURCES, "sacct has cut this cell short. Run sacct with --parsable2.")
    found = [match for match in map(_GPUS.fullmatch, resources) if match]
    by_model = {match["model"]: int(match["count"]) for match in found}
    # Where Slurm gives both, the count without a model is the total of the others.
    count = by_model.get(None) or sum(by_model.values())
    if not count and any(re.match("(gres/)?(shard|mps)[=:]", part) for part in resources):
        return Skip("shards or MPS, since sacct does not say how much of a GPU those are")
    profile = re.search(r"\dg\.\d{1,3}gb", " ".join(filter(None, by_model)))
    if profile and count == 1:
        return parse_size(profile[0])
    return Skip("several MIG instances") if profile else whole_gpus(count)


def _has_no_time(row: Row, name: str) -> bool:
    return row.table.has(name) and row.text(name).lower() in _NO_TIME


def _work(row: Row, clock: Clock) -> float | Skip:
    unknown = Skip("a job whose run time is unknown")
    if row.table.has("ElapsedRaw"):
        return row.number("ElapsedRaw")
    if row.table.has("Elapsed"):
        if short := re.fullmatch(r"([0-5]?\d):([0-5]\d)", row.text("Elapsed")):
            return 60 * int(short[1]) + int(short[2])
        return unknown if row.text("Elapsed").upper() == "INVALID" else row.duration("Elapsed")
    if _has_no_time(row, "End"):
        return unknown
    work = clock(row, "End") - clock(row, "Start")
    return work if work >= 0 else unknown


def _is_step(row: Row) -> bool:
    """A step, such as 12.batch or 12.0, repeats the GPUs of its job. It has no user."""
    if row.table.has(_ID):
        return "." in row.text(_ID)
    return row.table.has("User") and not row.text("User")


def _job(row: Row, clock: Clock) -> Job | Skip:
    if _has_no_time(row, "Start") or row.text("State").upper() == "PENDING":
        return NEVER_STARTED
    submitted, work, size = clock(row, _SUBMIT), _work(row, clock), _size(row)
    if isinstance(work, Skip):
        return work
    if not work and not row.text(_RESOURCES):
        return NEVER_STARTED
    if isinstance(size, Skip):
        return size
    if not work:
        return Skip("a job that ran for less than a second")
    return Job(submitted, work, size, row.text("User or Account"))


def _joined(table: Table, rows: Iterator[Row]) -> Iterator[Row]:
    """Put together the lines of each job whose text, such as its SubmitLine, has line breaks."""
    for row in rows:
        cells = row.cells
        while len(cells) < table.width and (rest := next(rows, None)):
            cells = [*cells[:-1], f"{cells[-1]} {rest.cells[0]}", *rest.cells[1:]]
        if len(row.cells) < table.width and len(cells) != len(table.names):
            raise BadInput(
                f"{table.path}, line {row.line}: this row has {counted(len(row.cells), 'cell')}, "
                f"and the header has {table.width}. Delete it, or save the output of `{COMMAND}`."
            )
        yield replace(row, cells=cells)


def _realigned(row: Row, clock: Clock) -> Row | None:
    """Repair a row with too many cells, by finding the column whose text contained a `|`."""
    table, extra = row.table, len(row.cells) - len(row.table.names)
    if extra <= 0:
        return row
    readings: dict[Job | Skip, Row] = {}
    for index in (index for index in map(table.column, _FREE_TEXT) if index is not None):
        repaired = replace(row, cells=row.cells[: index + 1] + row.cells[index + 1 + extra :])
        with suppress(BadInput):
            readings[_job(repaired, clock)] = repaired
    jobs = [repaired for job, repaired in readings.items() if isinstance(job, Job)]
    likely = jobs or list(readings.values())
    return likely[0] if len(likely) == 1 else None


def _remarks(table: Table, steps: int, repeats: int, running: int) -> list[str]:
    remarks = []
    if steps:
        remarks.append(f"Skipped {counted(steps, 'job step')}, since steps are parts of jobs.")
    if repeats:
        remarks.append(f"Skipped {counted(repeats, 'row')} for jobs that were already listed.")
    if running:
        remarks.append(f"Used the run time so far for {counted(running, 'job')} still running.")
    if not table.has("Submit or Eligible"):
        remarks.append("There is no Submit column, so each job is submitted when it started.")
    if not table.has(f"{_ID} or User"):
        remarks.append("There is no JobID column, so any job steps are counted as jobs.")
    return remarks


def read_jobs(table: Table, rows: Iterable[Row]) -> tuple[list[Job | Skip], list[str]]:
    """Return each job or why it is left out, and remarks on how the file was read."""
    if not table.has("Elapsed or ElapsedRaw or Start"):
        raise BadInput(f"{table.path} has no Elapsed column. Save the output of `{COMMAND}`.")
    clock, steps, repeats = Clock(), 0, 0
    found: dict[object, tuple[Job | Skip, bool]] = {}
    for written in _joined(table, iter(rows)) if table.is_unquoted else rows:
        row = _realigned(written, clock) if table.is_unquoted else written
        if row is None:
            found[written.line] = _UNCLEAR, False
        elif _is_step(row):
            steps += 1
        else:
            # Reports of two periods both list a job that spans them. A requeued job keeps its id,
            # but has a new submit time.
            key = (row.text(_ID), row.text(_SUBMIT)) if row.text(_ID) else row.line
            read = _job(row, clock), _has_no_time(row, "End") or row.text("State") == "RUNNING"
            repeats += key in found
            found[key] = max(found.get(key, read), read, key=lambda r: getattr(r[0], "work", 0))
    running = sum(is_running for job, is_running in found.values() if isinstance(job, Job))
    return [job for job, _ in found.values()], _remarks(table, steps, repeats, running)
