"""A claim in words, for the magic and the command line. Standard library only."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from ..common.text import printable
from ..common.units import format_duration, format_size

if TYPE_CHECKING:
    from .wire import Claim, Gpu, Mig, MovedClaim, OwnClaim, Stray

MODES = {
    "observe": "gpufrac only observes this node: it records use, and touches no process.",
    "disabled": "gpufrac is disabled on this node: nothing is lent, and no limit is enforced.",
}
LATE_SHARE = (
    "Kernels and terminals that began before this server had a share do not see the GPU. "
    "Restart them to use it."
)
_ISOLATED = "a MIG instance, whose processes cannot be parked"


def describe_pool(gpu: Gpu) -> str:
    """Name a GPU's pool and what is special about it. This is empty for an ordinary GPU."""
    parts = []
    if gpu["overcommit"] > 1:
        parts.append(f"overcommit {gpu['overcommit']:g}")
    if gpu["booked_for"]:
        parts.append(f"booked for {gpu['booked_for']}")
    return ", ".join([gpu["pool"], *parts]) if parts or gpu["pool"] != "default" else ""


def describe_compute(claim: Claim) -> str:
    """Describe a claim's compute time. This is empty if the claim says nothing about it."""
    instance = claim["instance"]
    if instance:
        return f"MIG {instance['profile']}{', lent' if instance['lent'] else ''}"
    parts = []
    if claim["compute"]:
        meaning = "guaranteed" if claim["guarantee"] else "as a weight"
        parts.append(f"{100 * claim['compute']:.3g}% {meaning}")
    if claim["compute_limit"] < 1:
        parts.append(f"at most {100 * claim['compute_limit']:.3g}%")
    if claim["priority"]:
        parts.append(f"priority {claim['priority']}")
    return ", ".join(parts)


def percent(fraction: float | None) -> str:
    """Write a fraction of a GPU's time. This is empty if it is not known."""
    return "" if fraction is None else f"{fraction:.0%}"


def describe_sharing(claim: Claim) -> str:
    """Say how many others keep a claim's GPU busy. This is empty if nobody does."""
    others = claim.get("sharing_with")
    return f"sharing with {others} busy other{'s' if others > 1 else ''}" if others else ""


def describe_busy(claim: Claim) -> str:
    """Say how much of the GPU's time a claim has had lately, and with how many it shares that."""
    return ", ".join(filter(None, [percent(claim.get("busy")), describe_sharing(claim)]))


def describe_gpu_busy(gpu: Gpu) -> str:
    """Say how busy a GPU has been lately, and among how many its time was shared."""
    count = gpu.get("busy_claims", 0)
    shared = f"shared by {count}" if count > 1 else ""
    return ", ".join(filter(None, [percent(gpu.get("busy")), shared]))


def time_of_day(moment: float) -> str:
    """Write a time briefly, with its date unless that is today."""
    is_today = time.localtime(moment)[:3] == time.localtime()[:3]
    return time.strftime("%H:%M" if is_today else "%Y-%m-%d %H:%M", time.localtime(moment))


def describe_state(claim: Claim) -> str:
    """Return a claim's state, and since when it has been idle if it is."""
    since = claim.get("idle_since")
    if since is None:
        return claim["state"]
    idle = f"idle since {time_of_day(since)}"
    return idle if claim["state"] == "idle" else f"{claim['state']}, {idle}"


def describe_stray(stray: Stray, gpu: object) -> str:
    """Say whose a stray process is, what it runs and what is wrong with it."""
    owner = f" of {stray['user']}" if stray["user"] else ""
    command = f" Its command is: {stray['command']}" if stray.get("command") else ""
    where = f"{format_size(stray['used'])} on GPU {gpu}"
    return printable(f"Process {stray['pid']}{owner} has {where}, and {stray['note']}.{command}")


def describe_instances(mig: Mig) -> str:
    """List a GPU's MIG instances in one line."""
    by_admin = ", made by an administrator"
    listed = (
        f"{each['profile']} ({each['state']}{by_admin if each['by_admin'] else ''})"
        for each in mig["instances"]
    )
    return f"MIG: {', '.join(listed) or 'no instances yet'}"


def describe_awaited(claim: Claim) -> str:
    """Say how a borrowing server is going to get its guarantee."""
    size = format_size(claim["awaited"])
    if claim["place"]:
        return f"It is number {claim['place']} in line for {size}."
    return (
        f"It gave up its guarantee of {size} while it was unused. It joins the line for one when "
        "it next uses the GPU."
    )


def _kept_for(claim: OwnClaim) -> str:
    return format_duration(claim["kept_until"] - time.time()) if claim["kept_until"] else ""


def facts(claim: OwnClaim) -> list[tuple[str, str]]:
    """Return the rows of a table about a claim, as names and values."""

    def amount(size: int) -> str:
        part = f" ({size / device['memory_usable']:.0%})" if device else ""
        return format_size(size) + part

    device = claim["card"]
    model = device["name"] if device else claim["gpu"]
    if len(claim["gpus"]) > 1:
        model = f"{len(claim['gpus'])} of {model}"
    guarantee = amount(claim["guarantee"]) if claim["guarantee"] else "none: it borrows"
    if claim["deferred"]:
        deferred = amount(claim["deferred"])
        guarantee = f"{deferred} once your group's booking is next; until then it borrows"
    elif claim["awaited"]:
        guarantee = f"none now, so it borrows. {describe_awaited(claim)}"
    shared = device and device["overcommit"] > 1
    rows = [
        ("GPU", model),
        ("guarantee", guarantee),
        ("sharing", "notebooks take turns when more are active than fit" if shared else ""),
        ("isolation", _ISOLATED if claim["instance"] else ""),
        ("limit", amount(claim["limit"])),
        ("compute", describe_compute(claim)),
        ("on the GPU", amount(claim["used"])),
        ("parked", amount(claim["parked"])),
        ("lent", amount(claim["lent"]) if claim.get("lent") else ""),
        ("GPU time", describe_busy(claim)),
        ("state", describe_state(claim)),
        ("notice", claim.get("notice") or ""),
        ("kept for", _kept_for(claim)),
    ]
    rows += [("note", f"process {p['pid']}: {p['note']}") for p in claim["processes"] if p["note"]]
    return [(name, value) for name, value in rows if value]


def describe(claim: OwnClaim) -> str:
    """Describe a claim as lines of plain text."""
    return "\n".join(f"{name:<11} {value}" for name, value in facts(claim))


def describe_move(direction: str, answer: MovedClaim) -> str:
    """Say what a park or a resume has done."""
    size = format_size(answer["size"])
    if not answer["size"]:
        return f"There is nothing to {direction}, because no GPU memory is in use."
    if direction == "park":
        return f"Parked {size}. It comes back by itself when it is needed."
    return f"{size} is on the GPU."


def describe_keep(seconds: float, claim: OwnClaim) -> str:
    """Say for how long a claim is now kept, after a request for so many seconds."""
    if not claim["kept_until"]:
        return "Your GPU memory may be lent again while it is idle."
    capped = ", the most that your profile allows" if seconds > claim["max_keep"] else ""
    return f"Your GPU memory will not be lent for {_kept_for(claim)}{capped}."
