"""What all routes share: the caller, checked fields, and errors as one line of JSON."""

import json
import secrets
from types import TracebackType
from typing import Any

from tornado.httputil import HTTPServerRequest
from tornado.web import RequestHandler

from ...clients.http import Json
from ...common.rate_limit import Bucket
from ...errors import BadInput, Forbidden, GPUFracError, TooMuch, Unavailable
from ...policy.model.share import Share, parse_share
from ..claims.callers import Caller, identify
from ..jobs.manager import Jobs
from ..node import REQUESTS_A_SECOND, Node

NoneType = type(None)
ASK_THE_HUB = "Start your server from the hub, or borrow a GPU with `gpufrac run`."


def field(body: object, name: str, *kinds: type) -> Any:
    value = body.get(name) if isinstance(body, dict) else ...
    if type(value) not in kinds or (isinstance(value, int | float) and not abs(value) < 2**53):
        raise BadInput(f"The request's {name!r} must be {' or '.join(k.__name__ for k in kinds)}.")
    return value


def brings(request: HTTPServerRequest, token: str) -> bool:
    given = request.headers.get("Authorization", "")
    return bool(token) and secrets.compare_digest(given.encode(), f"Bearer {token}".encode())


class Handler(RequestHandler):
    def initialize(self, node: Node, jobs: Jobs, over_tcp: bool = False) -> None:
        self.node, self.jobs, self._over_tcp = node, jobs, over_tcp

    async def _identify(self) -> Caller:
        if self._over_tcp:
            if not brings(self.request, self.node.options.admin_token):
                raise Forbidden(
                    "That is not the token in this node's Broker.admin_token_file. Copy that file."
                )
            return Caller(0, -1, -1, "the admin's page", admin=True, claim=None)
        stream = self.request.connection.stream  # type: ignore[union-attr]
        if stream.closed():  # as when the broker stops with a request still unread
            raise Unavailable("The connection has ended.")
        secret = self.request.headers.get("Authorization", "").removeprefix("Bearer ")
        return await identify(self.node, stream.socket, secret)

    def _rate_limit(self) -> Bucket:
        return self.node.request_rates[self.caller.uid]

    async def prepare(self) -> None:
        self.caller = await self._identify()
        if not self.caller.admin and self._rate_limit().take():
            raise TooMuch(f"You have made over {REQUESTS_A_SECOND} requests a second. Slow down.")
        if self.node.options.rescue and self.request.method == "POST":
            raise Unavailable("`gpufrac rescue` is running, not a broker. Try again later.")
        try:
            self.body: Json = json.loads(self.request.body or "{}")
        except (ValueError, RecursionError):
            raise BadInput("The request is not JSON.") from None

    def compute_etag(self) -> None:
        """Nobody caches these answers, and hashing a long one is slow."""

    def field(self, name: str, *kinds: type) -> Any:
        return field(self.body, name, *kinds)

    def log_exception(
        self,
        typ: type[BaseException] | None,
        value: BaseException | None,
        tb: TracebackType | None,
    ) -> None:
        if not isinstance(value, GPUFracError):
            super().log_exception(typ, value, tb)

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        error = kwargs.get("exc_info", (None, None))[1]
        if isinstance(error, GPUFracError):
            self.set_status(error.http_status)
            self.write({"message": str(error)})


def share_in(body: object) -> Share:
    names = ("size", "limit", "compute", "compute_limit", "priority", "model", "mig")
    texts = {name: field(body, name, str, NoneType) for name in names}
    return parse_share(**texts, isolated=field(body, "isolated", bool, NoneType))
