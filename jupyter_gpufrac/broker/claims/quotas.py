"""Adds up what a user has, so that the policy can check it against their quota."""

import math

from ...policy.admission import quotas
from ...policy.model.share import Share
from ..node import Node
from ..store.records import ClaimRecord
from .callers import Caller


def _whole(share: Share, usable: int) -> int:
    return share.size.count * share.size.of(usable)


def check_total(node: Node, user: str, share: Share, without: ClaimRecord | None = None) -> None:
    """Refuse a guarantee that would take all of a user's above their total."""
    quota = quotas.quota_of(node.options.quotas, user)
    if quota.total == math.inf:
        return
    smallest = min(watch.usable for watch in node.gpus.values())
    jobs = (job for job in node.store.jobs_of[user].values() if job.guaranteed and not job.ended)
    total = (
        sum(_whole(asked, smallest) for asked in (share, *(job.granted for job in jobs))) / smallest
    )
    for claim in node.store.claims.values():
        counts = claim.user == user and claim.kind == "notebook" and claim is not without
        if counts and claim.guarantee and claim.gpu in node.gpus:
            total += len(claim.gpus) * claim.most.size / node.gpus[claim.gpu].usable
    quotas.check_total(quota, total)


def check_quota(node: Node, caller: Caller, share: Share, guaranteed: bool, job: bool) -> None:
    """Refuse what a user who is not an administrator may not take for themselves."""
    if caller.admin:
        return
    smallest = min(watch.usable for watch in node.gpus.values())
    jobs = [j for j in node.store.jobs_of[caller.user].values() if not j.ended]
    promised = [(_whole(j.granted, smallest), j.compute) for j in jobs if j.guaranteed]
    promised += [
        (claim.most.size * len(claim.gpus), claim.most.compute)
        for claim in node.store.claims.values()
        if claim.self_made and claim.user == caller.user and not claim.ended
    ]
    promised.append((_whole(share, smallest), share.compute))
    quotas.check(
        quotas.quota_of(node.options.quotas, caller.user),
        quotas.Quota(
            guarantee=sum(size for size, _ in promised) / smallest if guaranteed else 0,
            compute=sum(compute.share or 0 for _, compute in promised) if guaranteed else 0,
            priority=share.compute.priority,
            jobs=len(jobs) + 1 if job else 0,
        ),
    )
