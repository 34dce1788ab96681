"""What is replayed, and on what. Times are seconds from the start, and work is seconds on a GPU."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from ..errors import BadInput
from ..policy.admission.guarantees import check_share
from ..policy.model.costs import Cost, MoveCosts
from ..policy.model.share import MOST_GPUS, Amount, Share, parse_amount
from ..policy.model.state import Gpu, Settings

USUAL = Settings(min_stay=10, max_wait=60)


@dataclass(frozen=True)
class Session:
    """A notebook, or an inference server."""

    user: str
    share: Share
    holds: float  # of its guarantee
    # Pauses and work, the same at each call. A pause is from the end of the last cell; but
    # requests come whatever becomes of earlier ones, so theirs is from the start.
    cells: Callable[[], Iterable[tuple[float, float]]]
    serves: bool = False
    start: float = 0
    stays: float = math.inf  # after its last cell


@dataclass(frozen=True)
class Job:
    """A batch job to replay."""

    submitted: float
    work: float
    size: Amount
    user: str = ""
    priority: int = 0
    restartable: bool = False


class Skip(str):
    """Why a row of a trace cannot be replayed. It completes "Left out 3 rows with ..."."""


NO_GPU = Skip("no GPU")
NEVER_STARTED = Skip("a job that never started")


def whole_gpus(count: int) -> Amount | Skip:
    """Return the size of a job that has this many GPUs."""
    if count > MOST_GPUS:
        return Skip(f"more than {MOST_GPUS} GPUs")
    return parse_amount(count) if count else NO_GPU


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in "1 job" or "1,200 jobs"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@dataclass
class Workload:
    """The notebooks and jobs to replay, with notes on where they came from."""

    sessions: list[Session] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on its sources, and on rows that were left out
    span: float = 0  # that its traces cover
    gpus: tuple[Gpu, ...] = ()  # that it was recorded on

    def add(self, other: "Workload") -> None:
        self.sessions += other.sessions
        self.jobs += other.jobs
        self.notes += other.notes
        self.span, self.gpus = max(self.span, other.span), self.gpus or other.gpus


@dataclass(frozen=True)
class Setup:
    """The node on which a workload is replayed, and its settings."""

    gpus: tuple[Gpu, ...]
    host_ram: int
    seconds: float
    idle_after: float = 300
    settings: Settings = USUAL
    park: Cost = MoveCosts.park
    resume: Cost = MoveCosts.resume
    typing: str = "slow"  # as the widget's setting: off, free, slow or always
    typing_lead: float = 5
    cull_after: float = 3600


def fit_to(workload: Workload, gpus: tuple[Gpu, ...]) -> None:
    """Leave out what could never run on these GPUs, and round up what is below a CUDA context."""
    least = Amount("a context", size=2 * max(gpu.context for gpu in gpus))
    verdicts: dict[Amount, Amount | None] = {}

    def fitted(size: Amount) -> Amount | None:
        if size not in verdicts:
            verdicts[size] = least if all(size.of(g.usable) <= g.context for g in gpus) else size
            try:
                check_share(gpus, Share(verdicts[size] or size, verdicts[size] or size))
            except BadInput:
                verdicts[size] = None
        return verdicts[size]

    jobs = [replace(job, size=size) for job in workload.jobs if (size := fitted(job.size))]
    sessions = [
        replace(session, share=replace(session.share, size=size, limit=size))
        for session in workload.sessions
        if (size := fitted(session.share.size))
    ]
    for what, count in (
        ("job", len(workload.jobs) - len(jobs)),
        ("notebook", len(workload.sessions) - len(sessions)),
    ):
        if count:
            workload.notes.append(
                f"Left out {counted(count, what)} too large for this node (see --gpus)."
            )
    workload.jobs, workload.sessions = jobs, sessions
