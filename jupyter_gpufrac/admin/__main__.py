"""Serves the page behind the hub's OAuth. The hub starts this, and sets its environment."""

import asyncio
import os
import secrets
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlparse

from jinja2 import Environment, PackageLoader
from jupyterhub.services.auth import HubOAuthCallbackHandler, HubOAuthenticated
from tornado import web

from ..clients.http import Client
from ..clients.job_wording import job_share
from ..clients.overview import PARTS, holder_of, read_overview, state_of
from ..clients.wording import describe_compute
from ..common.units import format_duration, format_size
from ..errors import GPUFracError, NotFound
from .nodes import all_metrics, clients, from_each
from .timeline import timeline

# To see the page takes the service's own access scope. To act takes what stopping a server does.
ACTING_SCOPE = "admin:servers"
JOBS_SHOWN = 100

_templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
_templates.filters |= {
    "size": format_size,
    "duration": format_duration,
    "state": state_of,
    "holder": holder_of,
    "share": job_share,
    "compute": describe_compute,
    "clock": lambda moment: time.strftime("%b %d, %H:%M:%S", time.localtime(moment)),
}


class _Handler(HubOAuthenticated, web.RequestHandler):  # type: ignore[misc]
    def set_default_headers(self) -> None:
        self.nonce = secrets.token_urlsafe(16)
        self.set_header(
            "Content-Security-Policy",
            f"frame-ancestors 'none'; script-src 'nonce-{self.nonce}'; object-src 'none'",
        )
        self.set_header("Cache-Control", "no-store")

    def get_login_url(self) -> Any:
        """Only a browser that navigates here is sent to log in."""
        headers = self.request.headers
        if "text/html" not in headers.get("Accept", "") or "Authorization" in headers:
            raise web.HTTPError(403)
        return super().get_login_url()

    def client(self) -> Client:
        found = clients().get(self.get_query_argument("node", ""))
        if found is None:
            raise NotFound("There is no such node. Choose one from the list of all.")
        return found

    @property
    def may_act(self) -> bool:
        return ACTING_SCOPE in self.current_user["scopes"]


class Page(_Handler):
    """Shows one node, or the list of a cluster's nodes."""

    @web.authenticated
    async def get(self) -> None:
        node, cluster, problem, name = None, {}, "", self.get_query_argument("node", "")
        try:
            if "GPUFRAC_NODES" in os.environ and not name:
                cluster = await asyncio.to_thread(from_each, Client.status)
            else:
                node = await asyncio.to_thread(lambda: read_overview(self.client()))
        except GPUFracError as error:
            problem = str(error)
        page = _templates.get_template("page.html").render(
            node=node,
            name=name,
            cluster=cluster,
            problem=problem,
            timeline=node
            and timeline(node.events, {x["id"] for x in node.claims + node.jobs}, time.time()),
            now=time.time(),
            parts=PARTS,
            jobs_shown=JOBS_SHOWN,
            user=self.current_user["name"],
            may_act=self.may_act,
            hub=f"{os.environ.get('JUPYTERHUB_BASE_URL', '/')}hub",
            xsrf=self.xsrf_token.decode(),
            nonce=self.nonce,
        )
        self.write(page.encode(errors="replace"))


class Act(_Handler):
    """Carries out what a button on the page asks for."""

    @web.authenticated
    async def post(self, verb: str, target: str) -> None:
        acts: dict[str, Callable[[Client], object]] = {
            "park": lambda client: client.move("park", target),
            "cancel": lambda client: client.cancel(target),
            "drain": lambda client: client.drain(target),
            "undrain": lambda client: client.drain(target, False),
        }
        if not self.may_act:
            self.set_status(403)
            return self.write({"message": f"That takes the hub's scope {ACTING_SCOPE}."})
        try:
            await asyncio.to_thread(lambda: acts[verb](self.client()))
        except GPUFracError as error:
            self.set_status(error.http_status)
            return self.write({"message": str(error)})
        print(f"gpufrac: {self.current_user['name']!r} asked to {verb} {target!r}", flush=True)
        self.write({})


class Metrics(_Handler):
    """Serves the metrics of all the nodes together."""

    @web.authenticated
    async def get(self) -> None:
        self.set_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.write(await asyncio.to_thread(all_metrics))


async def serve() -> None:
    """Serve the page until the hub stops this process."""
    prefix = os.environ["JUPYTERHUB_SERVICE_PREFIX"]
    address = urlparse(os.environ["JUPYTERHUB_SERVICE_URL"])
    routes = [
        (f"{prefix}?", Page),
        (f"{prefix}metrics", Metrics),
        (f"{prefix}(park|cancel|drain|undrain)/([^/]+)", Act),
        (f"{prefix}oauth_callback", HubOAuthCallbackHandler),
    ]
    application = web.Application(
        routes, cookie_secret=os.urandom(32), xsrf_cookies=True, log_function=lambda handler: None
    )
    application.listen(address.port or 80, "127.0.0.1" if address.hostname == "127.0.0.1" else "")
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve())
