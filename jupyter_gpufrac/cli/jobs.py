"""`gpufrac submit`, `run`, `jobs`, `logs`, `wait`, `cancel` and `rerun`."""

import json
import os
import signal
import sys
import time
from argparse import Namespace
from contextlib import suppress
from functools import partial

from .. import library
from ..batch.submission import prepared, queue, request_for, send
from ..clients.http import Client
from ..clients.job_lists import filtered, folded
from ..clients.job_wording import (
    describe_outcome,
    describe_rounding,
    describe_submission,
    describe_use,
    job_facts,
)
from ..clients.options import job_in, resize_in, share_in
from ..clients.states import ENDED
from ..clients.wire import Job
from ..common import environment
from ..common.children import (
    GRACE,
    RESTART_GRACE,
    adopt_orphans,
    end_descendants,
    run_in_foreground,
)
from ..common.text import printable
from ..errors import BadInput, GPUFracError
from ..policy.model.share import share_from
from .tables import show_jobs

FOLLOW_EVERY = 0.2


def _tell_rounding(job: Job) -> None:
    if rounding := describe_rounding(job):
        print(f"gpufrac: {rounding}", file=sys.stderr)


def _note(text: str) -> None:
    for line in text.splitlines():
        print(f"gpufrac: {printable(line)}", file=sys.stderr)


def _print_ids(queued: list[Job]) -> None:
    """Standard output has only the ids, for scripts."""
    for first, *_ in folded(queued):
        print(first["array"] or first["id"])
    if len(queued) > 1:
        _note(describe_submission(queued))
    else:
        _tell_rounding(queued[0])
    if output := queued[0]["output"]:
        _note(f"the output goes to {os.path.dirname(output) if queued[0]['array'] else output}")


def submit(arguments: Namespace) -> None:
    """Run `gpufrac submit`."""
    share_from(share_in(arguments))
    queued = queue(Client(), arguments.command, request_for(job_in(arguments)))
    if "array" in queued[0]:
        _print_ids(queued)
    else:  # the package has been upgraded, and the broker has not been restarted yet
        print(queued[0]["id"])


def rerun(arguments: Namespace) -> None:
    """Run `gpufrac rerun`."""
    repeats = library.rerun(arguments.jobs, **resize_in(arguments))
    _print_ids(repeats if isinstance(repeats, list) else [repeats])


def jobs(arguments: Namespace) -> None:
    """Run `gpufrac jobs`."""
    client = Client()
    found = client.batch("find", jobs=arguments.jobs) if arguments.jobs else client.status()["jobs"]
    listed = filtered(found, arguments.state, arguments.name)
    if arguments.json:
        print(json.dumps(listed, indent=2))
    elif arguments.jobs and len(found) == len(listed) == 1:
        for name, value in job_facts(listed[0]):
            print(f"{printable(name):<11} {printable(value)}")
    else:
        show_jobs(listed, arguments.expand or bool(arguments.jobs))


def _must_stop(client: Client, job: Job) -> bool:
    """Whether a SIGTERM came from the broker. Anyone else's is only passed on to the command."""
    with suppress(GPUFracError):
        return bool(client.job(job["id"]).get("stopping"))
    return False


def _run_once(client: Client, job: Job, command: list[str], grace: float) -> tuple[int, Job]:
    """Returns the exit code, and the job as it then stands."""
    try:
        job = client.await_job({**job, "state": "queued"}, "started")
    except KeyboardInterrupt:
        client.cancel(job["id"])
        raise
    if "environment" not in job:
        raise GPUFracError(
            f"Job {job['id']}: {job['reason'] or 'it was cancelled before it started'}."
        )
    variables = environment.extend(os.environ, job["environment"])
    exit_code = run_in_foreground(command, variables, partial(_must_stop, client, job), grace)
    end_descendants(grace)
    with suppress(GPUFracError):  # a broker that is away will see that we have gone
        job = client.finish(job["id"], exit_code)
    return job["exit_code"] or exit_code, job


def run(arguments: Namespace) -> int:
    """Run `gpufrac run`, and return the command's exit code."""
    client = Client()
    if client.is_remote:
        raise BadInput("The GPUs are on the hub. Use `gpufrac submit`, then `gpufrac logs -f ID`.")
    share_from(share_in(arguments))
    request = request_for(job_in(arguments))
    with prepared(arguments.command, request) as work:
        (job,) = send(client, work, request, foreground=True)
    command = job["command"]
    _tell_rounding(job)
    if sys.stderr.isatty():
        print(f"gpufrac: job {job['id']} starts as soon as there is room", file=sys.stderr)
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    adopt_orphans()
    grace = RESTART_GRACE if arguments.restartable else GRACE
    while True:
        restarts = job["restarts"]
        exit_code, job = _run_once(client, job, command, grace)
        if job.get("timed_out"):
            print("gpufrac: stopped at its time limit", file=sys.stderr)
        if job["restarts"] == restarts:
            if sys.stderr.isatty():
                _note(describe_use(job))
            return exit_code
        print("gpufrac: stopped to make room; it starts again when there is some", file=sys.stderr)
        signal.sigtimedwait({signal.SIGTERM}, 0)  # the broker's, if the job ended before it came
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def logs(arguments: Namespace) -> None:
    """Run `gpufrac logs`."""
    client, offset = Client(), 0
    job = client.job(arguments.job)["id"]  # a name might stand for a later job by the next round
    while True:
        last_round = not arguments.follow or client.job(job)["state"] in ENDED
        while piece := client.logs(job, offset):
            sys.stdout.buffer.write(piece)
            sys.stdout.flush()
            offset += len(piece)
        if last_round:
            return
        time.sleep(FOLLOW_EVERY)


def wait(arguments: Namespace) -> int:
    """Run `gpufrac wait`, and return the exit code of the first job that did not succeed."""
    ended = library.wait(arguments.jobs or None, all=arguments.all, timeout=arguments.timeout)
    if len(ended) == 1 and ended[0]["state"] != "done" and not ended[0]["reason"]:
        _explain_missing_exit_code(ended[0])
    _note(describe_outcome(ended))
    return next((job["exit_code"] or 1 for job in ended if job["state"] != "done"), 0)


def _explain_missing_exit_code(job: Job) -> None:
    if job["state"] == "cancelled" and not job["exit_code"]:
        raise GPUFracError(f"Job {job['id']} was cancelled.")
    again = f"Repeat it with `gpufrac rerun {job['id']}`."
    if job["interrupted"]:
        raise GPUFracError(f"Job {job['id']} was interrupted by a shutdown. {again}")
    if job["exit_code"] is None:
        raise GPUFracError(f"Job {job['id']} was cut off, and left no exit code. {again}")


def cancel(arguments: Namespace) -> None:
    """Run `gpufrac cancel`."""
    outcome = describe_outcome(library.cancel(arguments.jobs or None, all=arguments.all))
    print("\n".join(map(printable, outcome.splitlines())))
