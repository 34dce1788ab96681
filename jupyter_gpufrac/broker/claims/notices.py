"""Tells the users of a GPU that is drained or has failed."""

import time

from ..node import Node
from ..store.records import ClaimRecord
from .standing import AT_WORK_FOR


def _how_to_leave(claim: ClaimRecord) -> str:
    if claim.kind == "job":
        return "Your job goes on."
    if claim.login:
        return "Your programs go on. Please end them when you can, and start them again."
    restart = "your kernels" if claim.floats else "your server"
    return f"Your work goes on. When you can, save it and restart {restart} to get another GPU."


def notice_for(node: Node, claim: ClaimRecord) -> str | None:
    """Return what a claim's owner should know about the state of its GPU, if anything."""
    for uuid in claim.gpus:
        watch = node.gpus.get(uuid)
        if watch is None or watch.is_out_of_order:
            which = f"GPU {watch.device.index}" if watch else "Your GPU"
            return (
                f"{which} has failed. Save your work and tell your administrator. "
                "To get another GPU, stop your server or job and start it again."
            )
        if watch.record.drained:
            index = watch.device.index
            return f"An administrator is taking GPU {index} out of use. {_how_to_leave(claim)}"
        if watch.record.halted:
            return (
                f"The driver has had a fault on GPU {watch.device.index}, so no memory is parked "
                "or restored there for now. Save your work and tell your administrator."
            )
    return None


def tell_those_at_work(node: Node) -> None:
    """Print each notice once in each process that works, since a script has no status bar."""
    recently = time.monotonic() - AT_WORK_FOR
    for claim in node.store.claims.values():
        notice = notice_for(node, claim) or ""
        for process in claim.processes:
            if process.told_notice == notice:
                continue
            if not notice:
                node.store.update(process, told_notice="")
            elif process.link and process.worked_at > recently:
                process.link.order(f"say {notice}")
                node.store.update(process, told_notice=notice)
