"""Prometheus metrics. docs/how-to/monitoring.md lists them."""

import time
from collections import Counter as Tally
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple, get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric

from ...clients import wire
from ...clients.states import ENDED, STATES
from ...common.text import printable

_MOVE_BUCKETS = (0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120)
_QUEUE_BUCKETS = (1, 10, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)
_MOVES = {"parked": "park", "resumed": "resume"}
_OUTCOMES = ("done", "failed", "cancelled", "requeued")


class Reading(NamedTuple):
    """The node at the moment of a scrape."""

    gpus: list[wire.Gpu]
    claims: list[wire.Claim]
    strays: list[wire.Stray]
    jobs: "Tally[wire.JobState]"
    mismatch: bool


class Metrics:
    """Counts events as they happen, and adds the gauges at each scrape."""

    def __init__(self, indices: Mapping[str, int]) -> None:
        self._gpus = {uuid: str(index) for uuid, index in indices.items()}
        self._reading = Reading([], [], [], Tally(), False)
        self._registry = CollectorRegistry()

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"gpufrac_{name}", about, labels, registry=self._registry)

        def histogram(name: str, about: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            name = f"gpufrac_{name}_seconds"
            return Histogram(name, about, labels, buckets=buckets, registry=self._registry)

        self._handoffs = counter(
            "handoffs",
            "The number of times that a process was parked or resumed.",
            "gpu",
            "direction",
        )
        self._lost = counter(
            "lost_processes", "The number of processes whose GPU state the driver lost.", "gpu"
        )
        self._lent = counter(
            "lent_seconds", "The guaranteed memory that was lent to others, in GPU-seconds.", "gpu"
        )
        self._ended = counter("job_runs", "The number of job runs that have ended.", "outcome")
        self._moves = histogram(
            "handoff", "The seconds that a park or a resume took.", _MOVE_BUCKETS, "direction"
        )
        self._waits = histogram(
            "resume_wait", "The seconds that a notebook waited for the GPU.", _MOVE_BUCKETS
        )
        self._queued = histogram(
            "job_wait", "The seconds that a job waited in the queue.", _QUEUE_BUCKETS
        )
        self._registry.register(self)
        # A series that appears with its first event would hide that event from rate().
        for direction in _MOVES.values():
            self._moves.labels(direction)
        for gpu in self._gpus.values():
            self._lost.labels(gpu), self._lent.labels(gpu)
            for direction in _MOVES.values():
                self._handoffs.labels(gpu, direction)
        for outcome in _OUTCOMES:
            self._ended.labels(outcome)

    def count(self, kind: str, gpu: str | None, seconds: float) -> None:
        if kind in _MOVES:
            self._handoffs.labels(self._gpus[str(gpu)], _MOVES[kind]).inc()
            self._moves.labels(_MOVES[kind]).observe(seconds)
        elif kind == "lost":
            self._lost.labels(self._gpus[str(gpu)]).inc()
        elif kind == "started":
            self._queued.observe(seconds)
        elif kind in _OUTCOMES:
            self._ended.labels(kind).inc()

    def waited(self, seconds: float) -> None:
        self._waits.observe(seconds)

    def lend(self, gpu: str, gpu_seconds: float) -> None:
        self._lent.labels(self._gpus[gpu]).inc(gpu_seconds)

    def render(self, reading: Reading) -> bytes:
        self._reading = reading
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        gpus, claims, found_strays, jobs, has_mismatch = self._reading
        claims = [claim for claim in claims if claim["gpu"] in self._gpus]
        info = {(str(g["index"]), g["uuid"], g["name"]): 1 for g in gpus}
        yield _gauge("gpu_info", "The GPUs that gpufrac manages.", "gpu uuid name", info)
        drained = {(str(g["index"]),): g["drained"] for g in gpus}
        yield _gauge(
            "gpu_drained",
            "1 if the GPU takes no new servers or jobs, and otherwise 0.",
            "gpu",
            drained,
        )
        parks = {(str(g["index"]),): not g["problem"] for g in gpus}
        yield _gauge(
            "gpu_handoff", "1 if parking works on the GPU, and 0 if it has stopped.", "gpu", parks
        )
        mismatch = {(): has_mismatch}
        yield _gauge(
            "driver_mismatch",
            "1 if the driver's libraries no longer match its kernel module, as after an upgrade.",
            "",
            mismatch,
        )
        parts = {(str(g["index"]), p): n for g in gpus for p, n in g["memory_split"].items()}
        yield _gauge(
            "gpu_memory_bytes",
            "The GPU's usable memory, divided by how it is used.",
            "gpu part",
            parts,
        )
        busy = {(str(g["index"]),): g["busy"] for g in gpus if g["busy"] is not None}
        yield _gauge(
            "gpu_busy_ratio",
            "The fraction of the last 10 seconds that the GPU spent computing.",
            "gpu",
            busy,
        )
        rivals = {(str(g["index"]),): g["busy_claims"] for g in gpus}
        yield _gauge(
            "gpu_busy_claims",
            "The number of servers and jobs that share the GPU's compute time.",
            "gpu",
            rivals,
        )
        instances = Tally(
            (str(g["index"]), each["profile"], each["state"])
            for g in gpus
            for each in (g["mig"]["instances"] if g["mig"] else ())
        )
        yield _gauge(
            "mig_instances", "The number of MIG instances.", "gpu profile state", instances
        )

        by_user: Tally[tuple[str, ...]] = Tally()
        states = Tally({(kind, s): 0 for kind in ("notebook", "job") for s in STATES})
        for claim in claims:
            states[claim["kind"], claim["state"]] += 1
            for measure in ("guarantee", "limit", "used", "parked"):
                labels = (
                    self._gpus[claim["gpu"]],
                    printable(claim["user"]),
                    claim["kind"],
                    measure,
                )
                by_user[labels] += claim[measure]
        yield _gauge(
            "user_memory_bytes",
            "Each user's guarantee, limit, used memory and parked memory.",
            "gpu user kind measure",
            by_user,
        )
        yield from self._compute_of(claims)
        yield _gauge(
            "claims", "The number of servers and jobs with a share, by state.", "kind state", states
        )
        waiting = sum(any(p["wait"] for p in c["processes"]) for c in claims if c["guarantee"])
        yield _gauge(
            "waiting_claims",
            "The number of servers and jobs with a guarantee that are waiting for the GPU.",
            "",
            {(): waiting},
        )

        unfinished = {
            (state,): jobs[state] for state in get_args(wire.JobState) if state not in ENDED
        }
        yield _gauge("jobs", "The number of jobs that have not ended.", "state", unfinished)
        reasons = Tally(stray["reason"] for stray in found_strays)
        strays = {(reason,): reasons[reason] for reason in get_args(wire.StrayReason)}
        yield _gauge(
            "strays",
            "The number of processes that have no share, have escaped the gate or are over a "
            "limit.",
            "reason",
            strays,
        )

    def _compute_of(self, claims: list[wire.Claim]) -> Iterator[Metric]:
        busy: dict[tuple[str, ...], float] = defaultdict(float)
        worked: dict[tuple[str, ...], float] = defaultdict(float)
        for claim in claims:
            labels = self._gpus[claim["gpu"]], printable(claim["user"]), claim["kind"]
            if claim["busy"] is not None:
                busy[labels] += claim["busy"]
            worked[labels] = max(worked[labels], claim["idle_since"] or time.time())
        about = "The fraction of the GPU's compute time that a user had in the last 10 seconds."
        yield _gauge("user_busy_ratio", about, "gpu user kind", busy)
        idle = {labels: round(time.time() - at) for labels, at in worked.items()}
        yield _gauge(
            "user_idle_seconds",
            "The seconds since a user last did GPU work.",
            "gpu user kind",
            idle,
        )


def _gauge(name: str, about: str, labels: str, values: Mapping) -> Metric:  # type: ignore[type-arg]
    family = GaugeMetricFamily(f"gpufrac_{name}", about, labels=labels.split())
    for key, value in values.items():
        family.add_metric(key, value)
    return family
