"""The page's routes: who may use each, and which template it renders."""

import asyncio
import os
import secrets
import time
from collections.abc import Callable
from datetime import date
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader
from jupyterhub.services.auth import HubOAuthenticated
from tornado import web

from ..clients.http import Client
from ..clients.overview import PARTS, read_overview
from ..errors import BadInput, GPUFracError
from . import usage, wording
from .actions import ACTIONS
from .nodes import all_metrics, client_of, from_each, is_cluster
from .timeline import timeline

# To see the page takes the service's own access scope. To act takes what stopping a server does.
ACTING_SCOPE = "admin:servers"
JOBS_SHOWN, EVENTS_SHOWN = 100, 15

_templates = Environment(loader=PackageLoader(__package__), autoescape=True)
_templates.filters |= wording.FILTERS


class AddSlash(web.RequestHandler):
    """Adds the last slash. A browser does not send the login cookie to the address without it."""

    def get(self) -> None:
        query = self.request.query
        self.redirect(f"{self.request.path}/?{query}" if query else f"{self.request.path}/")


class _Handler(HubOAuthenticated, web.RequestHandler):  # type: ignore[misc]
    def set_default_headers(self) -> None:
        self.nonce = secrets.token_urlsafe(16)
        self.set_header(
            "Content-Security-Policy",
            f"frame-ancestors 'none'; script-src 'nonce-{self.nonce}'; object-src 'none'",
        )
        self.set_header("Cache-Control", "no-store")
        self.set_header("X-Content-Type-Options", "nosniff")

    def get_login_url(self) -> Any:
        """Only a browser that navigates here is sent to log in."""
        headers = self.request.headers
        if "text/html" not in headers.get("Accept", "") or "Authorization" in headers:
            raise web.HTTPError(403)
        return super().get_login_url()

    @property
    def node(self) -> str:
        """The chosen node of a cluster. This is empty for the whole cluster, or one machine."""
        return str(self.get_query_argument("node", ""))

    def link(self, route: str, **query: object) -> str:
        """Return the address of another route for the same node."""
        given = {name: value for name, value in {"node": self.node, **query}.items() if value}
        address = os.environ["JUPYTERHUB_SERVICE_PREFIX"] + route
        return f"{address}?{urlencode(given)}" if given else address

    def usage_query(self) -> usage.Query:
        first, last, per, measure = (
            self.get_query_argument(name, "") for name in ("from", "to", "per", "measure")
        )
        return usage.parse_query(first, last, per, measure, date.today())

    def refuse(self, status: int, message: str) -> None:
        self.set_status(status)
        self.write({"message": message})


class _Page(_Handler):
    async def show(self, tab: str, read: Callable[[], tuple[str, dict[str, Any]]]) -> None:
        """Render the template that `read` names with its values, or else say why it failed."""
        try:
            template, values = await asyncio.to_thread(read)
        except GPUFracError as error:
            template, values = "page.html", {"problem": wording.problem(error)}
        scopes = self.current_user["scopes"]
        page = _templates.get_template(template).render(
            **values,
            tab=tab,
            name=self.node,
            link=self.link,
            now=time.time(),
            parts=PARTS,
            user=self.current_user["name"],
            may_act=ACTING_SCOPE in scopes,
            is_hub_admin="admin-ui" in scopes,
            hub=f"{os.environ.get('JUPYTERHUB_BASE_URL', '/')}hub",
            xsrf=self.xsrf_token.decode(),
            nonce=self.nonce,
        )
        self.write(page.encode(errors="replace"))


