"""The whole node, and what is on it with no claim."""

import json

from ....clients.http import Json
from ....policy.model.state import Phase
from ...claims.callers import Caller
from ...devices.strays import EXPLANATIONS
from ...node import Node
from ...store.records import Stray, time_of_day_at
from ...store.snapshot import snapshot
from ...system import procfs
from .claims import claim_json
from .gpus import gpu_views
from .jobs import explain_queue, job_json, loan_views


def _may_see(caller: Caller, stray: Stray) -> bool:
    if stray.claim:
        return caller.may_touch(stray.claim)
    return caller.admin or procfs.uid_of(stray.pid) == caller.uid


def _stray_view(node: Node, stray: Stray) -> Json:
    claim, outsider = stray.claim and stray.claim.id, node.outsiders.get((stray.gpu, stray.pid))
    owner = stray.claim or outsider
    return {
        "pid": stray.pid,
        "gpu": stray.gpu,
        "used": stray.used,
        "reason": stray.reason,
        "claim": claim,
        "user": owner and owner.user,
        "worked_at": outsider and time_of_day_at(outsider.worked_at),
        "note": f"it {EXPLANATIONS[stray.reason]}",
    }


def stray_views(node: Node, caller: Caller | None) -> list[Json]:
    """With no caller, everyone's."""
    return [_stray_view(node, s) for s in node.strays.values() if not caller or _may_see(caller, s)]


def mode_of(node: Node) -> str:
    return "observe" if node.options.observes else "disabled" if node.passive else "manage"


def left_behind(node: Node) -> list[Json]:
    """The processes that still need a broker, once the node is disabled."""
    found = []
    for process in node.processes.values():
        claim, link = node.claims[process.claim], process.link
        if process.phase not in (Phase.RUNNING, Phase.LOST):
            card = node.cards.get(claim.gpu)
            why = (card.standstill if card else "its GPU has gone") or process.problem
            why = f"it is parked: {why or 'there is no room for it'}"
        elif claim.gated and not process.escaped and (link is None or link.silent):
            why = "its gate has not answered, so it is still bound; is it stopped?"
        else:
            continue
        about = {"pid": process.pid, "claim": claim.id, "user": claim.user, "gpu": claim.gpu}
        found.append({**about, "size": process.used, "why": why})
    return found


def status_json(node: Node, caller: Caller, used: dict[str, int]) -> bytes:
    """`used` has fresher figures for the cards."""
    state = snapshot(node)
    gpus = gpu_views(node, state)
    for gpu in gpus:
        gpu["memory_used"] = used.get(gpu["uuid"], gpu["memory_used"])
    explain_queue(node, state)
    pairs = ((node.claims[c.id], c) for c in state.claims if not c.gang or c.gpu == c.gang[0])
    claims = ",".join([claim_json(node, r, claim) for r, claim in pairs if caller.may_touch(r)])
    own = filter(caller.may_touch, node.jobs_of[caller.user].values())
    listed = node.jobs.values() if caller.admin else own
    loans = [json.dumps(view).encode() for view in loan_views(node, caller)]
    jobs = b",".join([job.view or job_json(node, job) for job in listed] + loans)
    about = {"node": node.options.name, "mode": mode_of(node)}
    rest = json.dumps({**about, "gpus": gpus, "strays": stray_views(node, caller)})
    return b"".join([f'{rest[:-1]}, "claims": [{claims}], "jobs": ['.encode(), jobs, b"]}"])
