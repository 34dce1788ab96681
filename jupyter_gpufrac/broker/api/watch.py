"""The route that answers only when the caller's own claim or jobs have changed."""

import asyncio
import hashlib
import json
import time
from contextlib import suppress
from dataclasses import replace

from ...clients import wire
from ...clients.http import LONG_POLL
from ...common import environment
from ...common.timeouts import wait_for
from ..claims.job_reasons import explain_jobs
from ..claims.selection import own_jobs
from .base import Handler
from .views.claims import own_claim_view
from .views.jobs import array_view, job_view

JOBS_SHOWN, ENDED_SHOWN = 50, 10
CALM = 0.03  # between two looks, however much goes on
WHILE_WAITING = 1.0


class Watch(Handler):
    """Serves `GET /watch`."""

    def _view(self) -> wire.Watched:
        node, claim = self.node, self.caller.claim
        jobs = own_jobs(node, self.caller)
        if not all(job.ended for job in jobs):
            explain_jobs(node)
        unfinished = [job for job in jobs if not job.ended]
        ended = sorted((job for job in jobs if job.ended), key=lambda job: job.ended_at or 0)
        # An array has an entry of its own, so its jobs must not crowd out the others.
        shown = [job for job in ended if not job.array][-ENDED_SHOWN:]
        shown += sorted(unfinished, key=lambda job: (bool(job.array), not job.started))[:JOBS_SHOWN]
        going = dict.fromkeys(job.array for job in unfinished if job.array)
        over = dict.fromkeys(j.array for j in reversed(ended) if j.array and j.array not in going)
        arrays = [*list(going)[:JOBS_SHOWN], *list(over)[:ENDED_SHOWN]]
        return {
            "mode": node.mode,
            "claim": own_claim_view(node, claim)
            if claim and claim.id in node.store.claims
            else None,
            "jobs": [job_view(node, job) for job in sorted(shown, key=lambda job: int(job.id))],
            "arrays": [array_view(node, array) for array in sorted(arrays, key=int)],
            "version": "",
        }

    def _next_change(self, view: wire.Watched) -> float:
        """How soon time alone may change the view."""
        if not (view["claim"] and self.caller.claim):
            return LONG_POLL
        claim, now = self.node.state_of(self.caller.claim), time.monotonic()
        activities = [claim.activity, *(process.activity for process in claim.processes)]
        due = [claim.kept_until, *(activity.idle_from(claim.idle_after) for activity in activities)]
        if any(process["wait"] for process in view["claim"]["processes"]):
            due.append(now + WHILE_WAITING)
        return min((moment - now for moment in due if moment > now), default=LONG_POLL)

    async def get(self) -> None:
        known, deadline = self.get_query_argument("version", ""), time.monotonic() + LONG_POLL
        while not self.gone:
            if self.caller.login:  # its claim comes and goes
                claim = self.node.store.claim_by_secret(environment.LOGIN, self.caller.uid)
                self.caller = replace(self.caller, claim=claim)
            elif self.caller.ticket:  # it may take a share at any time
                claim = self.node.store.claim_by_secret(self.caller.ticket.secret, self.caller.uid)
                self.caller = replace(self.caller, claim=claim)
            changed, view = self.node.signals.next_change_of(self.caller.user), self._view()
            version = hashlib.blake2s(json.dumps(view).encode(), digest_size=8).hexdigest()
            left = deadline - time.monotonic()
            if version != known or left <= 0:
                view["version"] = version
                return self.answer(view)
            calm_until = time.monotonic() + CALM
            with suppress(asyncio.TimeoutError):
                await wait_for(changed.wait(), min(left, self._next_change(view)))
            await asyncio.sleep(calm_until - time.monotonic())
