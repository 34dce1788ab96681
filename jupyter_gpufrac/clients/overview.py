"""What the admin's page and `gpufrac top` both show."""

import time
from dataclasses import dataclass

from .http import Client
from .states import ENDED, wait_label
from .wire import Claim, Event, Gpu, Job, Stray
from .wording import MODES, describe_pool

EVENTS = 200
# The parts of a GPU's bar, in order, by their keys in `memory_split`.
PARTS = {
    "used": "used",
    "lent": "lent",
    "idle": "guaranteed, unused",
    "borrowed": "borrowed",
    "outside": "no claim",
    "free": "free",
}
SPANS = {"24 hours": 1, "7 days": 7, "30 days": 30}


class ShownGpu(Gpu):
    """A GPU, with its pool in words."""

    about: str  # its pool, in words


class ShownJob(Job):
    """A job, with its claim if it has one."""

    claim: Claim | None


@dataclass(frozen=True)
class Overview:
    """A node at one moment, arranged for people."""

    name: str
    mode: str  # in words, unless it is the usual one
    gpus: list[ShownGpu]
    claims: list[Claim]  # of notebook servers
    jobs: list[ShownJob]  # that have not ended
    strays: list[Stray]
    events: list[Event]  # the newest first
    lent_hours: dict[str, float]  # by span

    def index_of(self, uuid: str | None) -> str:
        return next((str(gpu["index"]) for gpu in self.gpus if gpu["uuid"] == uuid), "")


def holder_of(claim: str) -> str:
    """Say from a claim's id whether it is a server's or a job's."""
    return f"job {claim}" if claim.isdigit() else claim if claim.startswith("job") else "server"


def state_of(claim: Claim) -> str:
    """Return a claim's state in a few words. A wait matters more than anything else."""
    waits = (wait_label(p["wait"]["for"]) for p in claim["processes"] if p["wait"])
    return next(waits, f"{claim['state']}, kept" if claim["kept_until"] else claim["state"])


def read_overview(client: Client) -> Overview:
    """Ask a broker for all that an overview shows."""
    status, now = client.status(), time.time()
    claims = {claim["id"]: claim for claim in status["claims"]}
    jobs = [job for job in status["jobs"] if job["state"] not in ENDED]
    jobs.sort(key=lambda job: job["state"] == "queued")
    return Overview(
        name=status["node"],
        mode=MODES.get(status["mode"], ""),
        gpus=[{**gpu, "about": describe_pool(gpu)} for gpu in status["gpus"]],
        claims=[claim for claim in claims.values() if claim["kind"] == "notebook"],
        jobs=[{**job, "claim": claims.get(job["id"])} for job in jobs],
        strays=status["strays"],
        events=client.events(limit=EVENTS, every=1),
        lent_hours={
            span: sum(row["lent"] for row in client.usage(since=now - days * 86400))
            for span, days in SPANS.items()
        },
    )
