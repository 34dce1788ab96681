"""What an owner may do with jobs that have been submitted: cancel, resize or repeat them."""

import asyncio
from collections.abc import Sequence
from itertools import groupby
from typing import Any, cast

from ...clients.wire_requests import JobSetting, Rerun, Submission, Task
from ...common.share_fields import ShareRequest
from ...errors import BadInput, Unavailable
from ...policy.jobs.life_cycle import Stage
from ...policy.model.share import Share, parse_share
from ..node import Node
from ..store.records import JobRecord
from .callers import Caller
from .selection import meant_by, words_in
from .submissions import check_share, submit


def _by_group(jobs: Sequence[JobRecord]) -> list[list[JobRecord]]:
    ordered = sorted(jobs, key=lambda job: (int(job.group), int(job.id)))
    return [list(members) for _, members in groupby(ordered, lambda job: job.group)]


def cancel(node: Node, jobs: Sequence[JobRecord]) -> list[JobRecord]:
    """Cancel those of the jobs that have not ended, and return them."""
    unfinished = [job for job in jobs if not job.ended]
    if len(jobs) > 1 and not unfinished:
        raise Unavailable(f"All of those {len(jobs)} jobs have already ended.")
    # The newest goes first. It would otherwise fail because an earlier job has been cancelled.
    for job in sorted(unfinished or jobs, key=lambda job: -int(job.id)):
        if not (unfinished and job.ended):
            node.jobs.cancel(job)
    return unfinished


def _changed(share: Share, change: ShareRequest) -> Share:
    """A limit that equals its share follows it."""
    follows = "size" in change and share.limit == share.size
    return parse_share(
        change.get("size", share.size.text),
        change.get("limit", None if follows else share.limit.text),
        change.get("compute", share.compute.share),
        change.get("compute_limit", share.compute.limit),
        change.get("priority", share.compute.priority),
        share.model or None,
        share.isolated,
    )


async def resize_queued(
    node: Node, caller: Caller, jobs: Sequence[JobRecord], change: ShareRequest
) -> list[JobRecord]:
    """Change the share of those of the jobs that are still queued, and return them."""
    if not change:
        raise BadInput("You gave nothing to change. Give --gpu, --priority or another option.")
    queued = [job for job in jobs if job.stage is Stage.QUEUED]
    if not queued:
        state = (
            f"Job {jobs[0].id} is {jobs[0].stage.value}"
            if len(jobs) == 1
            else "None of those jobs is queued"
        )
        raise Unavailable(f"{state}. To repeat a job with another share, use `gpufrac rerun`.")
    shares = {job.share: _changed(job.share, change) for job in queued}
    times = sum(min(len(group), group[0].at_once or len(group)) for group in _by_group(queued))
    for old, share in shares.items():
        guaranteed = any(job.guaranteed for job in queued if job.share == old)
        if guaranteed != check_share(node, caller, share, guaranteed, 0, times, set(queued)):
            raise Unavailable("That is above your quota for guaranteed jobs. Ask for less.")
    saves = []
    for job in queued:
        share = shares[job.share]
        texts: dict[str, Any] = {"size": share.size.text, "limit": share.limit.text}
        saves.append(
            node.store.update(job, share=share, rounded=None, compute=share.compute, **texts)
        )
        node.jobs.queue.file(job)
    await asyncio.gather(*saves)
    return queued


def _to_repeat(node: Node, caller: Caller, word: str) -> list[JobRecord]:
    """One job is repeated however it ended. Of several, only those that did not succeed are."""
    jobs = meant_by(node, caller, word, own=True)
    if len(jobs) == 1 and word not in node.store.arrays:
        if not jobs[0].ended:
            raise Unavailable(f"Job {word} has not ended. Wait for it, or cancel it first.")
        return jobs
    failures = [job for job in jobs if job.ended and job.stage is not Stage.DONE]
    fresh = [job for job in failures if not job.rerun_as]
    if not fresh:
        why = "its failures have been rerun already" if failures else "none of its jobs has failed"
        raise Unavailable(f"There is nothing to rerun in {word}: {why}.")
    return fresh


async def _setting_of(node: Node, job: JobRecord) -> dict[str, Any]:
    if job.once:
        raise Unavailable(
            f"Job {job.id} carried variables from a notebook, and those were deleted when it "
            "ended. Run its cell again."
        )
    setting = await node.store.kept_setting(job)
    if setting is None:
        cause = (
            "ran under `gpufrac run`"
            if job.foreground
            else "was submitted before gpufrac was upgraded"
        )
        raise Unavailable(
            f"Job {job.id} {cause}, so its environment was not kept. Submit it again."
        )
    return setting


def _again(jobs: list[JobRecord], setting: JobSetting, after: list[str]) -> Submission:
    first = jobs[0]
    tasks = [
        Task(
            index=job.index,
            arguments=job.command[1:],
            parameters=dict(job.parameters),
            output=job.output,
        )
        for job in jobs
    ]
    return Submission(
        command=first.command[:1],
        setting=setting,
        guaranteed=first.guaranteed,
        restartable=first.restartable,
        name=first.name,
        time_limit=first.time_limit,
        idle_after=first.idle_after,
        after=after,
        kind=first.kind,
        tasks=tasks,
        at_once=first.at_once,
        join=None,
        once=False,
    )


async def rerun(node: Node, caller: Caller, asked: Rerun, change: ShareRequest) -> list[JobRecord]:
    """Queue ended jobs again, as new ones. Jobs that are rerun together keep their order."""
    words = words_in(node, caller, asked["jobs"] or ())
    if not words:
        raise BadInput("Say which jobs you mean: give their ids or a name.")
    chosen = list(dict.fromkeys(job for word in words for job in _to_repeat(node, caller, word)))
    groups = [(jobs, await _setting_of(node, jobs[0])) for jobs in _by_group(chosen)]
    new: list[JobRecord] = []
    successors: dict[str, str] = {}
    for jobs, setting in groups:
        setting["environment"] |= asked["secrets"]
        earlier = (each for name in jobs[0].after for each in node.store.members(name))
        after = [successors[name] for name in jobs[0].after if name in successors]
        after += [job.id for job in earlier if not job.ended]
        again = _again(jobs, cast(JobSetting, setting), after)
        share = _changed(jobs[-1].share, change)
        repeats = await submit(node, caller, share, again, [job.id for job in jobs])
        for job, repeat in zip(jobs, repeats, strict=True):
            node.store.update(job, rerun_as=repeat.id)
            successors |= {job.id: repeat.id, job.group: repeat.group}
        new += repeats
    return new
