"""After `gpufrac connect`: Jupyter's gateway client, aimed at a hub's server.

The token is read from its file for each request, so it is in no config that a log could show, and
a new one takes effect at once.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote

from jupyter_server.gateway.connections import GatewayWebSocketConnection
from jupyter_server.gateway.gateway_client import GatewayTokenRenewerBase
from jupyter_server.gateway.managers import GatewayKernelSpecManager, GatewayMappingKernelManager
from tornado import httpclient, web, websocket
from traitlets.config import Config

from ..clients import remote
from ..errors import GPUFracError

T = TypeVar("T")
RETRY_AFTER, PING_EVERY, MOST_WAITING = 1.0, 15, 10_000
LOST = (OSError, httpclient.HTTPClientError, websocket.WebSocketError)


def config_for(server: str) -> Config:
    """Return the settings that make this server run its kernels on that one."""
    own = {
        "kernel_manager_class": Kernels,
        "kernel_spec_manager_class": Specs,
        "kernel_websocket_connection_class": Connection,
    }
    gateway = {"url": server, "gateway_token_renewer_class": Token, "auth_scheme": "Bearer"}
    return Config(ServerApp=own, GatewayClient=gateway)


async def open_socket(route: str) -> websocket.WebSocketClientConnection:
    """Open a websocket to the hub's server.

    With pings, or a connection that a sleep or another network has cut would hang.
    """
    connection = remote.saved()
    if not connection:
        raise ConnectionError("no hub is connected")
    request = httpclient.HTTPRequest(
        f"ws{connection['server'].removeprefix('http')}/{route}",
        headers={"Authorization": f"Bearer {connection['token']}"},
    )
    return await websocket.websocket_connect(
        request, ping_interval=PING_EVERY, ping_timeout=PING_EVERY, max_message_size=2**30
    )


class Token(GatewayTokenRenewerBase):
    """Gives the gateway client the saved token."""

    def get_token(self, *arguments: Any, **options: Any) -> str:
        return remote.saved().get("token", "")


async def _explained(request: Awaitable[T]) -> T:
    try:
        return await request
    except GPUFracError as error:  # the saved connection cannot be read
        raise web.HTTPError(503, str(error)) from None
    except (web.HTTPError, *LOST) as error:
        if getattr(error, "status_code", 0) in (400, 404, 500) or not remote.saved():
            raise
        cause = await asyncio.to_thread(remote.explain, remote.saved())
        raise web.HTTPError(503, str(cause)) from None


class Kernels(GatewayMappingKernelManager):
    """Starts kernels on the hub's server, and explains any failure."""

    async def start_kernel(self, **options: Any) -> Any:  # type: ignore[override]
        return await _explained(super().start_kernel(**options))  # type: ignore[no-untyped-call]

    async def list_kernels(self, **options: Any) -> Any:
        return await _explained(super().list_kernels(**options))  # type: ignore[no-untyped-call]


class Specs(GatewayKernelSpecManager):
    """Lists the kernels that the hub's server has, and explains any failure."""

    async def list_kernel_specs(self) -> Any:
        return await _explained(super().list_kernel_specs())  # type: ignore[no-untyped-call]


class Connection(GatewayWebSocketConnection):
    """A connection to a kernel that keeps trying to come back.

    Jupyter's own gives up after five tries, and drops what is sent meanwhile. The far server keeps
    a kernel's output until the same session is back.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._waiting: deque[str | bytes] = deque(maxlen=MOST_WAITING)
        self._relay: asyncio.Task[None] | None = None

    async def connect(self) -> None:
        """Connect to the kernel, unless the client is likely to hang up at once.

        JupyterLab asks for a protocol, gets none, and connects again in the same session. If its
        first try reached the kernel after its second, the second would get no answers.
        """
        if "Sec-WebSocket-Protocol" not in self.websocket_handler.request.headers:
            self._start_relay()

    def _start_relay(self) -> None:
        self._relay = self._relay or asyncio.create_task(self._keep_relaying())

    async def _keep_relaying(self) -> None:
        route = f"api/kernels/{self.kernel_id}/channels?session_id={quote(self.session_id or '')}"
        while not self.disconnected:
            try:
                self.ws = await open_socket(route)
                self._flush()
                while not self.disconnected and (message := await self.ws.read_message()):
                    with suppress(websocket.WebSocketClosedError):
                        self.websocket_handler.write_message(message, isinstance(message, bytes))
                self.ws.close()
            except (*LOST, GPUFracError) as error:
                if getattr(error, "code", 0) == 404:  # the kernel has ended
                    return self.websocket_handler.close()
            self.ws = None
            await asyncio.sleep(RETRY_AFTER)

    def _flush(self) -> None:
        with suppress(websocket.WebSocketClosedError):
            while self.ws and self._waiting:
                self.ws.write_message(self._waiting[0], isinstance(self._waiting[0], bytes))
                self._waiting.popleft()

    def handle_incoming_message(self, message: str) -> None:
        self._waiting.append(message)
        self._start_relay()
        self._flush()
