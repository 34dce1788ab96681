"""The widget's routes, under /gpufrac/api. They are private, and for the server's owner alone."""

import asyncio
import json
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from jupyter_core.utils import ensure_async
from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler, JupyterHandler
from jupyter_server.base.websocket import WebSocketMixin
from tornado import web
from tornado.websocket import WebSocketClosedError, WebSocketHandler

from ..batch.submission import queue
from ..clients import remote
from ..clients.http import LONG_POLL, Client, Json
from ..common import environment
from ..errors import BadInput, GPUFracError
from .feed import Feed
from .kernels import KernelWatch


class Api(APIHandler):
    """What the widget's routes share: the feed, and calls to the broker."""

    auth_resource = "gpufrac"
    _track_activity = False  # or an open tab would keep the server from the idle culler

    def set_default_headers(self) -> None:
        super().set_default_headers()
        self.set_header(remote.ANSWERED, "1")

    def write_error(self, status_code: int, **options: Any) -> None:
        _, error, _ = options.get("exc_info", (None, None, None))
        if isinstance(error, GPUFracError):
            self.set_status(error.http_status)
            self.finish(json.dumps({"message": str(error)}))
            return
        if status_code == 403:  # Jupyter's refusal, and none of ours
            self.clear_header(remote.ANSWERED)
        super().write_error(status_code, **options)

    def log_exception(self, typ: Any, value: BaseException | None, tb: Any) -> None:
        if not isinstance(value, GPUFracError):
            super().log_exception(typ, value, tb)

    @property
    def feed(self) -> Feed:
        feed: Feed = self.settings["gpufrac_feed"]
        return feed

    def json_object(self) -> Json:
        body: Any = self.get_json_body() or {}
        if not isinstance(body, dict):
            raise web.HTTPError(400, "The request must be a JSON object.")
        return body

    async def ask(self, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        return await asyncio.to_thread(call, *arguments, **options)


class Act(Api):
    """Parks, resumes, keeps or resizes this server's claim."""

    def _kernel(self, body: Json) -> KernelWatch | None:
        if body.get("kernel_id") is None:
            return None
        if watch := self.feed.kernels.watches.get(str(body["kernel_id"])):
            return watch
        raise web.HTTPError(404, "That kernel has ended.")

    @web.authenticated
    @authorized
    async def post(self, verb: str) -> None:
        body = self.json_object()
        client, kernel = Client(), self._kernel(body)
        if verb == "typing" and kernel:
            kernel.hint()
            if body.get("if_slow"):
                await self.ask(client.resume_if_slow, kernel.pid)
        elif verb in ("park", "resume"):
            # A park is short, and may be refused; a resume can wait for minutes.
            await self.ask(client.move, verb, kernel=kernel and kernel.pid, wait=verb == "park")
        elif verb == "keep":
            await self.ask(client.keep, body.get("seconds"))
        elif verb == "resize":
            await self.ask(client.resize, size=body.get("size"), limit=body.get("limit"))
        self.write("{}")


class Room(Api):
    """Tells the form that resizes the share what it can offer."""

    @web.authenticated
    @authorized
    async def get(self) -> None:
        self.write(json.dumps(await self.ask(Client().room)))


def _pass_on(method: str, route: str, body: Json | None) -> bytes:
    """A job gets this server's folder and environment, as if it came from one of its terminals."""
    if (method, route) == ("POST", "/batch/rerun") and isinstance(body, dict):
        body = {**body, "secrets": environment.secrets_in(os.environ)}
    if method != "POST" or route not in ("/jobs", "/batch/submit"):
        return Client().send(method, route, body, LONG_POLL)
    if not (isinstance(body, dict) and isinstance(body.get("command"), list)):
        raise BadInput("The job has no command. Give one after `--`.")
    jobs = queue(Client(), body["command"], body)
    return json.dumps(jobs[0] if route == "/jobs" else {"jobs": jobs}).encode()


class Broker(Api):
    """The broker's public routes, for `gpufrac` on a machine that is connected to this server."""

    @web.authenticated
    @authorized(action="execute", resource="kernels")  # type: ignore[untyped-decorator]
    async def get(self, route: str) -> None:
        uri = str(self.request.uri)
        route = uri[uri.rindex("/gpufrac/api/broker/", 0, len(self.request.path)) :]
        route = route.removeprefix("/gpufrac/api/broker")
        self.write(await self.ask(_pass_on, self.request.method, route, self.get_json_body()))

    post = get


class OwnersSocket(WebSocketMixin, WebSocketHandler, JupyterHandler):
    """A websocket that only the server's owner can open."""

    def set_default_headers(self) -> None:
        """JupyterHandler's are not for a websocket."""

    async def get(self, *arguments: Any, **options: Any) -> None:
        user = self.current_user
        if not user or not await ensure_async(
            self.authorizer.is_authorized(self, user, "read", Api.auth_resource)
        ):
            raise web.HTTPError(403)
        await super().get(*arguments, **options)

    def on_message(self, message: str | bytes) -> None:
        pass


class Updates(OwnersSocket):
    """Sends the widget its state whenever that changes."""

    def open(self, *arguments: Any, **options: Any) -> None:
        super().open(*arguments, **options)
        feed: Feed = self.settings["gpufrac_feed"]
        feed.listeners.add(self._push)
        feed.start()
        if feed.known:
            self._push()

    def _push(self) -> None:
        with suppress(WebSocketClosedError):
            self.write_message(json.dumps(self.settings["gpufrac_feed"].state))

    def on_close(self) -> None:
        self.settings["gpufrac_feed"].listeners.discard(self._push)


_OF_ONE = "(?:jobs|claims)/[^/]+(?:/(?:logs|cancel|park|resume|keep|resize))?"
ROUTES = [
    ("/gpufrac/api/updates", Updates),
    ("/gpufrac/api/(park|resume|typing|keep|resize)", Act),
    ("/gpufrac/api/room", Room),
    (f"/gpufrac/api/broker/(status|watch|usage|events|why|jobs|batch/[a-z]+|{_OF_ONE})", Broker),
]
