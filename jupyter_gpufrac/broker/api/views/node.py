"""The whole node, and what is on it with no claim."""

import json

from .... import __version__
from ....clients import wire
from ....policy.model.state import Phase
from ...claims.callers import Caller
from ...claims.job_reasons import explain_jobs
from ...devices.outsiders import UNKNOWN
from ...devices.strays import EXPLANATIONS, Stray
from ...node import Node
from ...system import clock, procfs
from .claims import claim_json
from .gpus import gpu_views
from .jobs import all_jobs_json, jobs_json, loan_views


def _may_see(caller: Caller, stray: Stray) -> bool:
    if stray.claim:
        return caller.may_touch(stray.claim)
    return caller.admin or procfs.uid_of(stray.pid) == caller.uid


def _stray_view(node: Node, stray: Stray) -> wire.Stray:
    outsider = node.watchdog.outsiders.found.get((stray.gpu, stray.pid))
    owner = stray.claim or outsider
    return {
        "pid": stray.pid,
        "gpu": stray.gpu,
        "used": stray.used,
        "reason": stray.reason,
        "claim": stray.claim.id if stray.claim else None,
        "user": owner.user if owner else None,
        "worked_at": clock.time_of_day_at(outsider.worked_at) if outsider else None,
        "note": f"it {EXPLANATIONS[stray.reason]}",
        # If its owner is unknown, the pid may be that of some other process here.
        "command": procfs.command_of(stray.pid) if owner and owner.user != UNKNOWN else "",
    }


def stray_views(node: Node, caller: Caller | None) -> list[wire.Stray]:
    """Describe the caller's strays. With no caller, describe everyone's."""
    strays = node.watchdog.strays.values()
    return [_stray_view(node, s) for s in strays if not caller or _may_see(caller, s)]


def left_behind(node: Node) -> list[wire.LeftProcess]:
    """Describe the processes that still need a broker, once the node is disabled."""
    found: list[wire.LeftProcess] = []
    for process in node.store.processes.values():
        claim, link = node.store.claims[process.claim], process.link
        if process.phase not in (Phase.RUNNING, Phase.LOST):
            device = node.gpus.get(claim.gpu)
            why = (device.standstill if device else "its GPU has gone") or process.problem
            why = f"it is parked: {why or 'there is no room for it'}"
        elif claim.gated and not process.escaped and (link is None or link.silent):
            why = (
                "it is still limited by gpufrac, because it has not answered. It may have been "
                "stopped, as by Ctrl-Z"
            )
        else:
            continue
        found.append(
            {
                "pid": process.pid,
                "claim": claim.id,
                "user": claim.user,
                "gpu": claim.gpu,
                "size": process.used,
                "why": why,
            }
        )
    return found


def status_json(node: Node, caller: Caller, used: dict[str, int]) -> bytes:
    """Return a `wire.Status`, joined from cached pieces. `used` has fresher figures for GPUs."""
    state = node.snapshot()
    gpus = gpu_views(node, state)
    for gpu in gpus:
        gpu["memory_used"] = used.get(gpu["uuid"], gpu["memory_used"])
    explain_jobs(node, state)
    pairs = ((node.store.claims[c.id], c) for c in state.claims if not c.gang or c.gpu == c.gang[0])
    claims = ",".join([claim_json(node, r, claim) for r, claim in pairs if caller.may_touch(r)])
    own = filter(caller.may_touch, node.store.jobs_of[caller.user].values())
    listed = all_jobs_json(node) if caller.admin else jobs_json(node, own)
    loans = [json.dumps(view).encode() for view in loan_views(node, caller)]
    jobs = b",".join(listed + loans)
    about = {"node": node.options.name, "version": __version__, "mode": node.mode}
    rest = json.dumps({**about, "gpus": gpus, "strays": stray_views(node, caller)})
    return b"".join([f'{rest[:-1]}, "claims": [{claims}], "jobs": ['.encode(), jobs, b"]}"])
