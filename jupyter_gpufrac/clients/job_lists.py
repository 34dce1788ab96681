"""Filters lists of jobs, and folds each array into one entry. Standard library only."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from ..errors import BadInput
from .states import ENDED, UNFINISHED

if TYPE_CHECKING:
    from .wire import Job, JobArray

_STATES = {
    **{state: (state,) for state in (*UNFINISHED, *ENDED)},
    "ended": ENDED,
    "unfinished": UNFINISHED,
    "pending": ("queued",),  # these three are what Slurm's users type
    "completed": ("done",),
    "canceled": ("cancelled",),
}


def _states_in(typed: str) -> set[str]:
    states: set[str] = set()
    for word in typed.lower().replace(",", " ").split():
        if word not in _STATES:
            known = ", ".join([*UNFINISHED, *ENDED])
            raise BadInput(f"{word!r} is not a job's state. Choose {known}, ended or unfinished.")
        states.update(_STATES[word])
    return states


def filtered(jobs: Iterable[Job], state: str | None, name: str | None) -> list[Job]:
    """Keep the jobs in any of these states, whose names match a pattern such as `sweep-*`."""
    states = _states_in(state or "")
    jobs = (job for job in jobs if not states or job["state"] in states)
    return [
        job for job in jobs if not name or name == job["name"] or fnmatchcase(job["name"], name)
    ]


def summary_of(jobs: Sequence[Job]) -> JobArray:
    """Take the jobs of one array together."""
    first, counts = jobs[0], Counter(str(job["state"]) for job in jobs)
    unfinished = [job for job in jobs if job["state"] not in ENDED]
    advising = (job for job in jobs if job["enough"])
    largest = max(advising, key=lambda job: job["peak_memory"], default=first)
    return {
        "id": first["array"] or first["id"],
        "user": first["user"],
        "name": first["name"],
        "kind": first["kind"],
        "share": (unfinished or jobs)[-1]["share"],
        "counts": {state: counts[state] for state in (*ENDED, *UNFINISHED) if counts[state]},
        "submitted": first["submitted"],
        "started": min((job["started"] for job in jobs if job["started"]), default=None),
        "ended": None if unfinished else max(job["ended"] or 0 for job in jobs),
        "peak_memory": max(job["peak_memory"] for job in jobs),
        "enough": largest["enough"],
        "reason": next((job["reason"] for job in unfinished or jobs if job["reason"]), None),
    }


def folded(jobs: Iterable[Job]) -> list[list[Job]]:
    """Return each array's jobs as one list, and each other job as a list of one."""
    groups: dict[str, list[Job]] = {}
    for job in jobs:
        groups.setdefault(job["array"] or job["id"], []).append(job)
    return list(groups.values())
