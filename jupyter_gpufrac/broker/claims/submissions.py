"""Admits jobs to the queue: checks them against the GPUs, the user's quota and the limits."""

import asyncio
import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, get_args

from ...clients.wire import JobKind
from ...clients.wire_requests import JobSetting, Submission, Task
from ...common import environment
from ...common.arrays import check_size
from ...errors import BadInput, Forbidden, TooMuch, Unavailable
from ...gpu.host import SPARE_RAM, cgroup_ram_of
from ...policy.admission.guarantees import with_time_for
from ...policy.admission.quotas import time_limit_for
from ...policy.admission.servers import Applicant, fits_in_booking
from ...policy.jobs.life_cycle import Stage
from ...policy.model.share import Share
from ..node import Node
from ..store.records import JobRecord
from ..system import procfs
from .admission import granted
from .callers import Caller
from .quotas import Without, check_quota, check_total
from .selection import meant_by, words_in

MOST_JOBS = 50_000  # that have not ended
MOST_TEXT = 2**26  # in the commands and environments of one submission, as each job has its own
MOST_AWAITED = 1000
ONE_JOB = Task(index=None, arguments=[], parameters={}, output="")
# A null, or a surrogate other than those in which Python keeps bytes that are not UTF-8.
_NO_TEXT = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")


def _check_text(values: list[str], what: str) -> None:
    if any(_NO_TEXT.search(value) for value in values):
        raise BadInput(f"A job's {what} must be text, with no null characters.")


def _for_the_runner(setting: JobSetting, caller: Caller) -> dict[str, Any]:
    if os.geteuid() not in (0, caller.uid) or not procfs.is_on_the_host(caller.pid):
        raise Forbidden(
            "This broker cannot start a job for you, because it belongs to another user or you "
            "are in a container. Use `gpufrac run` instead."
        )
    variables = setting["environment"]
    _check_text([setting["cwd"], *variables, *variables.values()], "folder and environment")
    return {
        "cwd": setting["cwd"],
        "environment": {
            name: value
            for name, value in variables.items()
            if name and "=" not in name and name not in environment.OF_ONE_JOB
        },
        "umask": setting["umask"] & 0o777,
        "limits": procfs.limits_of(caller.pid),
        "confined": procfs.gains_no_privileges(caller.pid),
    }


def check_share(
    node: Node,
    caller: Caller,
    share: Share,
    guaranteed: bool,
    new_jobs: int,
    times: int,
    without: Without = (),
) -> bool:
    """Refuse a share that may not be had so many `times` at once, or so many more jobs.

    Return whether the jobs are queued as guaranteed ones.
    """
    rounded, who = granted(node, share), Applicant(caller.user, caller.groups)
    if guaranteed and not rounded.isolated:
        with_time_for(node.snapshot(), share)
    try:
        if guaranteed:
            check_total(node, who, rounded, without, times)
        check_quota(node, caller, rounded, guaranteed, new_jobs, without, times)
    except Forbidden:
        if not (guaranteed and fits_in_booking(node.snapshot(), share, who)):
            raise
        return check_share(node, caller, share, False, new_jobs, times)  # the booking guarantees it
    return guaranteed


def _idle_after(node: Node, share: Share, asked: float | None) -> float | None:
    if asked is not None and asked < 0:
        raise BadInput("--idle-after must be a time, such as 5m.")
    if asked is not None and (granted(node, share).isolated or not node.options.use_gate):
        raise Unavailable(
            "A job cannot lend its memory on a MIG instance, or when the gate is off. Leave out "
            "--idle-after."
        )
    return asked


def _awaited(node: Node, caller: Caller, typed: Sequence[str]) -> list[str]:
    """Return the ids of the jobs and arrays that these words stand for."""
    awaited: dict[str, None] = {}
    for word in words_in(node, caller, typed):
        jobs = meant_by(node, caller, word)
        found = Counter(job.group for job in jobs)
        for job in jobs:
            if job.ended and job.stage is not Stage.DONE:
                raise Unavailable(
                    f"Job {job.id} has already ended as {job.stage.value}, so a job that comes "
                    f"after it could never start. Repeat it first, with `gpufrac rerun {word}`."
                )
            whole = found[job.group] == len(node.store.arrays.get(job.array, ()))
            awaited[job.group if whole else job.id] = None
    if len(awaited) > MOST_AWAITED:
        raise BadInput(
            f"A job can wait for at most {MOST_AWAITED} other jobs. Give --after the id of their "
            "array instead."
        )
    return list(awaited)


