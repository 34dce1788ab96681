"""What all routes share: the caller, checked fields, and errors as one line of JSON."""

import json
import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping
from types import TracebackType
from typing import Any, TypeVar

from tornado.httputil import HTTPServerRequest
from tornado.web import RequestHandler

from ...common.rate_limit import Bucket
from ...common.share_fields import FIELDS, Field, ShareRequest, read_share
from ...errors import BadInput, Forbidden, GPUFracError, TooMuch, Unavailable
from ..claims.callers import Caller, identify
from ..node import Node
from .checking import checked

T = TypeVar("T")
REQUESTS_A_SECOND = 200  # from one uid that is not an admin's, after a burst of ten seconds' worth
ASK_THE_HUB = "Start your server from the hub, or borrow a GPU with `gpufrac run`."
Rates = dict[tuple[str, int], Bucket]  # by the kind of request, and the uid


def new_rates() -> Rates:
    """Return empty rate limits, which are made as callers appear."""
    return defaultdict(lambda: Bucket(REQUESTS_A_SECOND, 10 * REQUESTS_A_SECOND))


def brings(request: HTTPServerRequest, token: str) -> bool:
    """Say whether a request has this bearer token."""
    given = request.headers.get("Authorization", "")
    return bool(token) and secrets.compare_digest(given.encode(), f"Bearer {token}".encode())


class Handler(RequestHandler):
    """Turns a request into one call of the broker's own, and its result into JSON."""

    gone = False  # the caller has closed the connection

    def initialize(self, node: Node, rates: Rates, over_tcp: bool = False) -> None:
        self.node = node
        self._rates = rates
        self._over_tcp = over_tcp

    def on_connection_close(self) -> None:
        self.gone = True

    async def _identify(self) -> Caller:
        if self._over_tcp:
            if not brings(self.request, self.node.options.admin_token):
                raise Forbidden(
                    "That is not the token in this node's Broker.admin_token_file. Copy that file."
                )
            return Caller(0, -1, -1, "the administrator's page", admin=True, claim=None)
        stream = self.request.connection.stream  # type: ignore[union-attr]
        if stream.closed():  # as when the broker stops with a request still unread
            raise Unavailable("The connection has ended.")
        secret = self.request.headers.get("Authorization", "").removeprefix("Bearer ")
        return await identify(self.node, stream.socket, secret)

    def kind_of_request(self) -> str:
        """Each kind has a rate limit of its own."""
        return "ordinary"

    async def prepare(self) -> None:
        self.caller = await self._identify()
        if not self.caller.admin and self._rates[self.kind_of_request(), self.caller.uid].take():
            raise TooMuch(
                f"You have made more than {REQUESTS_A_SECOND} requests in a second. Wait a "
                "moment, and try again."
            )
        if self.node.options.rescue and self.request.method == "POST":
            raise Unavailable(
                "The broker is not running, because `gpufrac rescue` is at work. Try again later."
            )
        try:
            self._body = json.loads(self.request.body or "{}")
        except (ValueError, RecursionError):
            raise BadInput("The request is not JSON.") from None

    def compute_etag(self) -> None:
        """Nobody caches these answers, and hashing a long one is slow."""

    def body(self, kind: type[T]) -> T:
        return checked(kind, self._body)

    def share_request(self, fields: Iterable[Field] = FIELDS) -> ShareRequest:
        return read_share(checked(dict[str, object], self._body), fields=fields)

    def answer(self, answer: Mapping[str, Any]) -> None:
        self.write(dict(answer))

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
