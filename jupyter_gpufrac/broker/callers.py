"""Who is calling, and what is theirs. The kernel tells the uid; a claim's secret tells the user."""

import asyncio
import os
import pwd
import socket
from dataclasses import dataclass
from functools import lru_cache

from ..client import peer_of
from ..errors import Forbidden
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

    def require_priority(self, priority: int) -> None:
        if priority > 0 and not self.admin:
            raise Forbidden(
                f"Priority {priority} is above the 0 that you may set: only the hub and admins "
                "hand out priority on this node. Leave it out, or ask your admin."
            )


@lru_cache(4096)
def _account_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"


async def identify(node: Node, connection: socket.socket, secret: str) -> Caller:
    pid, uid, gid = peer_of(connection)
    if os.geteuid() != 0 and uid not in (0, os.geteuid()):
        raise Forbidden("This broker is another user's own. Start yours with `gpufrac up`.")
    account = await asyncio.to_thread(_account_name, uid)  # may ask a directory server
    claim = node.claim_by_secret(secret, uid)
    admin = uid in (0, os.geteuid()) or account in node.options.admin_users
    return Caller(pid, uid, gid, claim.user if claim else account, admin, claim)
