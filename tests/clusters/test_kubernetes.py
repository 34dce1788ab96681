"""Our chart's commands, under its service accounts, with a real scheduler and a real KubeSpawner."""

import json
import os
import signal
import sys
from contextlib import ExitStack

import pytest
import yaml

from jupyter_gpufrac.kubernetes import objects
from jupyter_gpufrac.local.stack import free_port
from tests.support.broker import JOB
from tests.support.docs import example
from tests.support.jupyter import IDENTITY, Hub, fill
from tests.support.kubelet import Kubelet
from tests.support.kubernetes import DEPLOY, NAMESPACE, PODS, Cluster
from tests.support.machine import Machine
from tests.support.waiting import becomes, until

pytestmark = pytest.mark.kubernetes
MiB = 2**20
VALUES = yaml.safe_load((DEPLOY / "zero-to-jupyterhub.yaml").read_text())
NODES = {"n1": "1x512MiB", "n2": "1x1GiB"}
# Fills its share, and says so whenever the file `check` appears.
HOLDS = """
import os, time
from tour_gpu import *
gpu = Gpu(); data = Array(gpu, 0.7 * gpu.memory()[1]); data.step(1); before = data.checksum()
print("holding", gpu.memory()[1] >> 20, flush=True)
while not os.path.exists("check"): time.sleep(0.02)
print("intact" if data.checksum() == before else "changed", flush=True)
time.sleep(600)
"""


@pytest.fixture(scope="module")
def cluster(module_machine, request):
    cluster = Cluster(module_machine, request.config.getoption("--kubernetes"))
    cluster.install()
    cluster.start_controllers(), cluster.start_operator()
    cluster.nodes, cluster.brokers, cluster.drivers, cluster.kubelets = {}, {}, {}, {}
    with ExitStack() as exits:
        for name, gpus in NODES.items():
            (module_machine.folder / name).mkdir()
            node = cluster.nodes[name] = Machine(module_machine.folder / name, gpus, exits)
            cluster.add_node(name)
            cluster.brokers[name] = node.broker(idle_after=1)
            cluster.drivers[name], _ = cluster.start_driver(node, name)
            cluster.kubelets[name] = Kubelet(cluster, node, name, exits)
        until(lambda: len(cluster.slices()) == 2 and cluster.offered("n1"))
        yield cluster


@pytest.fixture(autouse=True)
def nothing_leaks(request):
    yield
    if "cluster" in request.fixturenames:
        cluster = request.getfixturevalue("cluster")
        cluster.call(
            "DELETE", f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs?propagationPolicy=Background"
        )
        cluster.call("DELETE", PODS), cluster.call("DELETE", objects.share_path(NAMESPACE))
        for name, node in cluster.nodes.items():
            becomes(lambda: cluster.brokers[name].client.status()["claims"], [])  # noqa: B023
            becomes(lambda: list((node.folder / "cdi").glob("*")), [])  # noqa: B023
            (
                (node.folder / "check").unlink(missing_ok=True),
                (node.folder / "finish").unlink(missing_ok=True),
            )
        becomes(lambda: cluster.call("GET", PODS)["items"], [])


def pod_spec(code, claim, node="n1", limits=None):
    resources = {"claims": [{"name": "gpu"}], "limits": limits or {}}
    container = {
        "name": "main",
        "image": "any",
        "command": [sys.executable, "-c", code],
        "resources": resources,
    }
    spec = {
        "containers": [container],
        "resourceClaims": [{"name": "gpu", **claim}],
        "restartPolicy": "Never",
    }
    return spec | {"nodeSelector": {"name": node} if node else {}}


def owner(cluster, name, code=HOLDS, node="n1", **share):
    cluster.share(name, **share)
    cluster.call(
        "POST",
        PODS,
        {"metadata": {"name": name}, "spec": pod_spec(code, {"resourceClaimName": name}, node)},
    )


def loan_spec(size):
    spec = pod_spec(
        JOB, {"resourceClaimTemplateName": "gpufrac-loan"}, limits=size and {objects.LOAN: size}
    )
    return spec | {"priorityClassName": "gpufrac-borrower"}


def printed(cluster, prefix, text, node="n1"):
    def output():
        logs = cluster.kubelets[node].logs
        return "".join(logs[name].read_text() for name in list(logs) if name.startswith(prefix))

    until(lambda: text in output(), f"{text!r} from {prefix}: {cluster.kubelets[node].errors}")


