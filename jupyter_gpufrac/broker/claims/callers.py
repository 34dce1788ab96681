"""Who is calling, and what is theirs. The kernel tells the uid; a claim's secret tells the user."""

import os
import socket
from dataclasses import dataclass

from ...clients.http import peer_of
from ...common import environment
from ...errors import Forbidden
from ...policy.admission import quotas
from ..node import Node
from ..store.records import ClaimRecord, JobRecord, TicketRecord
from ..system import peers, procfs
from ..system.accounts import account_name, groups_of


@dataclass(frozen=True)
class Caller:
    """Whoever has made a request."""

    pid: int
    uid: int
    gid: int
    user: str
    admin: bool
    claim: ClaimRecord | None
    login: bool = False  # it has the login hook's word for a secret
    ticket: TicketRecord | None = None  # its server has started with no GPU

    @property
    def groups(self) -> tuple[str, ...]:
        """Its account's groups, and those that the hub has named for its server."""
        server = self.claim or self.ticket
        return tuple(dict.fromkeys([*groups_of(self.uid), *(server.groups if server else ())]))

    def may_touch(self, record: ClaimRecord | JobRecord) -> bool:
        """In containers everyone has one uid, so the name must match too."""
        return self.admin or (record.user == self.user and record.uid in (self.uid, None))

    def require_admin(self, remedy: str) -> None:
        if not self.admin:
            raise Forbidden(
                f"Only the hub and administrators can give out guarantees on this node. {remedy}"
            )


async def identify(node: Node, connection: socket.socket, secret: str) -> Caller:
    """Find out who is at the other end of a connection."""
    pid, uid, gid = peer_of(connection)
    if os.geteuid() != 0 and uid not in (0, os.geteuid()):
        raise Forbidden("This broker belongs to another user. Start your own with `gpufrac up`.")
    if peers.is_anonymous(pid, uid):
        raise Forbidden(
            "The broker runs in a user namespace in which your account has no uid, so it cannot "
            "tell who you are. Ask your administrator to run it outside that namespace."
        )
    account = await account_name(uid)
    claim = node.store.claim_by_secret(secret, uid)
    # Root in a container is only one of its users.
    admin = (
        uid in (0, os.geteuid()) and procfs.is_beside_us(pid)
    ) or account in node.options.admin_users
    ticket = None if claim else node.store.ticket_by_secret(secret)
    server = claim or ticket
    user = server.user if server else quotas.user_of(account, node.options.accounts)
    return Caller(pid, uid, gid, user, admin, claim, secret == environment.LOGIN, ticket)
