"""`gpufrac submit`, `run`, `logs`, `wait` and `cancel`."""

import os
import signal
import sys
import time
from argparse import Namespace
from contextlib import suppress
from functools import partial

from .. import library
from ..clients.http import Client
from ..clients.options import job_in, share_in
from ..clients.states import ENDED
from ..clients.wire import Job
from ..clients.wording import describe_rounding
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

FOLLOW_EVERY = 0.2


def _tell_rounding(job: Job) -> None:
    if rounding := describe_rounding(job):
        print(f"gpufrac: {rounding}", file=sys.stderr)


def submit(arguments: Namespace) -> None:
    """Run `gpufrac submit`."""
    share_from(share_in(arguments))
    job = library.submit(arguments.command, **job_in(arguments))
    print(job["id"])
    _tell_rounding(job)
    if job["command"] != arguments.command:
        print(f"gpufrac: {printable(job['name'])}", file=sys.stderr)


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
        raise GPUFracError(f"Job {job['id']} was cancelled before it started.")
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
    share = share_in(arguments)
    share_from(share)
    with library.prepared(arguments.command) as (command, name):
        flags = {"guaranteed": arguments.guaranteed, "restartable": arguments.restartable}
        flags["time_limit"] = library.seconds_of(arguments.time)
        flags["idle_after"] = library.seconds_of(arguments.idle_after)
        job = client.submit(**share, **flags, command=command, name=name)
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
            return exit_code
        print("gpufrac: stopped to make room; it starts again when there is some", file=sys.stderr)
        signal.sigtimedwait({signal.SIGTERM}, 0)  # the broker's, if the job ended before it came
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def logs(arguments: Namespace) -> None:
    """Run `gpufrac logs`."""
    client, offset = Client(), 0
    while True:
        last_round = not arguments.follow or client.job(arguments.job)["state"] in ENDED
        while piece := client.logs(arguments.job, offset):
            sys.stdout.buffer.write(piece)
            sys.stdout.flush()
            offset += len(piece)
        if last_round:
            return
        time.sleep(FOLLOW_EVERY)


def wait(arguments: Namespace) -> int:
    """Run `gpufrac wait`, and return the job's exit code."""
    job = library.wait(arguments.job)
    if job["state"] == "cancelled" and not job["exit_code"]:
        raise GPUFracError(f"Job {job['id']} was cancelled.")
    if job["interrupted"]:
        raise GPUFracError(f"Job {job['id']} was interrupted by a shutdown. Submit it again.")
    if job["exit_code"] is None:
        raise GPUFracError(f"Job {job['id']} was cut off, and left no exit code. Submit it again.")
    return int(job["exit_code"])


def cancel(arguments: Namespace) -> None:
    """Run `gpufrac cancel`."""
    job = library.cancel(arguments.job)
    print(f"Job {job['id']} is {job['state']}.")
