"""Finds the jobs that people mean by ids, arrays and names."""

import re
from collections.abc import Sequence

from ...clients.wire_requests import Selection
from ...errors import BadInput, NotFound, Unavailable
from ..node import Node
from ..store.records import JobRecord
from .callers import Caller


def own_jobs(node: Node, caller: Caller) -> list[JobRecord]:
    """Return the caller's jobs, the oldest first."""
    return list(filter(caller.may_touch, node.store.jobs_of[caller.user].values()))


def _by_id(node: Node, word: str) -> list[JobRecord]:
    element = re.fullmatch(r"([0-9]+)_([0-9]{1,9})", word)
    if element:
        return [job for job in node.store.members(element[1]) if job.index == int(element[2])]
    return node.store.members(word)


def meant_by(node: Node, caller: Caller, word: str, own: bool = False) -> list[JobRecord]:
    """Return the jobs that one word stands for. A name leaves out those that have been rerun."""
    claim = node.store.claims.get(word)
    if claim and claim.external and caller.may_touch(claim):
        raise Unavailable(
            f"That is {claim.external}, which gpufrac did not start. Follow it or cancel it where "
            "it was submitted."
        )
    found = [job for job in _by_id(node, word) if caller.may_touch(job)]
    found = [job for job in found if job.user == caller.user or not own]
    if not found:
        named = (job for job in own_jobs(node, caller) if word and job.name == word)
        found = [job for job in named if not job.rerun_as]
    if not found:
        raise NotFound(f"You have no job {word[:200]!r}. `gpufrac jobs` lists yours.")
    return found


def words_in(node: Node, caller: Caller, typed: Sequence[str]) -> list[str]:
    """Split lists such as `3,4`, unless a job has that very name."""
    names = {job.name for job in own_jobs(node, caller)} if "," in "".join(typed) else set()
    lists = ([word] if word in names or "," not in word else word.split(",") for word in typed)
    return list(dict.fromkeys(word.strip() for words in lists for word in words if word.strip()))


def select(node: Node, caller: Caller, asked: Selection) -> list[JobRecord]:
    """Return the selected jobs, each once."""
    words = words_in(node, caller, asked["jobs"] or ())
    if bool(words) == bool(asked["all"]):
        raise BadInput("Say which jobs you mean: give their ids or a name, or else --all.")
    if asked["all"]:
        return [job for job in own_jobs(node, caller) if not job.ended]
    found = (job for word in words for job in meant_by(node, caller, word, bool(asked["own"])))
    return list(dict.fromkeys(found))


def one_job(node: Node, caller: Caller, word: str) -> JobRecord:
    """Return the job that a word stands for. Of several with one name, that is the newest."""
    found = meant_by(node, caller, word)
    newest = found[-1]
    if newest.array and len(found) > 1:
        example = f"{newest.array}_{node.store.members(newest.array)[0].index}"
        raise BadInput(f"{word} is an array. Name one of its jobs by its index, as in {example}.")
    return newest
