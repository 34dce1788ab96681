"""Who the processes with no claim belong to, and when they last worked. It only looks.

Under `Broker.mode = "observe"` that is every process.
"""

import asyncio
import time

from ...policy.admission.quotas import user_of
from ..claims.callers import account_name
from ..node import Node
from ..store.records import Outsider, monotonic_at
from ..system import procfs

UNKNOWN = "(unknown)"  # it is in another pid namespace, or /proc hides it


async def review(node: Node) -> None:
    found = {}
    for key, stray in [item for item in node.strays.items() if item[1].claim is None]:
        outsider = node.outsiders.get(key)
        if outsider is None:
            # If NVML's pids are not ours, this one may belong to a process that uses no GPU.
            unrelated = procfs.has_loaded(stray.pid, "libcuda.so") is False
            uid = None if unrelated else procfs.uid_of(stray.pid)
            account = UNKNOWN if uid is None else await account_name(uid)
            outsider = Outsider(user_of(account, node.options.accounts), 0, 0, time.time())
        if outsider.used != stray.used:  # an allocation is work too
            outsider.used, outsider.worked_at = stray.used, time.monotonic()
        found[key] = outsider
    node.outsiders = found


async def note_work(node: Node, uuid: str, worked: dict[int, float] | None) -> None:
    """Where NVML does not say who computes, nobody is called idle while the card is busy."""
    here = {pid: outsider for (gpu, pid), outsider in node.outsiders.items() if gpu == uuid}
    if worked is None:
        busy = bool(here) and await asyncio.to_thread(node.cards[uuid].nvml.is_busy, uuid)
        worked = dict.fromkeys(here, time.time()) if busy else {}
    for pid in here.keys() & worked.keys():
        here[pid].worked_at = max(here[pid].worked_at, monotonic_at(worked[pid]))
