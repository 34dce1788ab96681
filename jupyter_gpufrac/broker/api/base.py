"""What all routes share: the caller, checked fields, and errors as one line of JSON."""

import json
import math
from types import TracebackType
from typing import Any

from tornado.web import RequestHandler

from ...client import Json
from ...errors import BadInput, GPUFracError
from ..callers import identify
from ..jobs import Jobs
from ..node import Node

NoneType = type(None)


def field(body: object, name: str, *kinds: type) -> Any:
    value = body.get(name) if isinstance(body, dict) else ...
    if type(value) not in kinds or (isinstance(value, float) and not math.isfinite(value)):
        raise BadInput(f"The request's {name!r} must be {' or '.join(k.__name__ for k in kinds)}.")
    return value


class Handler(RequestHandler):
    def initialize(self, node: Node, jobs: Jobs) -> None:
        self.node, self.jobs = node, jobs

    async def prepare(self) -> None:
        stream = self.request.connection.stream  # type: ignore[union-attr]
        secret = self.request.headers.get("Authorization", "").removeprefix("Bearer ")
        self.caller = await identify(self.node, stream.socket, secret)
        try:
            self.body: Json = json.loads(self.request.body or "{}")
        except (ValueError, RecursionError):
            raise BadInput("The request is not JSON.") from None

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
