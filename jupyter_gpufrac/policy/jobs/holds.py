"""Which queued jobs may be offered a start.

A job is held until the jobs that it comes after have succeeded, and while enough others of its
array have been let go. A held job is in no plan, so it neither ages nor has anything kept for it.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass
class _Group:
    """The unfinished jobs of an array, or a single job. They all come after the same jobs."""

    after: Sequence[str]
    at_once: int  # 0 is any number
    held: dict[str, None] = field(default_factory=dict)  # in the order in which they are let go
    let_go: set[str] = field(default_factory=set)


class Holds:
    """Follows every job that has not ended. A job's group is its array's id, or else its own."""

    def __init__(self) -> None:
        self._groups: dict[str, _Group] = {}
        self._unfinished: Counter[str] = Counter()  # by the ids of jobs, and of arrays
        self._followers: dict[str, set[str]] = defaultdict(set)  # the groups that come after each

    def add(self, job: str, group: str, after: Sequence[str], at_once: int, runs: bool) -> None:
        """Take in a job. Unless it runs already, it is held until `release` lets it go."""
        own = self._groups.setdefault(group, _Group(after, at_once))
        self._unfinished.update({job, group})
        for earlier in self.awaited(group):
            self._followers[earlier].add(group)
        if runs:
            own.let_go.add(job)
        else:
            own.held[job] = None

    def awaited(self, group: str) -> list[str]:
        """Return the jobs and arrays that this group still waits for."""
        return [earlier for earlier in self._groups[group].after if earlier in self._unfinished]

    def unfinished(self, group: str) -> int:
        return self._unfinished[group]

    def is_held(self, job: str, group: str) -> bool:
        return group in self._groups and job in self._groups[group].held

    def held_in(self, group: str) -> list[str]:
        return list(self._groups[group].held) if group in self._groups else []

    @property
    def count(self) -> int:
        """How many jobs are held."""
        return sum(len(group.held) for group in self._groups.values())

    def release(self, group: str) -> list[str]:
        """Let go as many of a group's jobs as may go now, and return them."""
        own, released = self._groups.get(group), []
        while own and own.held and not self.awaited(group):
            if own.at_once and len(own.let_go) >= own.at_once:
                break
            released.append(next(iter(own.held)))
            del own.held[released[-1]]
            own.let_go.add(released[-1])
        return released

    def end(self, job: str, group: str) -> set[str]:
        """Forget a job that has ended. Return the groups that come after it or its array."""
        own = self._groups[group]
        own.held.pop(job, None)
        own.let_go.discard(job)
        followers: set[str] = set()
        for name in {job, group}:
            followers |= self._followers.get(name, set())
            self._unfinished[name] -= 1
            if not self._unfinished[name]:
                del self._unfinished[name]
                self._followers.pop(name, None)
        if group not in self._unfinished:
            del self._groups[group]
        return followers
