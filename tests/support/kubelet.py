"""Does a kubelet's part for one node. Its gRPC messages are those in the real kubelet's binary."""

import json
import os
import re
import signal
import threading
import zlib
from contextlib import suppress
from functools import cache

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

from jupyter_gpufrac.kubernetes import objects

from .kubernetes import NAMESPACE, PODS
from .waiting import until

SERVICES = ("pluginregistration.Registration", "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin")


def _descriptors_in(binary):
    """Go's two protobuf compilers embed them plain, and gzipped."""
    name = b"staging/src/k8s.io/kubelet/pkg/apis/pluginregistration/v1/api.proto"
    start = binary.index(b"\n" + bytes([len(name)]) + name)
    yield binary[start : binary.index(b"b\x06proto3", start) + 8]
    for found in re.finditer(rb"\x1f\x8b\x08\0\0\0\0\0\x02\xff", binary):
        plain = zlib.decompressobj(31).decompress(binary[found.start() : found.start() + 20_000])
        if b"k8s.io.kubelet.pkg.apis.dra.v1.Claim" in plain:
            yield plain


@cache
def _methods(kubelet):
    pool = descriptor_pool.DescriptorPool()
    for each in _descriptors_in(kubelet.read_bytes()):
        file = descriptor_pb2.FileDescriptorProto.FromString(each)
        file.ClearField("dependency")  # which has only the compiler's options
        pool.Add(file)
    return {m.name: m for service in SERVICES for m in pool.FindServiceByName(service).methods}


class Kubelet:
    def __init__(self, cluster, machine, node, exits):
        self.cluster, self.machine, self.node = cluster, machine, node
        self.running, self.errors, self.edits, self.logs = {}, {}, {}, {}
        self.calls_unprepare, self._stop = True, threading.Event()
        self.register()
        (thread := threading.Thread(target=self._run, daemon=True)).start()
        exits.callback(thread.join)
        exits.callback(self._stop.set)

    def call(self, name, body, socket=None):
        method = _methods(self.cluster.programs / "kubelet")[name]
        takes, gives = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
        with grpc.insecure_channel(f"unix:{socket or self.endpoint}") as channel:
            ask = channel.unary_unary(
                f"/{method.containing_service.full_name}/{name}",
                takes.SerializeToString,
                gives.FromString,
            )
            answer = ask(json_format.ParseDict(body, takes()), timeout=30, wait_for_ready=True)
        return json_format.MessageToDict(answer, preserving_proto_field_name=True)

    def register(self):
        (socket,) = until(
            lambda: list((self.machine.folder / "plugins_registry").iterdir()), "the driver"
        )
        info = self.call("GetInfo", {}, socket)
        assert (info["type"], info["name"], info["supported_versions"]) == (
            "DRAPlugin",
            objects.DRIVER,
            ["v1.DRAPlugin"],
        )
        self.endpoint = info["endpoint"]
        self.call("NotifyRegistrationStatus", {"plugin_registered": True}, socket)

    def claims_of(self, pod):
        made = {
            each["name"]: each["resourceClaimName"]
            for each in pod["status"].get("resourceClaimStatuses", ())
        }
        names = (
            each.get("resourceClaimName") or made[each["name"]]
            for each in pod["spec"].get("resourceClaims", ())
        )
        claims = (
            self.cluster.call("GET", objects.claim_path(NAMESPACE, name))["metadata"]
            for name in names
        )
        return [{key: claim[key] for key in ("namespace", "name", "uid")} for claim in claims]

    def _edits(self, device):
        kind, _, name = device.partition("=")
        specs = (
            json.loads(path.read_text()) for path in (self.machine.folder / "cdi").glob("*.json")
        )
        return [
            d["containerEdits"]
            for s in specs
            if s["kind"] == kind
            for d in s["devices"]
            if d["name"] == name
        ]

    def _launch(self, pod):
        name, (container,), claims = (
            pod["metadata"]["name"],
            pod["spec"]["containers"],
            self.claims_of(pod),
        )
        answers = self.call("NodePrepareResources", {"claims": claims})["claims"] if claims else {}
        self.errors[name] = "".join(answers[claim["uid"]].get("error", "") for claim in claims)
        if self.errors[name]:
            return
        ids = [i for a in answers.values() for d in a["devices"] for i in d["cdi_device_ids"]]
        self.edits[name] = [
            e for i in ids for e in self._edits(i) if container["resources"].get("claims")
        ]
        # An image brings no driver and no socket: only the CDI spec can.
        variables = {
            k: v
            for k, v in self.machine.variables().items()
            if not k.startswith(("GPUFRAC_", "LD_"))
        }
        variables |= {each["name"]: each.get("value", "") for each in container.get("env", ())}
        variables |= dict(each.split("=", 1) for edits in self.edits[name] for each in edits["env"])
        apart = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"] * (os.geteuid() == 0)
        command = [*container.get("command", ()), *container.get("args", ())]
        settings = [f"{key}={value}" for key, value in variables.items()]
        process, self.logs[name] = self.machine.start(
            *apart, "env", "-i", *settings, *command, start_new_session=True
        )
        self.running[name] = process, claims, pod["metadata"]["uid"]
        self._report(pod, "Running", {"running": {}})

    def _report(self, pod, phase, state):
        container = {
            "name": pod["spec"]["containers"][0]["name"],
            "ready": phase == "Running",
            "state": state,
        }
        container |= {"image": "any", "imageID": "any", "restartCount": 0}
        status = {"phase": phase, "podIP": "127.0.0.1", "containerStatuses": [container]}
        self.cluster.call("PATCH", f"{PODS}/{pod['metadata']['name']}/status", {"status": status})

    def _sync(self):
        listed = self.cluster.call("GET", f"{PODS}?fieldSelector=spec.nodeName={self.node}")[
            "items"
        ]
        pods = {
            pod["metadata"]["uid"]: pod
            for pod in listed
            if "deletionTimestamp" not in pod["metadata"]
        }
        for name, (process, claims, uid) in list(self.running.items()):
            if uid not in pods or process.poll() is not None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                code = process.wait()
                answers = (
                    self.call("NodeUnprepareResources", {"claims": claims})
                    if claims and self.calls_unprepare
                    else {}
                )
                if any(answers.get("claims", {}).values()):
                    continue
                if uid in pods:
                    self._report(
                        pods.pop(uid),
                        "Failed" if code else "Succeeded",
                        {"terminated": {"exitCode": code}},
                    )
                del self.running[name]
        for pod in listed:
            name = pod["metadata"]["name"]
            if "deletionTimestamp" in pod["metadata"] and name not in self.running:
                self.cluster.call("DELETE", f"{PODS}/{name}?gracePeriodSeconds=0")
            elif (
                pod["metadata"]["uid"] in pods
                and pod["status"]["phase"] == "Pending"
                and name not in self.running
            ):
                self._launch(pod)

    def _run(self):
        while not self._stop.wait(0.1):
            with suppress(
                OSError, grpc.RpcError
            ):  # a test has stopped the API server, or the driver
                self._sync()
