"""Routes for what has happened: events, usage and metrics."""

import math
from collections import Counter
from typing import cast

from tornado.web import HTTPError, RequestHandler

from ...clients import wire
from ...errors import BadInput, Forbidden
from ...policy.jobs.life_cycle import Stage
from ..claims.story import tell_story
from ..history.events import EVENTS_KEPT, Event
from ..history.metrics import Reading
from ..history.usage import PERIODS, SUBJECTS
from ..node import Node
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
            raise Forbidden("Only administrators can see other users' history. Leave out the user.")
        return self.caller.user

    def number(self, name: str, default: float) -> float:
        try:
            value = float(self.get_query_argument(name, str(default)))
            if 0 <= value < math.inf:
                return value
        except ValueError:
            pass
        raise BadInput(f"The request's {name!r} must be a number, 0 or more.")


class Events(_Report):
    """Serves `GET /events`."""

    async def get(self) -> None:
        limit = int(min(self.number("limit", 100), EVENTS_KEPT))
        since, every = self.number("since", 0), bool(self.number("every", 0))
        events = await self.node.history.events.read(self.whose(), limit, since, every)
        self.answer(wire.Events(events=[self._view(event) for event in events]))

    def _view(self, event: Event) -> wire.Event:
        fields = event._asdict()
        why, _, for_user = fields.pop("reason")
        may_know = self.caller.admin or for_user == self.caller.user
        return cast(wire.Event, {**fields, "why": why, "for_user": for_user if may_know else None})


class Why(Handler):
    """Serves `GET /why`."""

    async def get(self) -> None:
        about = self.get_query_argument("about", "")
        self.answer(wire.Story(lines=await tell_story(self.node, self.caller, about)))


class Usage(_Report):
    """Serves `GET /usage`."""

    async def get(self) -> None:
        by = self.get_query_argument("by", "all")
        if by not in PERIODS:
            raise BadInput(f"Usage cannot be grouped by {by[:40]!r}. Choose {', '.join(PERIODS)}.")
        since, until = self.number("since", 0), self.number("until", 2**40)
        per = self.get_query_argument("per", "user")
        if per not in SUBJECTS:
            raise BadInput(
                f"Usage cannot be shown for each {per[:40]!r}. Choose {', '.join(SUBJECTS)}."
            )
        rows = await self.node.history.usage(self.whose(), since, until, by, per)
        self.answer(wire.Usage(usage=rows))


def _write_metrics(handler: RequestHandler, node: Node) -> None:
    handler.set_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
    queue = node.jobs.queue
    running = [job_view(node, job) for job in queue.watched.values() if job.stage is Stage.RUNNING]
    jobs = Counter(view["state"] for view in [*running, *loan_views(node, None)])
    jobs["queued"] = queue.waiting
    reading = Reading(
        gpus=gpu_views(node, node.snapshot()),
        claims=[claim_view(node, claim) for claim in node.store.claims.values()],
        strays=[] if node.passive else stray_views(node, None),
        jobs=jobs,
        mismatch=any(watch.mismatch for watch in node.gpus.values()),
    )
    handler.write(node.history.metrics.render(reading))


class Metrics(Handler):
    """Serves `GET /metrics`."""

    def get(self) -> None:
        if not self.caller.admin:
            raise Forbidden(
                "Only administrators can read the metrics, because they name every user. Try "
                "`gpufrac usage`."
            )
        _write_metrics(self, self.node)


class Scrape(RequestHandler):
    """Serves the metrics over TCP, where there is no telling who calls."""

    def initialize(self, node: Node) -> None:
        self.node = node

    def get(self) -> None:
        options = self.node.options
        tokens = options.metrics_token, options.admin_token
        if options.metrics_token and not any(brings(self.request, token) for token in tokens):
            raise HTTPError(403)
        _write_metrics(self, self.node)
