"""Admits a job to the queue: checks it against the GPUs, its user's quota and the node's limits."""

import asyncio
import math
import os
import re
from typing import Any

from ...clients.wire_requests import JobSetting, NewJob
from ...errors import BadInput, Forbidden, TooMuch, Unavailable
from ...gpu.host import SPARE_RAM, cgroup_ram_of
from ...policy.admission.guarantees import with_time_for
from ...policy.admission.quotas import time_limit_for
from ...policy.admission.servers import Applicant, fits_in_booking
from ...policy.model.share import Share
from ..node import Node
from ..store.records import JobRecord
from ..system import procfs
from .admission import granted
from .callers import Caller
from .quotas import check_quota, check_total

MOST_JOBS = 50_000
# A null, or a surrogate other than those in which Python keeps bytes that are not UTF-8.
_NO_TEXT = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")


def _check_text(values: list[str], what: str) -> None:
    if any(_NO_TEXT.search(value) for value in values):
        raise BadInput(f"A job's {what} must be text, with no null characters.")


def _for_the_runner(setting: JobSetting, caller: Caller) -> dict[str, Any]:
    if os.geteuid() not in (0, caller.uid) or not procfs.is_on_the_host(caller.pid):
        raise Forbidden(
            "This broker cannot run a job as you, where you are: it is another user's, or you "
            "are in a container. Use `gpufrac run` instead."
        )
    variables = setting["environment"]
    _check_text([setting["cwd"], *variables, *variables.values()], "folder and environment")
    return {
        "cwd": setting["cwd"],
        "environment": {
            name: value for name, value in variables.items() if name and "=" not in name
        },
        "umask": setting["umask"] & 0o777,
        "limits": procfs.limits_of(caller.pid),
        "confined": procfs.gains_no_privileges(caller.pid),
    }


def _check_share(node: Node, caller: Caller, share: Share, guaranteed: bool) -> bool:
    """Return whether the job is queued as a guaranteed one."""
    rounded, who = granted(node, share), Applicant(caller.user, caller.groups)
    if guaranteed and not rounded.isolated:
        with_time_for(node.snapshot(), share)
    try:
        if guaranteed:
            check_total(node, who, rounded)
        check_quota(node, caller, rounded, guaranteed, job=True)
    except Forbidden:
        if not (guaranteed and fits_in_booking(node.snapshot(), share, who)):
            raise
        return _check_share(node, caller, share, guaranteed=False)  # the booking guarantees it
    return guaranteed


def _idle_after(node: Node, share: Share, asked: float | None) -> float | None:
    if asked is not None and asked < 0:
        raise BadInput("--idle-after must be a time, such as 5m.")
    if asked is not None and (granted(node, share).isolated or not node.options.use_gate):
        raise Unavailable(
            "A job can lend its memory only under the gate, and not on a MIG instance. "
            "Leave out --idle-after."
        )
    return asked


async def submit(node: Node, caller: Caller, share: Share, asked: NewJob) -> JobRecord:
    """Queue a job, or refuse it. With no `setting` the caller runs it, in the foreground."""
    setting, guaranteed = asked["setting"], bool(asked["guaranteed"])
    node.require_managing()
    await node.store.ledger.require_space()
    ram = math.inf if setting else await asyncio.to_thread(cgroup_ram_of, caller.pid)
    guaranteed = _check_share(node, caller, share, guaranteed)
    if len(node.store.jobs) >= MOST_JOBS:
        raise TooMuch(f"This node has {MOST_JOBS} jobs, its most. Wait for some to end.")
    if not asked["command"]:
        raise BadInput("The job has no command. Give one after `--`.")
    _check_text(asked["command"], "command")
    return await node.jobs.submit(
        ram - SPARE_RAM,
        user=caller.user,
        uid=caller.uid,
        gid=caller.gid,
        size=share.size.text,
        limit=share.limit.text,
        compute=share.compute,
        model=share.model,
        isolated=share.isolated,
        time_limit=time_limit_for(asked["time_limit"], node.options.max_time, caller.admin),
        guaranteed=guaranteed,
        groups=caller.groups,
        idle_after=_idle_after(node, share, asked["idle_after"]),
        restartable=bool(asked["restartable"]),
        command=asked["command"],
        name=(asked["name"] or "")[:200],
        setting=_for_the_runner(setting, caller) if setting else None,
        foreground=setting is None,
        runner=None if setting else procfs.identity(caller.pid),
    )
