"""Tells what has held up a user or a job in the last hour, and what would help."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ...common.units import format_duration, format_size
from ...errors import Forbidden, NotFound
from ...policy.jobs.life_cycle import Stage
from ..history.events import EVENTS_KEPT, Event
from ..node import Node
from ..store.records import ClaimRecord, JobRecord
from .callers import Caller
from .job_reasons import BEHIND, explain_jobs
from .notices import notice_for
from .selection import meant_by
from .waits import follow_waits

HOUR = 3600
MOST_JOBS, MOST_CAUSES = 5, 3
SLOW_RETURN = 2.0  # seconds in all; quicker returns of parked memory need no remedy
NOTHING = "It has not had to wait in the last hour."
# By the cause of a wait, where its own words do not say what would help.
_REMEDIES = {
    "turn": "`gpufrac resize` can give you a larger guarantee.",
    "line": "A profile whose memory is not shared in turns would avoid that.",
    "time": "`gpufrac resize` can change your compute time, if your profile allows more.",
}
# The events of which the last is told, with the words that come before its reason.
_MISHAPS = {"lapsed": "It lost its guarantee. ", "requeued": "It was restarted. ", "lost": ""}
Part = tuple[str, list[str]]  # a heading, and the lines under it


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")


def _total(events: Sequence[Event]) -> str:
    began = time.time() - HOUR
    seconds = sum(min(event.seconds, event.time - began) for event in events)
    return format_duration(seconds) if seconds >= 1 else "under a second"


def _waits(events: Sequence[Event], present: Sequence[Event]) -> Iterator[str]:
    by_cause: dict[str, list[Event]] = defaultdict(list)
    for event in (event for event in [*present, *events] if event.kind == "waited"):
        by_cause[event.reason.cause].append(event)

    def weight(same: list[Event]) -> tuple[bool, float]:
        return same[0] in present, sum(event.seconds for event in same)

    for same in sorted(by_cause.values(), key=weight, reverse=True)[:MOST_CAUSES]:
        reason = same[0].reason
        lead = f"Earlier it waited for {_total(same)}, and was told:"
        if same[0] in present:
            lead = f"It has been waiting for {_total(same)}."
        yield " ".join(filter(None, [lead, reason.why, _REMEDIES.get(reason.cause)]))


def _moves(events: Sequence[Event], is_job: bool) -> Iterator[str]:
    parks = [event for event in events if event.kind == "parked"]
    returns = [event for event in events if event.kind == "resumed"]
    if parks:
        last = f"The last time: {parks[0].reason.why}" if parks[1:] else parks[0].reason.why
        yield f"It was {'paused' if is_job else 'parked'} {_times(len(parks))}. {last}".rstrip()
    if returns:
        is_slow = not is_job and sum(event.seconds for event in returns) >= SLOW_RETURN
        remedy = " `gpufrac keep 1h` keeps it on the GPU while you pause." if is_slow else ""
        yield f"Bringing its memory back took {_total(returns)} in all.{remedy}"
    for kind, lead in _MISHAPS.items():
        yield from [lead + event.reason.why for event in events if event.kind == kind][:1]


def _how_to_share_less(node: Node, claim: ClaimRecord) -> str:
    pool = node.gpus[claim.gpu].pool
    quiet = (w for w in node.gpus.values() if w.use.busy == 0 and not w.gpu.drained)
    watch = next((each for each in quiet if each.pool == pool), None)
    if watch and claim.floats and node.options.spreads:
        return (
            f"GPU {watch.device.index} is not busy. If you restart your kernels, your server "
            "moves to the least busy GPU that has room for it."
        )
    return "A share with more guaranteed compute time would be faster."


def _sharing(node: Node, claim: ClaimRecord | None, shared: Sequence[Event]) -> Iterator[str]:
    if shared:
        yield f"{shared[0].reason.why} That slowed it for {_total(shared)}."
    if shared and claim and claim.sharing_with and claim.busy:
        yield f"It now gets {claim.busy:.0%} of the GPU's time. {_how_to_share_less(node, claim)}"


def _troubles(
    node: Node, ids: set[str], claim: ClaimRecord | None, everything: Sequence[Event]
) -> list[str]:
    events = [event for event in everything if event.claim in ids]
    present = [s.until_now() for s in node.history.events.spans.values() if s.claim in ids]
    shared = [event for event in [*present, *events] if event.kind == "shared"]
    is_job = any(each in node.store.jobs for each in ids)
    lines = [*_waits(events, present), *_sharing(node, claim, shared), *_moves(events, is_job)]
    notice = notice_for(node, claim) if claim else None
    return [notice, *lines] if notice else lines


def _of_server(node: Node, claim: ClaimRecord, events: Sequence[Event]) -> Part:
    what = f"The server {claim.server_name!r}" if claim.server_name else "The server"
    subject = f"The logins of {claim.user} have" if claim.login else f"{what} of {claim.user} has"
    gpus = " and ".join(str(watch.device.index) for watch in node.gpus.of(claim)) or "that has gone"
    size = format_size(claim.guarantee * len(claim.gpus))
    guarantee = f"a guarantee of {size}" if claim.guarantee else "no guarantee, and borrows memory"
    lines = _troubles(node, {claim.id}, claim, events)
    if claim.position:
        lines.insert(0, f"It is number {claim.position} in line for a guarantee.")
    return f"{subject} {guarantee} on GPU {gpus}.", lines


def _of_jobs(node: Node, jobs: Sequence[JobRecord], events: Sequence[Event]) -> Part:
    """Tell about one job, or about those of one array."""
    first = next((job for job in jobs if not job.ended), jobs[0])
    name = f" ({first.name})" if first.name else ""
    states = Counter("paused" if job.paused_since else job.stage.value for job in jobs)
    heading = f"Job {first.id}{name} is {next(iter(states))}."
    if jobs[1:]:
        counts = ", ".join(f"{count} {state}" for state, count in states.items())
        heading = f"The jobs of array {first.group}{name}: {counts}."
    queued = next((job for job in jobs if job.stage is Stage.QUEUED), None)
    ids = {job.id for job in jobs} | ({first.group} if queued or jobs[1:] else set())
    lines = _troubles(node, ids, node.store.claims.get(first.id), events)
    if queued and (queued.group, Stage.QUEUED) not in node.history.events.spans:
        waited = format_duration(time.monotonic() - queued.since)
        lines.insert(0, f"It was submitted {waited} ago. {queued.reason.why or BEHIND}")
    if not jobs[1:] and first.stage is Stage.FAILED:
        lines += [e.reason.why for e in events if (e.claim, e.kind) == (first.id, "failed")][:1]
    return heading, lines


def _in_groups(jobs: Sequence[JobRecord]) -> list[list[JobRecord]]:
    """Put each array's jobs together. Those that have not ended come first."""
    groups: dict[str, list[JobRecord]] = defaultdict(list)
    for job in jobs:
        groups[job.group].append(job)
    return sorted(groups.values(), key=lambda group: all(job.ended for job in group))


