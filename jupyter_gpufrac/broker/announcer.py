"""Gives each job that has ended to the administrator's `Broker.job_end_command`.

The command runs for one job at a time, beside everything else, so only later messages ever wait for
it. A job is marked in the ledger until the command has had it, so a restart loses none.
"""

import asyncio
import json
import os
import signal
import tempfile
from contextlib import suppress

from ..common import environment
from ..common.timeouts import wait_for
from .api.views.jobs import array_view, job_view
from .node import Node
from .store.records import JobRecord
from .system.log import log

PATIENCE = 60.0


def _message(node: Node, job: JobRecord) -> bytes:
    """The message for the last job of an array also has a summary of that array."""
    is_over = job.array in node.store.arrays and not node.jobs.queue.holds.unfinished(job.array)
    others = node.store.members(job.array) if is_over else []
    is_last = is_over and not any(other.unannounced for other in others if other is not job)
    summary = array_view(node, job.array) if is_last else None
    return json.dumps({**job_view(node, job), "array_summary": summary}).encode() + b"\n"


async def _run(command: tuple[str, ...], message: bytes) -> str:
    """Return what went wrong, if anything did. Files stand in for pipes, which could block."""
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as printed:
        given.write(message)
        given.seek(0)
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=given,
            stdout=printed,
            stderr=printed,
            env=environment.without_claim(os.environ),
            start_new_session=True,
        )
        try:
            code = await wait_for(process.wait(), PATIENCE)
        except asyncio.TimeoutError:
            return f"it was stopped after {PATIENCE:.0f} s"
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        printed.seek(0)
        return f"it exited with {code}, and printed {printed.read(500)!r}" if code else ""


async def announce_ended_jobs(node: Node) -> None:
    """Run the command for each job that ends, for as long as the broker runs."""
    command = node.options.job_end_command
    while True:
        job = await node.jobs.ended.unannounced.get()
        try:
            problem = await _run(command, _message(node, job)) if command else ""
        except OSError as error:
            problem = str(error)
        if problem:
            log.warning("Broker.job_end_command failed for job %s: %s", job.id, problem)
        await node.store.update(job, unannounced=False)
