"""Routes for what has happened: events, usage and metrics."""

import math
from collections import Counter

from tornado.web import HTTPError, RequestHandler

from ...errors import BadInput, Forbidden
from ..history.usage import EVENTS_KEPT, PERIODS
from ..node import Node
from ..store.records import Stage
from ..store.snapshot import snapshot
from .base import Handler, brings
from .views.claims import claim_view
from .views.gpus import gpu_views
from .views.jobs import job_view, loan_views
from .views.node import stray_views


class _Report(Handler):
    def whose(self) -> str | None:
        asked = self.get_query_argument("user", None, strip=False)
        if self.caller.admin:
            return asked
        if asked not in (None, self.caller.user):
            raise Forbidden("Only admins see other users' history. Leave out the user.")
        return self.caller.user

    def number(self, name: str, default: float) -> float:
        try:
            if 0 <= (value := float(self.get_query_argument(name, str(default)))) < math.inf:
                return value
        except ValueError:
            pass
        raise BadInput(f"The request's {name!r} must be a number, 0 or more.")


class Events(_Report):
    async def get(self) -> None:
        limit = int(min(self.number("limit", 100), EVENTS_KEPT))
        self.write({"events": await self.node.history.events(self.whose(), limit)})


class Usage(_Report):
    async def get(self) -> None:
        if (by := self.get_query_argument("by", "all")) not in PERIODS:
            raise BadInput(f"Usage cannot be grouped by {by[:40]!r}. Choose {', '.join(PERIODS)}.")
        since, until = self.number("since", 0), self.number("until", 2**40)
        self.write({"usage": await self.node.history.usage(self.whose(), since, until, by)})


def _write_metrics(handler: RequestHandler, node: Node) -> None:
    handler.set_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
    running = (job for job in node.watched.values() if job.stage is Stage.RUNNING)
    jobs = Counter(job_view(node, job)["state"] for job in running)
    jobs.update(view["state"] for view in loan_views(node, None))
    jobs["queued"] = len(node.backlog)
    status = {
        "gpus": gpu_views(node, snapshot(node)),
        "claims": [claim_view(node, claim) for claim in node.claims.values()],
        "strays": [] if node.passive else stray_views(node, None),
        "mismatch": any(watch.mismatch for watch in node.cards.values()),
    }
    handler.write(node.metrics.render({**status, "jobs": jobs}))


class Metrics(Handler):
    def get(self) -> None:
        if not self.caller.admin:
            raise Forbidden(
                "Only admins read the metrics, which name every user. Try `gpufrac usage`."
            )
        _write_metrics(self, self.node)


class Scrape(RequestHandler):
    """The same over TCP, where there is no telling who calls."""

    def initialize(self, node: Node) -> None:
        self.node = node

    def get(self) -> None:
        options = self.node.options
        tokens = options.metrics_token, options.admin_token
        if options.metrics_token and not any(brings(self.request, token) for token in tokens):
            raise HTTPError(403)
        _write_metrics(self, self.node)
