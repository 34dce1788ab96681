"""Adds up what a user has, so that the policy can check it against their quota."""

import math
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import partial

from ...policy.admission import quotas
from ...policy.admission.servers import Applicant
from ...policy.model.share import Share
from ..node import Node
from ..store.records import ClaimRecord, JobRecord
from .callers import Caller

Without = Container[ClaimRecord | JobRecord | None]  # what is about to be replaced


def _in_gpus(node: Node, share: Share) -> float:
    smallest = min(watch.usable for watch in node.gpus.values())
    return 0 if share.only_borrows else share.size.count * share.size.of(smallest) / smallest


def _guaranteed_to(node: Node, claim: ClaimRecord) -> float:
    """What it awaits counts, since it may get that at any moment. A booking does not count."""
    if claim.gpu not in node.gpus or claim.needs_booking:
        return 0
    return len(claim.gpus) * (claim.guarantee + claim.awaited) / node.gpus[claim.gpu].usable


def _guaranteed_jobs(jobs: Iterable[JobRecord], but: Without) -> Iterator[JobRecord]:
    """Of an array, only as many count as may run at once."""
    seen: Counter[str] = Counter()
    for job in jobs:
        if job.guaranteed and not job.ended and job not in but:
            seen[job.group] += 1
            if not job.at_once or seen[job.group] <= job.at_once:
                yield job


def _total(node: Node, counts: Callable[[str, Sequence[str]], bool], but: Without) -> float:
    """Add up the guarantees of the servers, logins and jobs of everyone who counts."""
    jobs = _guaranteed_jobs(node.store.jobs.values(), but)
    servers = (c for c in node.store.claims.values() if c.kind == "notebook" and c not in but)
    total = sum(_in_gpus(node, job.granted) for job in jobs if counts(job.user, job.groups))
    return total + sum(_guaranteed_to(node, c) for c in servers if counts(c.user, c.groups))


def check_total(
    node: Node, who: Applicant, share: Share, without: Without = (), times: int = 1
) -> None:
    """Refuse a guarantee that would take a user, or one of their groups, above its total."""
    configured, more = node.options.reloadable.quotas, times * _in_gpus(node, share)
    quota = configured.of(who.user, who.groups)
    if more and quota.total < math.inf:
        quotas.check_total(quota, more + _total(node, lambda user, _: user == who.user, without))
    for group, most in configured.shared_by(who.groups if more else ()).items():
        is_member = partial(_is_member, group)
        quotas.check_together(group, most, more + _total(node, is_member, without))


def _is_member(group: str, user: str, groups: Sequence[str]) -> bool:
    return group in groups


def check_quota(
    node: Node,
    caller: Caller,
    share: Share,
    guaranteed: bool,
    new_jobs: int = 0,
    without: Without = (),
    times: int = 1,
) -> None:
    """Refuse what a user who is not an administrator may not take for themselves.

    They would have this share so many `times` at once.
    """
    if caller.admin:
        return
    jobs = [j for j in node.store.jobs_of[caller.user].values() if not j.ended]
    promised = [(_in_gpus(node, j.granted), j.compute) for j in _guaranteed_jobs(jobs, without)]
    promised += [
        (_guaranteed_to(node, claim), claim.compute)
        for claim in node.store.claims.values()
        if claim.self_made and claim.user == caller.user and claim not in without
    ]
    promised += [(_in_gpus(node, share), share.compute)] * times
    quotas.check(
        node.options.reloadable.quotas.of(caller.user, caller.groups),
        quotas.Quota(
            guarantee=sum(size for size, _ in promised) if guaranteed else 0,
            compute=sum(compute.share or 0 for _, compute in promised) if guaranteed else 0,
            priority=share.compute.priority,
            jobs=len(jobs) + new_jobs if new_jobs else 0,
        ),
    )
