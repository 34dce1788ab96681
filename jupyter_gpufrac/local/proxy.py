"""The hub's proxy, from pip alone: PyPI's configurable-http-proxy, with its streams fixed.

As it comes, it hangs on a message over 10 MiB, drops the subprotocol that JupyterLab asks for,
leaves the browser waiting when the server closes, holds back a spawn's progress until its end, and
rewrites the `@` in a user's name, after which their server no longer knows its own address.
"""

import argparse
import asyncio
import os
from contextlib import suppress

from configurable_http_proxy.configproxy import PythonProxy
from configurable_http_proxy.handlers import ProxyHandler
from tornado.httpclient import AsyncHTTPClient, HTTPClientError
from tornado.web import Application
from tornado.websocket import WebSocketClosedError, websocket_connect

LARGEST = 2**31  # message or body
TIMEOUT = 24 * 3600.0  # the hub's progress stream and big downloads outlast the default 20 s


class Handler(ProxyHandler):  # type: ignore[misc]
    """Passes requests on, and streams those that are event streams."""

    async def get_target_url(self, path: str | None) -> str | None:
        if await super().get_target_url(self.request.path.lstrip("/")) is None:
            return None
        return f"{self.target['target'].rstrip('/')}{self.request.uri}"

    async def call_proxy(self, path: str | None = None) -> None:
        if self.request.headers.get("Accept") != "text/event-stream":
            return await super().call_proxy(path)  # type: ignore[no-any-return]
        url = await self.get_target_url(path)
        if url is None:
            return
        request = self._get_proxy_request(url)
        request.header_callback, request.streaming_callback = self._relay_header, self._relay_events
        with suppress(HTTPClientError, OSError):  # the browser asks again
            await AsyncHTTPClient().fetch(request, raise_error=False)

    def _relay_header(self, line: str) -> None:
        name, _, value = line.strip().partition(" ")
        if name.startswith("HTTP/"):
            self.set_status(int(value[:3]))
        elif name.lower() in ("content-type:", "cache-control:"):
            self.set_header(name[:-1], value)

    def _relay_events(self, piece: bytes) -> None:
        self.write(piece)
        self.flush()

    def select_subprotocol(self, subprotocols: list[str]) -> str | None:
        return self.ws_client.selected_subprotocol

    async def start_ws_client(self, path: str | None = None) -> None:
        url = await self.get_target_url(path)
        if url is None:
            return
        request = self._get_proxy_request(url.replace("http", "ws", 1))
        request.headers.pop("Sec-Websocket-Extensions", None)  # we do not compress
        try:
            self.ws_client = await websocket_connect(request, max_message_size=LARGEST)
        except HTTPClientError as error:
            self.send_error(error.code if error.code < 599 else 503)
        except OSError as error:
            await self.handle_proxy_error(503, error)

    def open(self, *_: str) -> None:
        self._relay = asyncio.create_task(self._relay_to_browser())

    async def _relay_to_browser(self) -> None:
        server = self.ws_client
        with suppress(WebSocketClosedError):
            while (message := await server.read_message()) is not None:
                await self.write_message(message, binary=isinstance(message, bytes))
        self.close()

    def on_message(self, message: str | bytes) -> None:
        if self.ws_client:
            self.proxy.update_last_activity(self.target["prefix"])
            with suppress(WebSocketClosedError):
                self.ws_client.write_message(message, binary=isinstance(message, bytes))


async def serve() -> None:
    """Run the proxy, with the options that the hub gives it."""
    parser = argparse.ArgumentParser()
    for option in ("--ip", "--port", "--api-ip", "--api-port", "--error-target"):
        parser.add_argument(option, required=True)
    given, _ = parser.parse_known_args()
    token = os.environ["CONFIGPROXY_AUTH_TOKEN"]
    proxy = PythonProxy(
        {"auth_token": token, "error_target": given.error_target, "proxy_timeout": TIMEOUT}
    )
    AsyncHTTPClient.configure(None, max_clients=100, max_buffer_size=LARGEST)
    public = Application([("/(.*)", Handler, {"proxy": proxy})], websocket_max_message_size=LARGEST)
    public.listen(int(given.port), given.ip, max_buffer_size=LARGEST)
    proxy.api_app.listen(int(given.api_port), given.api_ip)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve())
