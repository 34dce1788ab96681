"""Lets the commands talk to a broker of release 0.1.0. Standard library only.

That happens during an upgrade, after the package is installed and before the broker is restarted.
"""

from __future__ import annotations

from typing import Any

from ..errors import NotFound

_NULL_IN_JOBS = (
    *("idle_after", "array", "index", "output", "rerun_as"),
    *("started", "ended", "paused_since", "enough"),
)


class OlderBroker(NotFound):
    """The broker does not have this route."""


def with_later_keys(answer: dict[str, Any]) -> dict[str, Any]:
    """Give a job or a claim the keys that such a broker leaves out."""
    if "mig_profile" in answer and "restarts" in answer and "kind" not in answer:
        answer.update(dict.fromkeys(_NULL_IN_JOBS), kind="command", stopping=False)
        answer.update(after=[], parameters={}, gpus=[], time_paused=0, peak_memory=0)
    elif "deferred" in answer and "processes" in answer and "awaited" not in answer:
        answer.update(awaited=0, place=None)
    return answer