class Now(_Page):
    """Shows one node as it is now, or the list of a cluster's nodes."""

    def _read(self) -> tuple[str, dict[str, Any]]:
        if is_cluster() and not self.node:
            return "cluster.html", {"cluster": from_each(Client.status)}
        node = read_overview(client_of(self.node))
        claims = {claim["id"]: claim for claim in node.claims}
        claims |= {job["id"]: job["claim"] for job in node.jobs if job["claim"]}
        return "now.html", {
            "node": node,
            "claims": claims,
            "unused": wording.unused_guarantees(claims.values()),
            "jobs": wording.job_rows(node.jobs),
            "jobs_shown": JOBS_SHOWN,
            "events_shown": len(node.events) if self.get_argument("events", "") else EVENTS_SHOWN,
            "timeline": timeline(node.events, claims, time.time()),
        }

    @web.authenticated
    async def get(self) -> None:
        await self.show("now", self._read)


class Usage(_Page):
    """Shows the GPU-hours of each user or group in a chosen period."""

    def _read(self) -> tuple[str, dict[str, Any]]:
        today = date.today()
        values: dict[str, Any] = {"periods": usage.periods(today), "measures": usage.MEANINGS}
        try:
            query = self.usage_query()
        except BadInput as error:
            values |= {"query": usage.parse_query("", "", "", "", today), "problem": str(error)}
        else:
            values |= {"query": query, "report": usage.read_report(self.node, query, today)}
        return "usage.html", values

    @web.authenticated
    async def get(self) -> None:
        await self.show("usage", self._read)


class UsageFile(_Handler):
    """Serves the usage as a CSV file."""

    @web.authenticated
    async def get(self) -> None:
        try:
            query = self.usage_query()
            report = await asyncio.to_thread(usage.read_report, self.node, query, date.today())
        except GPUFracError as error:
            return self.refuse(error.http_status, wording.problem(error))
        name = f"gpu-hours-by-{query.per}-{query.first}-to-{query.last}"
        if report.missing:
            name += "-incomplete"
        self.set_header("Content-Type", "text/csv; charset=utf-8")
        self.set_header("Content-Disposition", f'attachment; filename="{name}.csv"')
        self.write(usage.as_csv(report, daily=self.get_query_argument("by", "") == "day"))


class Bookings(_Page):
    """Shows the bookings of one node, or of all the nodes of a cluster."""

    def _read(self) -> tuple[str, dict[str, Any]]:
        if is_cluster() and not self.node:
            return "cluster_bookings.html", {"cluster": from_each(Client.bookings)}
        client = client_of(self.node)
        return "bookings.html", {"bookings": client.bookings(), "gpus": client.status()["gpus"]}

    @web.authenticated
    async def get(self) -> None:
        await self.show("bookings", self._read)


class Session(_Handler):
    """Lets a page that does not refresh itself find out that its reader has logged out."""

    @web.authenticated
    def get(self) -> None:
        self.write({})


class Act(_Handler):
    """Carries out what a button or a form on the page asks for."""

    async def _may_act_now(self) -> bool:
        """Ask the hub itself, since the user's rights may have changed after they logged in."""
        auth = self.hub_auth
        user = await auth.user_for_token(auth.get_token(self), use_cache=False, sync=False)
        return bool(
            user and ACTING_SCOPE in user["scopes"] and auth.check_scopes(self.hub_scopes, user)
        )

    @web.authenticated
    async def post(self, verb: str, target: str) -> None:
        if not await self._may_act_now():
            self.hub_auth.cache.clear()  # so that the page's next refresh drops its buttons
            return self.refuse(
                403,
                f"Nothing was changed, because your account does not have the hub's scope "
                f"{ACTING_SCOPE}. Ask an administrator of the hub.",
            )
        form = {name: self.get_body_argument(name) for name in self.request.body_arguments}
        try:
            done = await asyncio.to_thread(
                lambda: ACTIONS[verb](client_of(self.node), target, form)
            )
        except GPUFracError as error:
            return self.refuse(error.http_status, wording.problem(error))
        who = self.current_user["name"]
        print(f"gpufrac: {who!r} asked to {verb} {target!r}: {done!r}", flush=True)
        self.write({"message": done})


class Metrics(_Handler):
    """Serves the metrics of all the nodes together."""

    @web.authenticated
    async def get(self) -> None:
        self.set_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.write(await asyncio.to_thread(all_metrics))
