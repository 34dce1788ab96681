"""A real control plane on loopback, with our chart installed and its commands running."""

import json
import shutil
import ssl
import subprocess
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

import pytest

from jupyter_gpufrac.kubernetes import objects
from jupyter_gpufrac.local.stack import free_port

from .waiting import until

DEPLOY = Path(__file__).parents[2] / "deploy"
NAMESPACE, ADMIN = "lab", "a-token-for-the-tests-own-cluster"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"


class Cluster:
    def __init__(self, head, programs, gate=True):
        if not shutil.which("kube-apiserver", path=programs):
            pytest.skip("needs etcd, helm and Kubernetes on PATH, or --kubernetes")
        self.head, self.at = head, head.folder
        self.programs = Path(shutil.which("kube-apiserver", path=programs)).absolute().parent
        self.etcd, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self.port = free_port()
        self.url, self._gates = (
            f"https://127.0.0.1:{self.port}",
            f"--feature-gates=DRAConsumableCapacity={str(gate).lower()}",
        )
        self._start(
            *("etcd", f"--data-dir={self.at}/etcd", "--unsafe-no-fsync", "--log-level=error"),
            *(f"--listen-client-urls={self.etcd}", f"--advertise-client-urls={self.etcd}"),
            *(f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"),
            f"--initial-cluster=default={peers}",
        )
        certificate = [
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-subj",
            "/CN=tests",
            "-addext",
            "subjectAltName=IP:127.0.0.1",
        ]
        assert not head.run(
            "openssl", "req", *certificate, "-keyout", "key.pem", "-out", "cert.pem"
        ).returncode
        (self.at / "tokens.csv").write_text(f"{ADMIN},admin,admin,system:masters\n")
        context = ssl.create_default_context(cafile=self.at / "cert.pem")
        self._opener = build_opener(ProxyHandler({}), HTTPSHandler(context=context))
        self.start_api_server()
        self.config = self.kubeconfig("admin", ADMIN)
        self.call("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})

    def _start(self, name, *options):
        return self.head.start(self.programs / name, *options)[0]

    def start_api_server(self):
        key, certificate = self.at / "key.pem", self.at / "cert.pem"
        self.api_server = self._start(
            *(
                "kube-apiserver",
                f"--etcd-servers={self.etcd}",
                f"--secure-port={self.port}",
                self._gates,
            ),
            *(
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
            ),
            *(
                f"--tls-cert-file={certificate}",
                f"--tls-private-key-file={key}",
                f"--cert-dir={self.at}",
            ),
            *(
                f"--token-auth-file={self.at}/tokens.csv",
                "--authorization-mode=RBAC",
                "--allow-privileged",
            ),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            *("--service-account-issuer=tests", "--service-cluster-ip-range=10.0.0.0/24"),
            "--shutdown-watch-termination-grace-period=1s",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        )
        until(self._is_ready, "the API server")

    def _is_ready(self):
        try:
            return self.call("GET", "/readyz", raw=True)
        except OSError:
            return False

    def start_controllers(self):
        shared = (
            f"--kubeconfig={self.config}",
            "--secure-port=0",
            "--leader-elect=false",
            self._gates,
        )
        self._start("kube-scheduler", *shared)
        self._start(
            *("kube-controller-manager", *shared, f"--flex-volume-plugin-dir={self.at}/flex"),
            "--controllers=resourceclaim-controller,garbage-collector-controller,job-controller",
        )

    def call(self, method, path, body=None, token=ADMIN, raw=False):
        """None if it is not there."""
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {token}", "Content-Type": f"application/{kind}"}
        request = Request(
            self.url + path, body and json.dumps(body).encode(), headers, method=method
        )
        try:
            with self._opener.open(request, timeout=30) as response:
                return response.read().decode() if raw else json.load(response)
        except HTTPError as error:
            if error.code != 404:
                raise OSError(f"{error.code} {error.read().decode()}") from None

    def kubeconfig(self, name, token):
        cluster = {"server": self.url, "certificate-authority": str(self.at / "cert.pem")}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "tests", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [
                {
                    "name": "tests",
                    "context": {"cluster": "tests", "user": name, "namespace": NAMESPACE},
                }
            ],
            "current-context": "tests",
        }
        (path := self.at / f"{name}.kubeconfig").write_text(json.dumps(config))
        path.chmod(0o600)
        return str(path)

    def tool(self, name, *words, **options):
        home = {
            key: str(self.at)
            for key in ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME")
        }
        done = self.head.run(
            self.programs / name, f"--kubeconfig={self.config}", *words, added=home, **options
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def install(self, *values):
        self.tool(
            "helm",
            "upgrade",
            "--install",
            "gpufrac",
            DEPLOY / "helm/gpufrac",
            "--set=image=gpufrac",
            *values,
        )

    def token_of(self, account, node=None):
        spec = (
            {"boundObjectRef": {"apiVersion": "v1", "kind": "Node", "name": node}} if node else {}
        )
        path = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{account}/token"
        return self.call("POST", path, {"spec": spec})["status"]["token"]

    def run_as_charted(self, machine, kind, name, container, *more, node=None):
        """That container's command, under its service account."""
        pod = self.call("GET", f"/apis/apps/v1/namespaces/{NAMESPACE}/{kind}/{name}")["spec"][
            "template"
        ]["spec"]
        (command,) = [each["command"] for each in pod["containers"] if each["name"] == container]
        config = self.kubeconfig(f"{name}-{node}", self.token_of(pod["serviceAccountName"], node))
        words = [word.replace("$(NODE)", str(node)) for word in command]
        return machine.start(*words, *more, added={"KUBECONFIG": config}, stdin=subprocess.DEVNULL)

    def start_operator(self):
        self.operator, self.operator_log = self.run_as_charted(
            self.head, "deployments", "gpufrac-operator", "operator"
        )

    def add_node(self, name):
        room = {"cpu": "16", "memory": "64Gi", "pods": "100"}
        status = {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        self.call(
            "POST",
            "/api/v1/nodes",
            {"metadata": {"name": name, "labels": {"name": name}}, "status": status},
        )

    def start_driver(self, machine, name, resync=0.5):
        (machine.folder / "plugins_registry").mkdir(exist_ok=True)
        own = (
            f"--kubelet-dir={machine.folder}",
            f"--cdi-dir={machine.folder}/cdi",
            f"--resync={resync}",
        )
        return self.run_as_charted(machine, "daemonsets", "gpufrac-node", "driver", *own, node=name)

    def offered(self, node):
        return objects.quantity(
            self.call("GET", f"/api/v1/nodes/{node}")["status"]["allocatable"].get(objects.LOAN, 0)
        )

    def slices(self):
        return self.call("GET", f"{objects.RESOURCES}/resourceslices")["items"]

    def share(self, name, **spec):
        body = {
            "apiVersion": "gpufrac.io/v1alpha1",
            "kind": "GPUShare",
            "metadata": {"name": name},
            "spec": spec,
        }
        return until(lambda: self.call("POST", objects.share_path(NAMESPACE), body), "the CRD")

    def status(self, share):
        return self.call("GET", objects.share_path(NAMESPACE, share)).get("status", {})

    def pod(self, name):
        return self.call("GET", f"{PODS}/{name}")