def _of_user(node: Node, caller: Caller, user: str, events: Sequence[Event]) -> Iterator[Part]:
    for claim in node.store.claims.values():
        if claim.user == user and claim.kind == "notebook" and caller.may_touch(claim):
            yield _of_server(node, claim, events)
    gone = {e.claim for e in events if not e.claim.isdigit()} - node.store.claims.keys()
    if earlier := _troubles(node, gone, None, events):
        yield f"A server or login of {user} has ended.", earlier


def _named_jobs(node: Node, caller: Caller, word: str) -> list[JobRecord]:
    """Return the jobs that a word stands for, or none if it is a user's name."""
    if word in ("", caller.user):
        return []
    with suppress(NotFound):
        return meant_by(node, caller, word)
    if not caller.admin:
        raise Forbidden(
            f"You have no job {word[:200]!r}, and only administrators can ask about other "
            "users. Run `gpufrac why` alone to ask about yourself."
        )
    return []


async def tell_story(node: Node, caller: Caller, word: str) -> list[str]:
    """Return a few lines about the job or user that `word` names, or else about the caller."""
    jobs, since = _named_jobs(node, caller, word), time.time() - HOUR
    user = jobs[0].user if jobs else word or caller.user
    explain_jobs(node)
    follow_waits(node)
    events = await node.history.events.read(user, EVENTS_KEPT, since, every=True)
    parts: list[Part] = []
    if not jobs:
        parts += _of_user(node, caller, user, events)
        own = filter(caller.may_touch, node.store.jobs_of.get(user, {}).values())
        jobs = [job for job in own if not job.ended or (job.ended_at or 0) > since]
    groups = _in_groups(jobs)
    of_jobs = [_of_jobs(node, group, events) for group in groups[: 10 * MOST_JOBS]]
    of_jobs = [part for part in of_jobs if part[1] or len(groups) == 1][:MOST_JOBS]
    lines = []
    for heading, under in [*parts, *of_jobs]:
        lines += [heading, *(f"  {line}" for line in under or [NOTHING])]
    if len(groups) > len(of_jobs):
        lines.append("For a job that is not shown here, run `gpufrac why JOB`.")
    return lines or [f"{user[:200]} has had no GPU share and no job here in the last hour."]
