"""`gpufrac submit`, `run`, `logs`, `wait` and `cancel`."""

import os
import shutil
import signal
import sys
import time
from argparse import Namespace
from contextlib import suppress

from .. import environment
from ..children import run_in_foreground
from ..client import Client, Json
from ..errors import BadInput, BrokerAway, GPUFracError
from ..options import share_in
from ..policy.share import parse_share

ENDED = ("done", "failed", "cancelled")
BROKER_PATIENCE = 60.0  # for one that restarts while we wait for a job
FOLLOW_EVERY = 0.2


def _request(arguments: Namespace) -> Json:
    share = share_in(arguments)
    parse_share(**share)
    if not shutil.which(program := arguments.command[0]):
        raise BadInput(
            f"There is no command {program!r} that can be run. Check its name and your PATH; for a "
            "script, put its interpreter first, as in `-- python train.py`."
        )
    return {
        **share,
        "restartable": arguments.restartable,
        "guaranteed": arguments.guaranteed,
        "command": arguments.command,
    }


def submit(arguments: Namespace) -> None:
    request, umask = _request(arguments), os.umask(0o022)
    try:
        setting = {"cwd": os.getcwd(), "environment": dict(os.environ), "umask": umask}
    except FileNotFoundError:
        raise BadInput("The current folder no longer exists. Change to the job's folder.") from None
    print(Client().submit(**request, setting=setting)["id"])


def _await(client: Client, job: Json, until: str) -> Json:
    give_up_at = None
    while job["state"] == "queued" if until == "started" else job["state"] not in ENDED:
        try:
            job, give_up_at = client.job(job["id"], until), None
        except BrokerAway:
            give_up_at = give_up_at or time.monotonic() + BROKER_PATIENCE
            if time.monotonic() > give_up_at:
                raise
            time.sleep(FOLLOW_EVERY)
    return job


def _run_once(client: Client, job: Json, command: list[str]) -> tuple[int, Json]:
    """Returns the exit code, and the job as it then stands."""
    try:
        job = _await(client, {**job, "state": "queued"}, "started")
    except KeyboardInterrupt:
        client.cancel(job["id"])
        raise
    if "environment" not in job:
        raise GPUFracError(f"Job {job['id']} was cancelled before it started.")
    exit_code = run_in_foreground(command, environment.extend(os.environ, job["environment"]))
    with suppress(GPUFracError):  # a broker that is away will see that we have gone
        job = client.finish(job["id"], exit_code)
    return job["exit_code"] or exit_code, job


def run(arguments: Namespace) -> int:
    client = Client()
    job = client.submit(**_request(arguments))
    if sys.stderr.isatty():
        print(f"gpufrac: job {job['id']} starts as soon as there is room", file=sys.stderr)
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    while True:
        restarts = job["restarts"]
        exit_code, job = _run_once(client, job, arguments.command)
        if job["restarts"] == restarts:
            return exit_code
        print("gpufrac: stopped to make room; it starts again when there is some", file=sys.stderr)
        signal.sigtimedwait({signal.SIGTERM}, 0)  # the broker's, if the job ended before it came
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def logs(arguments: Namespace) -> None:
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
    client = Client()
    job = _await(client, client.job(arguments.job), "ended")
    if job["state"] == "cancelled" and not job["exit_code"]:
        raise GPUFracError(f"Job {job['id']} was cancelled.")
    if job["exit_code"] is None:
        raise GPUFracError(f"Job {job['id']} was cut off, and left no exit code. Submit it again.")
    return int(job["exit_code"])


def cancel(arguments: Namespace) -> None:
    client = Client()
    job = _await(client, client.cancel(arguments.job), "ended")
    print(f"Job {job['id']} is {job['state']}.")
