"""A cgroup for each job, below those that the machine has delegated to us; v1 or v2.

A park charges a job for all that it had on the GPU. So its memory limit is raised by what is
parked, or a job that had used its RAM could keep a guarantee from its owner.
"""

from contextlib import suppress
from pathlib import Path

from ...errors import BadInput
from ...gpu.host import CGROUPS, SPARE_RAM, unreclaimable
from ..settings import Options

UNIT = "system.slice/gpufrac-jobs.service"
SHEPHERDS = "shepherds"  # in v2, a cgroup with limits below it can hold no process itself
PERIOD_US = 100_000
_MEMORY_FILES = ("memory.max", "memory.limit_in_bytes")


def _delegated() -> tuple[Path, ...]:
    mounts = (CGROUPS, CGROUPS / "memory", CGROUPS / "cpu")
    return tuple(mount / UNIT for mount in mounts if (mount / UNIT / "cgroup.procs").exists())


def _prepare(parent: Path) -> set[str]:
    """Gives the controllers that its children have."""
    members = (parent / "cgroup.procs").read_text().split()
    (parent / SHEPHERDS).mkdir(exist_ok=True)
    if not (parent / "cgroup.controllers").exists():
        files = {"memory": _MEMORY_FILES[1], "cpu": "cpu.cfs_quota_us"}
        return {name for name, file in files.items() if (parent / file).exists()}
    for pid in members if (parent / "cgroup.type").exists() else ():  # the root has no type
        with suppress(ProcessLookupError):
            (parent / SHEPHERDS / "cgroup.procs").write_text(pid)
    found = {"memory", "cpu"} & set((parent / "cgroup.controllers").read_text().split())
    if found:
        (parent / "cgroup.subtree_control").write_text(" ".join(f"+{c}" for c in sorted(found)))
    return found


class JobGroups:
    """Makes, adjusts and removes the cgroups of jobs."""

    def __init__(self, options: Options) -> None:
        self._memory = options.job_mem_limit
        self._cpus = options.job_cpu_limit
        self.parents: tuple[Path, ...] = ()
        if options.observes:
            return
        found: set[str] = set()
        for parent in _delegated() if options.job_cgroups is None else options.job_cgroups:
            try:
                found |= _prepare(parent)
                self.parents += (parent.resolve(),)
            except OSError as error:
                if options.job_cgroups:
                    raise BadInput(
                        f"Broker.job_cgroups names {parent}, in which no cgroup can be made "
                        f"({error.strerror}). Name one that is delegated to the broker."
                    ) from None
        wanted = {"memory": self._memory, "cpu": self._cpus}
        missing = [name for name, limit in wanted.items() if limit and name not in found]
        if missing and not options.rescue:
            raise BadInput(
                f"Jobs have a {missing[0]} limit, but no cgroup with that controller is delegated "
                "to the broker. Start gpufrac-jobs.service, set Broker.job_cgroups, or remove the "
                "limit."
            )

    def _of(self, job: str) -> list[Path]:
        return [parent / f"job-{job}" for parent in self.parents]

    def create(self, job: str) -> list[tuple[str, str]]:
        """For each hierarchy, the cgroup for the job and the one for its runner."""
        quota = max(1000, round(self._cpus * PERIOD_US))
        cpu = {"cpu.max": f"{quota} {PERIOD_US}", "cpu.cfs_period_us": PERIOD_US}
        for group in self._of(job):
            group.mkdir(exist_ok=True)
            for name, value in (cpu | {"cpu.cfs_quota_us": quota}).items() if self._cpus else ():
                if (group / name).exists():
                    (group / name).write_text(str(value))
        self.fit(job, 0)
        return [(str(group), str(group.with_name(SHEPHERDS))) for group in self._of(job)]

    def fit(self, job: str, parked: int) -> None:
        """Never to below what it holds, which would have the kernel kill it."""
        limit = self._memory + (parked and parked + SPARE_RAM)
        for file in (group / name for group in self._of(job) for name in _MEMORY_FILES):
            if self._memory and file.exists():
                file.write_text(str(max(limit, unreclaimable(file.parent))))

    def remove(self, job: str) -> bool:
        """Whether the kernel has killed any of it for memory."""
        killed = False
        for group in self._of(job):
            for name in ("memory.events", "memory.oom_control"):
                with suppress(OSError, ValueError):
                    counts = dict(line.split() for line in (group / name).read_text().splitlines())
                    killed |= counts.get("oom_kill", "0") != "0"
            with suppress(OSError):
                group.rmdir()
        return killed
