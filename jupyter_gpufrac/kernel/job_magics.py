"""What `%gpufrac` does with jobs."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from .. import library
from ..batch.cells import submit_cell
from ..batch.submission import queue, request_for
from ..clients.http import Client, Json
from ..clients.job_lists import filtered
from ..clients.job_wording import (
    describe_outcome,
    describe_submission,
    job_standing,
    label_of,
)
from ..clients.options import job_in, resize_in
from ..errors import BadInput, GPUFracError
from . import display

LOG_TAIL = 20_000


class Mistyped(BadInput):
    """A mistake after which the magic's usage is shown."""


def _listed(jobs: Any) -> Any:
    return jobs if isinstance(jobs, list) else [jobs]


def submit(shell: Any, arguments: Namespace, cell: str | None) -> str:
    """Carry out `%gpufrac submit` or `%%gpufrac submit`."""
    command = arguments.command[arguments.command[:1] == ["--"] :]
    names = " ".join(arguments.variables or ()).replace(",", " ").split()
    if names and cell is not None:  # `--with model, data` leaves words that look like a command
        names, command = names + " ".join(command).replace(",", " ").split(), []
        if any(name.startswith("-") for name in names):
            raise Mistyped("Leave out the spaces between the names after --with.")
    if bool(command) == (cell is not None):
        raise Mistyped("Give a command after %gpufrac submit, or code below %%gpufrac submit.")
    request = request_for(job_in(arguments))
    if cell is not None:
        jobs = submit_cell(shell, cell, names, request)
    elif names:
        raise Mistyped("Only a cell can take variables. Begin it with %%gpufrac submit --with.")
    else:
        jobs = queue(Client(), command, request)
    if jobs[0].get("array"):
        return f"{describe_submission(jobs)} `%gpufrac wait {jobs[0]['array']}` waits for it."
    return f"{describe_submission(jobs)} `%gpufrac logs {jobs[0]['id']}` shows its output."


def logs(arguments: Namespace) -> str:
    """Carry out `%gpufrac logs`."""
    client, name = Client(), arguments.job
    if name is None:
        own = library.jobs()
        if not own:
            raise GPUFracError("You have no jobs. Begin a cell with `%%gpufrac submit --gpu 0.5`.")
        last = [job for job in own if job["array"] == own[-1]["array"] and job["started"]]
        name = (last[-1] if own[-1]["array"] and last else own[-1])["id"]
    job = client.job(name)
    text, is_cut = client.end_of_log(job["id"], LOG_TAIL)
    if is_cut:
        text = f"[…; `gpufrac logs {job['id']}` prints it all]\n{text}"
    return f"{text}\n[Job {label_of(job)} is {job_standing(job)}]".lstrip("\n")


def jobs(arguments: Namespace) -> Json:
    """Carry out `%gpufrac jobs`."""
    found = Client().batch("find", jobs=arguments.jobs) if arguments.jobs else library.jobs()
    if arguments.jobs and len(found) == 1:
        return display.of_job(found[0])
    listed = filtered(found, arguments.state, arguments.name)
    if found and not listed:
        return {"text/plain": "None of your jobs matches."}
    return display.of_jobs(listed, arguments.expand or bool(arguments.jobs))


def wait(arguments: Namespace) -> str:
    """Carry out `%gpufrac wait`."""
    ended = library.wait(arguments.jobs or None, all=arguments.all, timeout=arguments.timeout)
    return describe_outcome(ended)


def cancel(arguments: Namespace) -> str:
    """Carry out `%gpufrac cancel`."""
    return describe_outcome(library.cancel(arguments.jobs or None, all=arguments.all))


def rerun(arguments: Namespace) -> str:
    """Carry out `%gpufrac rerun`."""
    return describe_submission(_listed(library.rerun(arguments.jobs, **resize_in(arguments))))
