"""Who is calling, and what is theirs. The kernel tells the uid; a claim's secret tells the user."""

import asyncio
import os
import pwd
import socket
from dataclasses import dataclass

from ..client import peer_of
from ..errors import Forbidden
from ..policy import quotas
from ..policy.share import Share
from .node import Node
from .records import ClaimRecord, JobRecord


@dataclass(frozen=True)
class Caller:
    pid: int
    uid: int
    gid: int
    user: str
    admin: bool
    claim: ClaimRecord | None

    def may_touch(self, record: ClaimRecord | JobRecord) -> bool:
        """In containers everyone has one uid, so the name must match too."""
        return self.admin or (record.user == self.user and record.uid in (self.uid, None))

    def require_admin(self, remedy: str) -> None:
        if not self.admin:
            raise Forbidden(f"Only the hub and admins hand out guarantees on this node. {remedy}")


_accounts: dict[int, str] = {}


def _account_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"


async def identify(node: Node, connection: socket.socket, secret: str) -> Caller:
    pid, uid, gid = peer_of(connection)
    if os.geteuid() != 0 and uid not in (0, os.geteuid()):
        raise Forbidden("This broker is another user's own. Start yours with `gpufrac up`.")
    if (account := _accounts.get(uid)) is None:  # it may ask a directory server
        account = _accounts[uid] = await asyncio.to_thread(_account_name, uid)
    claim = node.claim_by_secret(secret, uid)
    admin = uid in (0, os.geteuid()) or account in node.options.admin_users
    return Caller(pid, uid, gid, claim.user if claim else account, admin, claim)


def check_quota(node: Node, caller: Caller, share: Share, guaranteed: bool, job: bool) -> None:
    if caller.admin:
        return
    smallest = min(watch.card.usable for watch in node.cards.values())
    jobs = [j for j in node.jobs_of[caller.user].values() if not j.ended]
    promised = [(j.share.size.of(smallest), j.compute) for j in jobs if j.guaranteed]
    promised += [
        (claim.most.size, claim.most.compute)
        for claim in node.claims.values()
        if claim.self_made and claim.uid == caller.uid and not claim.ended
    ]
    promised += [(share.size.of(smallest), share.compute)] * guaranteed
    quotas.check(
        quotas.quota_of(node.options.quotas, caller.user),
        quotas.Quota(
            guarantee=sum(size for size, _ in promised) / smallest if guaranteed else 0,
            compute=sum(compute.share or 0 for _, compute in promised) if guaranteed else 0,
            priority=share.compute.priority,
            jobs=len(jobs) + 1 if job else 0,
        ),
    )
