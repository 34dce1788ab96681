"""Jobs in words, for the magic and the command line. Standard library only."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ..common.units import format_duration, format_size
from .job_lists import folded, summary_of
from .states import ENDED, UNFINISHED

if TYPE_CHECKING:
    from .wire import Job, JobArray

FAILURES_LISTED = 10


def _is_rounded(job: Job) -> bool:
    return job["mig_profile"] not in (None, job["share"])


def describe_rounding(job: Job) -> str:
    """Say that a job's amount was rounded up. This is empty if it was not."""
    if not _is_rounded(job):
        return ""
    return f"{job['share']} is rounded up to a MIG instance, {job['mig_profile']}."


def job_share(job: Job) -> str:
    """Return a job's share as it was typed, and the MIG profile if it was rounded up."""
    return f"{job['share']} ({job['mig_profile']})" if _is_rounded(job) else job["share"]


def label_of(job: Job) -> str:
    """Return a job's id, or for a job of an array, the array's id and the index."""
    return f"{job['array']}_{job['index']}" if job.get("array") else job["id"]


def job_state(job: Job) -> str:
    """Return a job's state, with how it failed if it did."""
    if job["interrupted"] or job["timed_out"]:
        return "interrupted" if job["interrupted"] else "timed out"
    failed = job["state"] == "failed" and job["exit_code"] is not None
    return f"failed (exit {job['exit_code']})" if failed else str(job["state"])


def job_standing(job: Job) -> str:
    """Return a job's state with a full stop, and then why it waits."""
    return " ".join(filter(None, [f"{job_state(job)}.", job["reason"]]))


def describe_counts(counts: Mapping[str, int]) -> str:
    """Say how many jobs are in each state, as in "46 done, 4 running"."""
    return ", ".join(
        f"{counts[state]} {state}" for state in (*ENDED, *UNFINISHED) if counts.get(state)
    )


def _tally(jobs: Sequence[Job]) -> str:
    return describe_counts(Counter(job["state"] for job in jobs))


def _paused_for(job: Job) -> float:
    return job["time_paused"] + (time.time() - job["paused_since"] if job["paused_since"] else 0)


def _took(job: Job | JobArray) -> str:
    if not job["started"]:
        return ""
    return format_duration(max(0, (job["ended"] or time.time()) - job["started"]))


def _with_parameters(job: Job) -> str:
    values = (f"{name}={value}" for name, value in job["parameters"].items())
    return " ".join([job["name"], *values])


def describe_use(job: Job | JobArray) -> str:
    """Say how much memory was used, and what would have been enough. This may be empty."""
    if not job["peak_memory"]:
        return ""
    who = "Its jobs each" if "counts" in job else "It"
    used = f"{who} used at most {format_size(job['peak_memory'])} of GPU memory."
    return f"{used} --gpu {job['enough']} would have been enough." if job["enough"] else used


def _row(jobs: list[Job]) -> dict[str, str]:
    first, whole = jobs[0], summary_of(jobs)
    alone = len(jobs) == 1
    return {
        "job": label_of(first) if alone else f"{whole['id']} ({len(jobs)} jobs)",
        "user": first["user"],
        "share": job_share(first) if alone else whole["share"],
        "state": job_state(first) if alone else _tally(jobs),
        "time": _took(whole),
        "peak": format_size(whole["peak_memory"]) if whole["peak_memory"] else "",
        "enough": whole["enough"] or "",
        "why": whole["reason"] or "",
        "name": _with_parameters(first) if alone else first["name"],
    }


def job_table(
    jobs: Sequence[Job], expand: bool = False, with_users: bool = True
) -> tuple[list[str], list[list[str]]]:
    """Return the headings and rows of a table of jobs, without the columns that are empty."""
    rows = [_row(group) for group in ([[job] for job in jobs] if expand else folded(jobs))]
    headings = [name for name in (rows[0] if rows else ()) if any(row[name] for row in rows)]
    headings = [name for name in headings if with_users or name != "user"]
    return headings, [[row[name] for name in headings] for row in rows]


def _moment(seconds: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds)) if seconds else ""


def job_facts(job: Job) -> list[tuple[str, str]]:
    """Return the rows of a table about one job, as names and values."""
    paused = _paused_for(job)
    rows = [
        ("job", f"{label_of(job)} (id {job['id']})" if job["array"] else job["id"]),
        ("name", job["name"]),
        ("state", job_standing(job)),
        ("share", job_share(job)),
        ("after", ", ".join(job["after"])),
        *((f"-p {name}", value) for name, value in job["parameters"].items()),
        ("output", job["output"] or ""),
        ("submitted", _moment(job["submitted"])),
        ("started", _moment(job["started"])),
        ("ended", _moment(job["ended"])),
        ("time", _took(job)),
        ("paused for", format_duration(paused) if paused else ""),
        ("GPU", ", ".join(map(str, job["gpus"]))),
        ("memory", describe_use(job)),
        ("rerun as", job["rerun_as"] or ""),
    ]
    return [(name, value) for name, value in rows if value]


def describe_submission(jobs: Sequence[Job]) -> str:
    """Say what has just been queued."""
    lines = []
    for group in folded(jobs):
        first = group[0]
        what = f"Job {first['id']} ({first['name']})"
        if first["array"]:
            count = f"{len(group)} job{'s' if group[1:] else ''}"
            what = f"Array {first['array']} ({first['name']}), of {count},"
        lines.append(f"{what} is queued. {describe_rounding(first)}".rstrip())
    return "\n".join(lines)


def describe_outcome(jobs: Sequence[Job]) -> str:
    """Say how some jobs have ended, and name those that failed."""
    if not jobs:
        return "You have no jobs that have not ended."
    if len(jobs) == 1:
        return f"Job {label_of(jobs[0])} is {job_standing(jobs[0])} {describe_use(jobs[0])}".strip()
    lines = [f"Of {len(jobs)} jobs: {_tally(jobs)}."]
    failed = [job for job in jobs if job["state"] == "failed"]
    lines += [f"Job {label_of(job)} {job_standing(job)}" for job in failed[:FAILURES_LISTED]]
    if len(folded(jobs)) == 1:
        lines.append(describe_use(summary_of(jobs)))
    return "\n".join(filter(None, lines))


def describe_resized(jobs: Sequence[Job]) -> str:
    """Say which queued jobs have been changed."""
    which = f"{len(jobs)} queued jobs have" if jobs[1:] else f"Job {label_of(jobs[0])} has"
    return f"{which} been changed, and will start with --gpu {job_share(jobs[0])}."
