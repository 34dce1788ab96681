"""What the admin's page and `gpufrac top` both show."""

import time
from dataclasses import dataclass

from .http import ENDED, Client, Json
from .wording import MODES, describe_pool

EVENTS = 200
# The parts of a card's bar, in order, by their keys in `memory_split`.
PARTS = {
    "used": "used",
    "lent": "lent",
    "idle": "guaranteed, unused",
    "borrowed": "borrowed",
    "outside": "no claim",
    "free": "free",
}
SPANS = {"24 hours": 1, "7 days": 7, "30 days": 30}
_WAITS = {
    "resume": "resuming",
    "room": "waiting for room",
    "line": "in line",
    "loan": "paused",
    "turn": "waiting for a turn",
    "time": "waiting for GPU time",
}


@dataclass(frozen=True)
class Overview:
    name: str
    mode: str  # in words, unless it is the usual one
    gpus: list[Json]
    claims: list[Json]  # of notebook servers
    jobs: list[Json]  # that have not ended, each with its `claim` or None
    strays: list[Json]
    events: list[Json]  # the newest first
    lent_hours: dict[str, float]  # by span

    def index_of(self, uuid: str | None) -> str:
        return next((str(gpu["index"]) for gpu in self.gpus if gpu["uuid"] == uuid), "")


def holder_of(claim: str) -> str:
    """From its id."""
    return f"job {claim}" if claim.isdigit() else claim if claim.startswith("job") else "server"


def state_of(claim: Json) -> str:
    waits = (_WAITS.get(p["wait"]["for"], "waiting") for p in claim["processes"] if p["wait"])
    return next(waits, claim["state"] + ", kept" * bool(claim["kept_until"]))


def read_overview(client: Client) -> Overview:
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
        events=client.report("events", limit=EVENTS),
        lent_hours={
            span: sum(row["lent"] for row in client.report("usage", since=now - days * 86400))
            for span, days in SPANS.items()
        },
    )
