"""Who is calling, and what is theirs. The kernel tells the uid; a claim's secret tells the user."""

import asyncio
import grp
import math
import os
import pwd
import socket
import time
from contextlib import suppress
from dataclasses import dataclass

from ...clients.http import peer_of
from ...common import environment
from ...errors import Forbidden
from ...policy.admission import quotas
from ...policy.model.share import Share
from ..node import Node
from ..store.records import ClaimRecord, JobRecord
from ..system import peers, procfs

REMEMBER_FOR = 60.0


@dataclass(frozen=True)
class Caller:
    pid: int
    uid: int
    gid: int
    user: str
    admin: bool
    claim: ClaimRecord | None
    login: bool = False  # it has the login hook's word for a secret

    def may_touch(self, record: ClaimRecord | JobRecord) -> bool:
        """In containers everyone has one uid, so the name must match too."""
        return self.admin or (record.user == self.user and record.uid in (self.uid, None))

    def require_admin(self, remedy: str) -> None:
        if not self.admin:
            raise Forbidden(f"Only the hub and admins hand out guarantees on this node. {remedy}")


def _account_of(uid: int) -> tuple[str, tuple[str, ...]]:
    """Its name and its groups'."""
    try:
        account = pwd.getpwuid(uid)
    except KeyError:
        return f"uid {uid}", ()
    groups = []
    for gid in os.getgrouplist(account.pw_name, account.pw_gid):
        with suppress(KeyError):
            groups.append(grp.getgrgid(gid).gr_name)
    return account.pw_name, tuple(groups)


_accounts: dict[int, tuple[float, str, tuple[str, ...]]] = {}


async def account_name(uid: int) -> str:
    """It may ask a directory server, so the answer is kept for a while."""
    if uid not in _accounts or time.monotonic() - _accounts[uid][0] > REMEMBER_FOR:
        _accounts[uid] = time.monotonic(), *await asyncio.to_thread(_account_of, uid)
    return _accounts[uid][1]


def groups_of(caller: Caller) -> tuple[str, ...]:
    return _accounts[caller.uid][2]


async def identify(node: Node, connection: socket.socket, secret: str) -> Caller:
    pid, uid, gid = peer_of(connection)
    if os.geteuid() != 0 and uid not in (0, os.geteuid()):
        raise Forbidden("This broker is another user's own. Start yours with `gpufrac up`.")
    if peers.is_anonymous(pid, uid):
        raise Forbidden(
            "The broker runs in a user namespace in which your account has no uid, so it cannot "
            "tell who you are. Ask your administrator to run it outside that namespace."
        )
    account = await account_name(uid)
    claim = node.claim_by_secret(secret, uid)
    # Root in a container is only one of its users.
    admin = (
        uid in (0, os.geteuid()) and procfs.is_beside_us(pid)
    ) or account in node.options.admin_users
    user = claim.user if claim else quotas.user_of(account, node.options.accounts)
    return Caller(pid, uid, gid, user, admin, claim, secret == environment.LOGIN)


def _whole(share: Share, usable: int) -> int:
    return share.size.count * share.size.of(usable)


def check_total(node: Node, user: str, share: Share, without: ClaimRecord | None = None) -> None:
    if (quota := quotas.quota_of(node.options.quotas, user)).total == math.inf:
        return
    smallest = min(watch.usable for watch in node.cards.values())
    jobs = (job for job in node.jobs_of[user].values() if job.guaranteed and not job.ended)
    total = (
        sum(_whole(asked, smallest) for asked in (share, *(job.granted for job in jobs))) / smallest
    )
    for claim in node.claims.values():
        counts = claim.user == user and claim.kind == "notebook" and claim is not without
        if counts and claim.guarantee and claim.gpu in node.cards:
            total += len(claim.gpus) * claim.most.size / node.cards[claim.gpu].usable
    quotas.check_total(quota, total)


def check_quota(node: Node, caller: Caller, share: Share, guaranteed: bool, job: bool) -> None:
    if caller.admin:
        return
    smallest = min(watch.usable for watch in node.cards.values())
    jobs = [j for j in node.jobs_of[caller.user].values() if not j.ended]
    promised = [(_whole(j.granted, smallest), j.compute) for j in jobs if j.guaranteed]
    promised += [
        (claim.most.size * len(claim.gpus), claim.most.compute)
        for claim in node.claims.values()
        if claim.self_made and claim.user == caller.user and not claim.ended
    ]
    promised += [(_whole(share, smallest), share.compute)] * guaranteed
    quotas.check(
        quotas.quota_of(node.options.quotas, caller.user),
        quotas.Quota(
            guarantee=sum(size for size, _ in promised) / smallest if guaranteed else 0,
            compute=sum(compute.share or 0 for _, compute in promised) if guaranteed else 0,
            priority=share.compute.priority,
            jobs=len(jobs) + 1 if job else 0,
        ),
    )