def lent(cluster, name):
    """An owner of all of n1 that is parked for a borrower."""
    owner(cluster, name, request=1)
    printed(cluster, name, "holding")
    cluster.call("POST", PODS, {"metadata": {"name": f"for-{name}"}, "spec": loan_spec("400Mi")})
    printed(cluster, f"for-{name}", "working")
    assert [claim["state"] for claim in cluster.brokers["n1"].claims()] == ["parked"]


def comes_back(cluster, name):
    (cluster.nodes["n1"].folder / "check").touch()
    printed(cluster, name, "intact")


def test_a_hubs_notebook_lends_to_a_job_and_gets_its_data_back(cluster):
    head, broker, port = cluster.head, cluster.brokers["n1"], free_port()
    rules = [{"apiGroups": [""], "resources": ["pods", "events"], "verbs": ["*"]}]
    rbac = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{NAMESPACE}"
    cluster.call(
        "POST", f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts", {"metadata": {"name": "hub"}}
    )
    cluster.call("POST", f"{rbac}/roles", {"metadata": {"name": "hub"}, "rules": rules})
    binding = {
        "roleRef": {"kind": "Role", "name": "hub"},
        "subjects": [{"kind": "ServiceAccount", "name": "hub"}],
    }
    cluster.call("POST", f"{rbac}/rolebindings", {"metadata": {"name": "hub"}, **binding})
    head.environment |= {
        "KUBECONFIG": cluster.kubeconfig("hub", cluster.token_of("hub")),
        "KUBERNETES_SERVICE_HOST": None,
    }
    own = f"""
c.JupyterHub.services.pop()
c.KubeSpawner.namespace, c.KubeSpawner.port, c.KubeSpawner.ip = {NAMESPACE!r}, {port}, "127.0.0.1"
c.KubeSpawner.node_selector, c.KubeSpawner.mem_limit = {{"name": "n1"}}, "2G"
c.KubeSpawner.notebook_dir = ""
c.KubeSpawner.args.append("--allow-root")
"""
    profiles = [
        *VALUES["hub"]["config"]["GPUFracMixin"]["gpu_profiles"],
        {"slug": "huge", "gpu_guarantee": "9GiB"},
    ]
    hub = Hub(head, profiles, VALUES["hub"]["extraConfig"]["gpufrac"] + own)
    assert "more than the largest GPU" in hub.refusal("greedy", {"gpu_profile": "huge"})[1]
    hub.spawn("student", {"gpu_profile": "half"})
    name = "jupyter-student"
    assert cluster.pod(name)["spec"]["containers"][0]["resources"]["limits"] == {
        "memory": "2147483648"
    }
    (edits,) = cluster.kubelets["n1"].edits[name]
    variables = dict(each.split("=", 1) for each in edits["env"])
    needed = {
        os.path.dirname(variables[key].split(":")[0]) for key in ("LD_PRELOAD", "GPUFRAC_SOCKET")
    }
    assert needed <= {mount["hostPath"] for mount in edits["mounts"] if "ro" in mount["options"]}
    assert {"path": "/dev/nvidia0"} in edits["deviceNodes"]
    kernel = hub.kernel("student")
    identity = fill(kernel, 180 * MiB)
    assert kernel.run("gpu.memory()[1] >> 20") == str(broker.usable // MiB // 2)

    job = {"metadata": {"name": "train"}, "spec": {"template": {"spec": loan_spec("400Mi")}}}
    cluster.call("POST", f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs", job)
    printed(cluster, "train", "working")
    becomes(
        lambda: [cluster.status(name).get(key) for key in ("phase", "node", "state", "used")],
        ["Allocated", "n1", "parked", "0Mi"],
    )
    assert "parked" in cluster.tool("kubectl", "get", "gpushares")

    cluster.api_server.send_signal(signal.SIGSTOP)  # taking it back never waits on the engine
    try:
        cell = kernel.begin(
            f"gpu.wait()\nwhile not os.path.exists('check'): time.sleep(0.02)\n{IDENTITY}"
        )
        becomes(
            lambda: [(job["user"][:9], job["state"]) for job in broker.client.status()["jobs"]],
            [("lab/train", "paused")],
        )
        (cluster.nodes["n1"].folder / "check").touch()
        assert kernel.output(cell) == identity
    finally:
        cluster.api_server.send_signal(signal.SIGCONT)
    (cluster.nodes["n1"].folder / "finish").touch()
    printed(cluster, "train", "right")
    until(
        lambda: cluster.call("GET", f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs/train")[
            "status"
        ].get("succeeded")
    )
    hub.stop_server("student")
    becomes(lambda: cluster.call("GET", objects.share_path(NAMESPACE))["items"], [])
    hub.stop()


def test_a_fraction_is_of_whichever_gpu_it_gets_and_no_gpu_is_promised_twice(cluster):
    for name in ("a", "b", "c"):
        owner(cluster, name, node=None, request=0.6)
    until(lambda: sum(bool(cluster.status(name).get("guarantee")) for name in "abc") == 2)
    until(lambda: any("Unschedulable" in json.dumps(cluster.pod(name)["status"]) for name in "abc"))
    found = {status.get("node"): status.get("guarantee") for status in map(cluster.status, "abc")}
    sizes = {name: f"{int(0.6 * (b.usable // MiB))}Mi" for name, b in cluster.brokers.items()}
    assert found == {None: None, **sizes}


@pytest.mark.parametrize("which", ["owner", "borrower"])
def test_a_pod_that_is_deleted_while_parked_leaks_nothing(cluster, which):
    lent(cluster, which)
    broker = cluster.brokers["n1"]
    if which == "borrower":
        broker.client.keep(600, broker.claims()[0]["id"])
        becomes(lambda: [claim["state"] for claim in broker.claims("job")], ["parked"])
    cluster.call("DELETE", f"{PODS}/{'for-' * (which == 'borrower')}{which}")
    becomes(
        lambda: [c["kind"] for c in broker.client.status()["claims"]],
        ["job" if which == "owner" else "notebook"],
    )
    if which == "owner":
        becomes(lambda: cluster.status(which), {"phase": "Pending"})
    else:
        comes_back(cluster, which)


def test_a_call_that_arrives_twice_or_never_changes_nothing(cluster):
    owner(cluster, "twice", request="25%", limit=0.5, priority=9, compute=0.9)
    printed(cluster, "twice", "holding")
    kubelet, broker = cluster.kubelets["n1"], cluster.brokers["n1"]
    (before,), claims = broker.claims(), {"claims": kubelet.claims_of(cluster.pod("twice"))}
    assert (before["limit"], before["priority"], round(before["compute"], 2)) == (
        broker.usable // 2,
        0,
        0.25,
    )
    answers = [kubelet.call("NodePrepareResources", claims) for _ in range(2)]
    assert answers[0] == answers[1]
    assert f"nvidia.com/gpu={before['gpu']}" in json.dumps(answers[0])
    assert [claim["id"] for claim in broker.claims()] == [before["id"]]
    kubelet.calls_unprepare = False
    cluster.call("DELETE", f"{PODS}/twice")
    becomes(broker.claims, [])
    kubelet.calls_unprepare = True
    assert list(kubelet.call("NodeUnprepareResources", claims)["claims"].values()) == [{}]
    assert "has been deleted" in json.dumps(kubelet.call("NodePrepareResources", claims))


def test_a_parked_pod_outlasts_the_broker_the_driver_and_the_api_server(cluster):
    lent(cluster, "patient")
    broker, node = cluster.brokers["n1"], cluster.nodes["n1"]
    (
        broker.kill(),
        cluster.drivers["n1"].kill(),
        cluster.api_server.kill(),
        cluster.api_server.wait(),
    )
    broker.start(), cluster.start_api_server()
    cluster.call("DELETE", f"{objects.RESOURCES}/resourceslices")  # as a kubelet that restarts does
    cluster.drivers["n1"], _ = cluster.start_driver(node, "n1")
    comes_back(cluster, "patient")
    (node.folder / "finish").touch()
    printed(cluster, "for-patient", "right")
    becomes(lambda: len(cluster.slices()), 2)


def test_the_operator_catches_up_once_its_watch_has_expired(cluster):
    cluster.share("before", request=0.1)
    becomes(lambda: cluster.status("before"), {"phase": "Pending"})
    said = len(cluster.operator_log.read_text())
    cluster.operator.send_signal(signal.SIGSTOP)
    try:
        cluster.share("meanwhile", request=0.1)
        cluster.api_server.terminate(), cluster.api_server.wait()  # which ends watches cleanly
        cluster.start_api_server()  # and this one has no history
        cluster.call("DELETE", objects.claim_path(NAMESPACE, "before"))
    finally:
        cluster.operator.send_signal(signal.SIGCONT)
    until(
        lambda: all(
            cluster.call("GET", objects.claim_path(NAMESPACE, n)) for n in ("before", "meanwhile")
        )
    )
    assert "resourceclaims has expired" in cluster.operator_log.read_text()[said:]


def test_mistakes_are_named(cluster):
    for name, spec, cause in [
        ("word", {"request": "lots"}, "'lots' is not an amount"),
        ("above", {"request": "2Gi", "limit": "1Gi"}, "above its limit"),
        ("model", {"request": 0.5, "model": "h100"}, "No GPU here is a 'h100'"),
        ("mig", {"request": "1g.5gb"}, "MIG"),
    ]:
        cluster.share(name, **spec)
        status = until(lambda: cluster.status(name))  # noqa: B023
        assert status["phase"] == "Refused"
        assert cause in status["message"]
    cluster.call("POST", PODS, {"metadata": {"name": "vague"}, "spec": loan_spec(None)})
    assert "Add a limit such as gpufrac.io/loan" in until(
        lambda: cluster.kubelets["n1"].errors.get("vague")
    )


def test_neither_a_pods_root_nor_a_driver_has_more_rights_than_it_needs(cluster):
    code = "import os; os.system('gpufrac drain 0; echo tried'); import time; time.sleep(600)"
    owner(cluster, "root", code, request=0.1)
    printed(cluster, "root", "tried")
    printed(cluster, "root", "Only administrators can drain")
    token, patch = (
        cluster.token_of("gpufrac-node", "n1"),
        {"status": {"capacity": {objects.LOAN: "1"}}},
    )
    with pytest.raises(OSError, match="only of its own node"):
        cluster.call("PATCH", "/api/v1/nodes/n2/status", patch, token)
    for account in (token, cluster.token_of("gpufrac-operator")):
        for path in (PODS, f"/api/v1/namespaces/{NAMESPACE}/secrets/gpufrac-admin"):
            with pytest.raises(OSError, match="403"):
                cluster.call("GET", path, token=account)


def test_the_charts_broker_starts_and_an_upgrade_keeps_its_token(cluster, machine):
    def stored(kind, name):
        return cluster.call("GET", f"/api/v1/namespaces/{NAMESPACE}/{kind}/{name}")["data"]

    before = stored("secrets", "gpufrac-admin")
    cluster.install("--set=broker.idle_after=77")
    assert stored("secrets", "gpufrac-admin") == before
    (machine.folder / "broker.json").write_text(
        config := stored("configmaps", "gpufrac")["broker.json"]
    )
    (machine.folder / "token").write_text(before["token"])
    here = {
        "admin_token_file": "token",
        "metrics_ip": "127.0.0.1",
        "metrics_port": free_port(),
        "state_dir": "state",
    }
    command = ["broker", "--config=broker.json", *(f"--Broker.{k}={v}" for k, v in here.items())]
    _, log = machine.start("gpufrac", *command)
    until(lambda: "Listening" in log.read_text(), log.read_text())
    assert json.loads(config)["Broker"]["idle_after"] == 77


def test_a_cluster_without_the_feature_gate_is_told_its_name(machine, request):
    cluster = Cluster(machine, request.config.getoption("--kubernetes"), gate=False)
    cluster.install(), cluster.add_node("n1"), cluster.start_operator(), machine.broker()
    driver, log = cluster.start_driver(machine, "n1")
    assert driver.wait() == 1
    assert "DRAConsumableCapacity" in log.read_text()
    cluster.share("any", request=0.5)
    assert "DRAConsumableCapacity" in until(lambda: cluster.status("any"))["message"]
    assert cluster.slices() == cluster.call("GET", objects.claim_path(NAMESPACE))["items"] == []


def test_the_manuals_share_and_loan_are_placed(cluster):
    texts = example("kubernetes.md", "kind: GPUShare"), example("kubernetes.md", "kind: Job")
    text = "---\n".join(texts).replace("30Gi", "100Mi")
    text = text.replace("image: your-image,", "image: any, command: [sleep, '600'],")
    text = text.replace("image: your-image", "image: any\n          command: [sleep, '600']")
    cluster.tool("kubectl", "apply", "--filename=-", input=text)
    clients = [broker.client for broker in cluster.brokers.values()]
    becomes(
        lambda: sorted(c["kind"] for each in clients for c in each.status()["claims"]),
        ["job", "notebook"],
    )