def _check_tasks(asked: Submission, tasks: list[Task]) -> None:
    if not asked["command"]:
        raise BadInput("The job has no command. Give one after `--`.")
    check_size(len(tasks))
    indexed = [task["index"] is not None for task in tasks]
    if not ((all(indexed) and asked["setting"]) or indexed == [False]):
        raise BadInput("An array needs an index for each job, and cannot run in the foreground.")
    if asked["kind"] not in (None, *get_args(JobKind)) or (asked["at_once"] or 0) < 0:
        raise BadInput("The request's 'kind' or 'at_once' is not valid.")
    _check_text([*asked["command"], *(w for t in tasks for w in t["arguments"])], "command")
    if len(tasks) * len(f"{asked['command']}{asked['setting']}") > MOST_TEXT:
        raise BadInput(
            f"The commands and environments of these {len(tasks)} jobs come to over "
            f"{MOST_TEXT >> 20} MiB. Submit fewer at a time, or keep large values in a file."
        )


def _array_to_join(node: Node, caller: Caller, name: str | None) -> list[JobRecord]:
    members = node.store.arrays.get(name or "", {}).values()
    return [job for job in members if job.user == caller.user and job.uid == caller.uid]


async def submit(
    node: Node, caller: Caller, share: Share, asked: Submission, reruns: Sequence[str] = ()
) -> list[JobRecord]:
    """Queue a job or an array, or refuse it. With no `setting` the caller runs it itself.

    `reruns` has the job that each task repeats.
    """
    setting, tasks = asked["setting"], asked["tasks"] or [ONE_JOB]
    node.require_managing()
    await node.store.ledger.require_space()
    ram = math.inf if setting else await asyncio.to_thread(cgroup_ram_of, caller.pid)
    joined = _array_to_join(node, caller, asked["join"])
    at_once = (joined[0].at_once if joined else asked["at_once"]) or 0
    together = len(tasks) + sum(not job.ended for job in joined)
    times = min(together, at_once or together)
    wanted = bool(asked["guaranteed"])
    guaranteed = check_share(node, caller, share, wanted, len(tasks), times, set(joined))
    if len(node.store.jobs) - node.jobs.ended.count + len(tasks) > MOST_JOBS:
        raise TooMuch(f"This node can queue at most {MOST_JOBS} jobs. Wait for some to end.")
    _check_tasks(asked, tasks)
    shared = {
        "user": caller.user,
        "uid": caller.uid,
        "gid": caller.gid,
        "size": share.size.text,
        "limit": share.limit.text,
        "compute": share.compute,
        "model": share.model,
        "isolated": share.isolated,
        "time_limit": time_limit_for(asked["time_limit"], node.options.max_time, caller.admin),
        "guaranteed": guaranteed,
        "groups": caller.groups,
        "idle_after": _idle_after(node, share, asked["idle_after"]),
        "restartable": bool(asked["restartable"]),
        "name": (asked["name"] or "")[:200],
        "setting": _for_the_runner(setting, caller) if setting else None,
        "foreground": setting is None,
        "runner": None if setting else procfs.identity(caller.pid),
        "host_ram": None if ram == math.inf else int(ram) - SPARE_RAM,
        "kind": asked["kind"] or "command",
        "once": bool(asked["once"]),
        "array": joined[0].array if joined else "",
        "at_once": at_once,
        "after": joined[0].after if joined else _awaited(node, caller, asked["after"] or ()),
    }
    each = [
        {
            **shared,
            "command": asked["command"] + task["arguments"],
            "index": task["index"],
            "parameters": [(name, text[:200]) for name, text in task["parameters"].items()],
            "output": task["output"],
            "rerun_of": rerun_of,
        }
        for task, rerun_of in zip(tasks, reruns or [""] * len(tasks), strict=True)
    ]
    new_array = tasks[0]["index"] is not None and not joined
    return await node.jobs.submit(each, new_array)
