"""The HTTP server, and the routes that it serves on the socket and over TCP."""

import os
from collections import defaultdict
from typing import Any
from weakref import WeakSet

from tornado.httpserver import HTTPServer
from tornado.iostream import IOStream
from tornado.web import Application

from ...clients.http import peer_of
from ..node import Node
from .base import new_rates
from .reports import Scrape
from .routes import PRIVATE, PUBLIC

MOST_CONNECTIONS = 1000  # each CUDA process has one, and each server one or two
_TOO_MANY = b'{"message": "You have too many connections to the broker. End some processes."}'


class Server(HTTPServer):
    """Limits the connections that one uid may have open."""

    def initialize(self, *arguments: Any, **options: Any) -> None:
        super().initialize(*arguments, **options)
        self._streams: dict[int, WeakSet[IOStream]] = defaultdict(WeakSet)

    def handle_stream(self, stream: IOStream, address: Any) -> None:
        _, uid, _ = peer_of(stream.socket)
        held = self._streams[uid]
        if len(held) >= MOST_CONNECTIONS:
            held -= [other for other in held if other.closed()]
        if len(held) >= MOST_CONNECTIONS and uid not in (0, os.geteuid()):
            stream.write(b"HTTP/1.1 429 Too Many Requests\r\n\r\n" + _TOO_MANY)
            stream.close()
            return
        held.add(stream)
        stream.max_buffer_size = 2**23
        super().handle_stream(stream, address)


def application(node: Node) -> Application:
    """Return the routes for the unix socket."""
    shared = {"node": node, "rates": new_rates()}
    handlers = {route.pattern: route.handler for route in (*PUBLIC, *PRIVATE)}
    return Application(
        [(pattern, handler, shared) for pattern, handler in handlers.items()],
        log_function=lambda handler: None,
    )


def tcp_application(node: Node) -> Application:
    """Return the routes for Prometheus, and for an admin's page on another machine."""
    shared = {"node": node, "rates": new_rates(), "over_tcp": True}
    routes = [(route.pattern, route.handler, shared) for route in PUBLIC if route.over_tcp]
    return Application(
        [("/metrics", Scrape, {"node": node}), *routes], log_function=lambda handler: None
    )
