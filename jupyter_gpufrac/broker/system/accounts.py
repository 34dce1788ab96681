"""The names and groups of Unix accounts."""

import asyncio
import grp
import os
import pwd
import time
from contextlib import suppress

REMEMBER_FOR = 60.0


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
    """Look up an account's name. That may ask a directory server, so it is kept for a while."""
    if uid not in _accounts or time.monotonic() - _accounts[uid][0] > REMEMBER_FOR:
        _accounts[uid] = time.monotonic(), *await asyncio.to_thread(_account_of, uid)
    return _accounts[uid][1]


def groups_of(uid: int) -> tuple[str, ...]:
    """Return the groups of an account whose name has been looked up."""
    return _accounts[uid][2]
