"""A claim in words, for the magic and the command line. Standard library only."""

from __future__ import annotations

import time

from ..common.units import format_duration, format_size
from .http import Json

MODES = {
    "observe": "gpufrac only observes this node: it records use, and touches no process.",
    "disabled": "gpufrac is disabled on this node: nothing is lent, and no limit is enforced.",
}


def describe_pool(gpu: Json) -> str:
    """Empty for an ordinary card."""
    parts = [
        gpu["overcommit"] > 1 and f"overcommit {gpu['overcommit']:g}",
        gpu["booked_for"] and f"booked for {gpu['booked_for']}",
    ]
    return ", ".join(filter(None, [gpu["pool"], *parts])) * (gpu["pool"] != "default" or any(parts))


def describe_compute(claim: Json) -> str:
    """Empty if the claim names nothing of it."""
    if claim["instance"]:
        return f"MIG {claim['instance']['profile']}{', lent' * claim['instance']['lent']}"
    share, limit = claim["compute"], claim["compute_limit"]
    parts = [
        share and f"{100 * share:.3g}% {'guaranteed' if claim['guarantee'] else 'as a weight'}",
        limit < 1 and f"at most {100 * limit:.3g}%",
        claim["priority"] and f"priority {claim['priority']}",
    ]
    return ", ".join(filter(None, parts))


def describe_rounding(job: Json) -> str:
    """Empty unless its amount was rounded up."""
    rounded = job["mig_profile"] not in (None, job["share"])
    return f"{job['share']} is rounded up to a MIG instance, {job['mig_profile']}." * rounded


def job_share(job: Json) -> str:
    return str(job["share"]) + f" ({job['mig_profile']})" * bool(describe_rounding(job))


def describe_instances(gpu: Json) -> str:
    listed = (
        f"{each['profile']} ({each['state']}{', by the admin' * each['by_admin']})"
        for each in gpu["mig"]["instances"]
    )
    return f"MIG: {', '.join(listed) or 'no instances yet'}"


def _kept_for(claim: Json) -> str:
    return format_duration(claim["kept_until"] - time.time()) if claim["kept_until"] else ""


def facts(claim: Json) -> list[tuple[str, str]]:
    def amount(size: int) -> str:
        part = f" ({size / card['memory_usable']:.0%})" if card else ""
        return format_size(size) + part

    count, card, none = len(claim["gpus"]), claim["card"], "none: it borrows"
    if claim["deferred"]:
        none = (
            f"{amount(claim['deferred'])} once your group's booking is next; until then it borrows"
        )
    shared = (
        card and card["overcommit"] > 1 and "notebooks take turns when more are active than fit"
    )
    rows = [
        ("GPU", (f"{count} of " * (count > 1) + card["name"]) if card else claim["gpu"]),
        ("guarantee", amount(claim["guarantee"]) if claim["guarantee"] else none),
        ("sharing", shared),
        ("isolation", claim["instance"] and "a MIG instance, whose processes cannot be parked"),
        ("limit", amount(claim["limit"])),
        ("compute", describe_compute(claim)),
        ("on the GPU", amount(claim["used"])),
        ("parked", amount(claim["parked"])),
        ("state", claim["state"]),
        ("kept for", _kept_for(claim)),
    ]
    rows += [("note", f"process {p['pid']}: {p['note']}") for p in claim["processes"] if p["note"]]
    return [(name, value) for name, value in rows if value]


def describe(claim: Json) -> str:
    return "\n".join(f"{name:<11} {value}" for name, value in facts(claim))


def describe_move(direction: str, answer: Json) -> str:
    size = format_size(answer["size"])
    if not answer["size"]:
        return f"There is nothing to {direction}: no GPU memory is held."
    if direction == "park":
        return f"Parked {size}. It comes back by itself when it is needed."
    return f"{size} is on the GPU."


def describe_keep(seconds: float, claim: Json) -> str:
    if not claim["kept_until"]:
        return "Your GPU memory may be lent again while it is idle."
    capped = ", the most that your profile allows" if seconds > claim["max_keep"] else ""
    return f"Your GPU memory will not be lent for {_kept_for(claim)}{capped}."


def job_state(job: Json) -> str:
    if job["interrupted"] or job["timed_out"]:
        return "interrupted" if job["interrupted"] else "timed out"
    failed = job["state"] == "failed" and job["exit_code"] is not None
    return f"failed (exit {job['exit_code']})" if failed else str(job["state"])


def job_standing(job: Json) -> str:
    """Its state, and why it waits."""
    return ": ".join(filter(None, [job_state(job), job["reason"]]))
