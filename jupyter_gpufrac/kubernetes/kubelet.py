"""The kubelet's two gRPC services for a DRA driver: `pluginregistration`, and `dra.v1`."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import grpc

from ..clients.http import Json
from ..errors import GPUFracError
from .objects import DRIVER
from .stubs import dra_pb2, dra_pb2_grpc, registration_pb2, registration_pb2_grpc

Call = Callable[[Json], Awaitable[Json]]


class _Registration:
    def __init__(self, socket: Path, registered: Callable[[], None], log: logging.Logger) -> None:
        self._socket = socket
        self._registered = registered
        self._log = log

    async def GetInfo(self, request: object, context: object) -> registration_pb2.PluginInfo:
        return registration_pb2.PluginInfo(
            type="DRAPlugin",
            name=DRIVER,
            endpoint=str(self._socket),
            supported_versions=["v1.DRAPlugin"],
        )

    async def NotifyRegistrationStatus(
        self, status: registration_pb2.RegistrationStatus, context: object
    ) -> registration_pb2.RegistrationStatusResponse:
        if status.plugin_registered:
            self._registered()
        else:
            self._log.error("The kubelet has refused this driver: %s", status.error)
        return registration_pb2.RegistrationStatusResponse()


class _Plugin:
    def __init__(self, prepare: Call, unprepare: Call, log: logging.Logger) -> None:
        self._prepare = prepare
        self._unprepare = unprepare
        self._log = log

    async def _for_each(self, call: Call, request: dra_pb2.Claims) -> dict[str, Json]:
        answers = {}
        for claim in request.claims:
            named = {"namespace": claim.namespace, "name": claim.name, "uid": claim.uid}
            try:
                answers[claim.uid] = await call(named)
            except (GPUFracError, OSError) as error:
                self._log.warning("Claim %s/%s: %s", claim.namespace, claim.name, error)
                answers[claim.uid] = {"error": str(error)}
        return answers

    async def NodePrepareResources(
        self, request: dra_pb2.Claims, context: object
    ) -> dra_pb2.AllPrepared:
        answers = await self._for_each(self._prepare, request)
        claims = {uid: dra_pb2.Prepared(**answer) for uid, answer in answers.items()}
        return dra_pb2.AllPrepared(claims=claims)

    async def NodeUnprepareResources(
        self, request: dra_pb2.Claims, context: object
    ) -> dra_pb2.AllUnprepared:
        answers = await self._for_each(self._unprepare, request)
        claims = {uid: dra_pb2.Unprepared(**answer) for uid, answer in answers.items()}
        return dra_pb2.AllUnprepared(claims=claims)


@asynccontextmanager
async def serving(
    kubelet_dir: Path,
    prepare: Call,
    unprepare: Call,
    registered: Callable[[], None],
    log: logging.Logger,
) -> AsyncIterator[None]:
    """Serve the kubelet for as long as the block lasts.

    The kubelet finds the socket by watching its folder of plugins.
    """
    socket = kubelet_dir / "plugins_registry" / f"{DRIVER}-reg.sock"
    server = grpc.aio.server()
    registration = _Registration(socket, registered, log)
    registration_pb2_grpc.add_RegistrationServicer_to_server(registration, server)
    dra_pb2_grpc.add_DRAPluginServicer_to_server(_Plugin(prepare, unprepare, log), server)
    try:
        socket.unlink(missing_ok=True)
        server.add_insecure_port(f"unix:{socket}")
        socket.chmod(0o600)
    except (RuntimeError, OSError):
        raise GPUFracError(f"Cannot listen at {socket}. Check --kubelet-dir.") from None
    await server.start()
    try:
        yield
    finally:
        await server.stop(5)
        socket.unlink(missing_ok=True)
