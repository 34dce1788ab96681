"""The HTTP server, with a bound on the connections that one uid may hold open."""

import os
from collections import defaultdict
from typing import Any
from weakref import WeakSet

from tornado.httpserver import HTTPServer
from tornado.iostream import IOStream

from ...clients.http import peer_of

MOST_CONNECTIONS = 1000  # each CUDA process has one, and each server one or two
_TOO_MANY = b'{"message": "You have too many connections to the broker. End some processes."}'


class Server(HTTPServer):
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
