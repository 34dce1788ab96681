"""The kubelet's two gRPC services for a DRA driver: `pluginregistration`, and `dra.v1`.

The messages are declared here, so that no generated code ties us to one version of protobuf.
"""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

from ..clients.http import Json
from ..errors import GPUFracError
from .objects import DRIVER

# Fields are numbered from 1, and are text unless a type follows. `*` repeats one. On the wire, a
# map is a repeated key and value.
_MESSAGES = {
    "Empty": "",
    "PluginInfo": "type name endpoint *supported_versions",
    "RegistrationStatus": "plugin_registered:bool error",
    "Claim": "namespace uid name",
    "Claims": "*claims:Claim",
    "Device": "*request_names pool_name device_name *cdi_device_ids",
    "Prepared": "*devices:Device error",
    "PreparedEntry": "key value:Prepared",
    "AllPrepared": "*claims:PreparedEntry",
    "Unprepared": "error",
    "UnpreparedEntry": "key value:Unprepared",
    "AllUnprepared": "*claims:UnpreparedEntry",
}

Call = Callable[[Json], Awaitable[Json]]


def _declare() -> dict[str, Any]:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="kubelet.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, text in enumerate(fields.split(), 1):
            word, _, kind = text.lstrip("*").partition(":")
            simple = {"": field.TYPE_STRING, "bool": field.TYPE_BOOL}.get(kind)
            label = field.LABEL_REPEATED if text[0] == "*" else field.LABEL_OPTIONAL
            typed = {"type": simple} if simple else {"type": field.TYPE_MESSAGE, "type_name": kind}
            message.field.add(name=word, number=number, label=label, **typed)
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    found = {name: pool.FindMessageTypeByName(name) for name in _MESSAGES}
    return {name: message_factory.GetMessageClass(each) for name, each in found.items()}


_CLASSES = _declare()


def _method(call: Call, takes: str, gives: str) -> Any:
    async def handle(request: Any, context: object) -> bytes:
        answer = await call(json_format.MessageToDict(request, preserving_proto_field_name=True))
        return bytes(json_format.ParseDict(answer, _CLASSES[gives]()).SerializeToString())

    return grpc.unary_unary_rpc_method_handler(handle, _CLASSES[takes].FromString)


def _for_each(call: Call, log: logging.Logger) -> Call:
    async def handle(request: Json) -> Json:
        answers = []
        for claim in request.get("claims", ()):
            try:
                answer = await call(claim)
            except (GPUFracError, OSError) as error:
                log.warning("Claim %s/%s: %s", claim["namespace"], claim["name"], error)
                answer = {"error": str(error)}
            answers.append({"key": claim["uid"], "value": answer})
        return {"claims": answers}

    return handle


@asynccontextmanager
async def serving(
    kubelet_dir: Path,
    prepare: Call,
    unprepare: Call,
    registered: Callable[[], None],
    log: logging.Logger,
) -> AsyncIterator[None]:
    """The kubelet finds the socket by watching its folder of plugins."""
    socket = kubelet_dir / "plugins_registry" / f"{DRIVER}-reg.sock"

    async def info(_: Json) -> Json:
        named = {"type": "DRAPlugin", "name": DRIVER, "endpoint": str(socket)}
        return {**named, "supported_versions": ["v1.DRAPlugin"]}

    async def notified(status: Json) -> Json:
        if status.get("plugin_registered"):
            registered()
        else:
            log.error("The kubelet has refused this driver: %s", status.get("error"))
        return {}

    services = {
        "pluginregistration.Registration": {
            "GetInfo": _method(info, "Empty", "PluginInfo"),
            "NotifyRegistrationStatus": _method(notified, "RegistrationStatus", "Empty"),
        },
        "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin": {
            "NodePrepareResources": _method(_for_each(prepare, log), "Claims", "AllPrepared"),
            "NodeUnprepareResources": _method(_for_each(unprepare, log), "Claims", "AllUnprepared"),
        },
    }
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler(*each) for each in services.items()]
    )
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
