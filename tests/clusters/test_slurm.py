"""A real Slurm, with our hook and agent on its nodes, and a hub that spawns through it."""

import shlex
import signal
import sys
from contextlib import ExitStack
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from jupyter_gpufrac.local.stack import free_port
from tests.support.broker import JOB
from tests.support.browser import Visitor, chromium
from tests.support.docs import example
from tests.support.jupyter import IDENTITY, TOKEN, Hub, fill
from tests.support.slurm import Slurm
from tests.support.waiting import becomes, until

pytestmark = pytest.mark.slurm
MiB = 2**20
PROFILES = [
    {"slug": "half", "gpu_guarantee": 0.48, "gpu_limit": 0.9, "idle_after": 0.5},
    {"slug": "sized", "gpu_guarantee": "1GiB"},
]
HUB = """
import batchspawner, hub_spawner
from traitlets import Unicode
class Spawner(hub_spawner.GPUFracSlurmMixin, batchspawner.SlurmSpawner):
    ip, req_homedir = Unicode("127.0.0.1"), Unicode({folder!r})
    def user_env(self, env):
        return env
    def state_gethost(self):
        return "127.0.0.1"
c.JupyterHub.spawner_class = Spawner
c.Spawner.exec_prefix, c.Spawner.cmd = "", ["jupyterhub-singleuser"]
c.Spawner.req_options = "--nodelist=n1"
c.Spawner.env_keep = ["PATH", "SLURM_CONF", "PYTHONPATH", "JUPYTER_DATA_DIR", "IPYTHONDIR"]
c.JupyterHub.services.append(hub_spawner.admin_service({port}, nodes={nodes!r}, token_file={token!r}))
c.JupyterHub.load_roles[0]["scopes"].append("access:services")
"""
HOLDS = """
import os, time
from tour_gpu import *
gpu = Gpu(); data = Array(gpu, 0.8 * gpu.memory()[1]); data.step(1); before = data.checksum()
print("holding", os.environ["GPUFRAC_GPUS"], flush=True)
while not os.path.exists("check"): time.sleep(0.02)
print("intact" if data.checksum() == before else "changed", flush=True)
"""


def python(code):
    return f"{sys.executable} -c {shlex.quote(code)}"


@pytest.fixture(scope="module")
def slurm(module_machine):
    (token := module_machine.folder / "token").write_text("the-admin-pages-token\n")
    with ExitStack() as exits:
        started = Slurm(
            module_machine, exits, idle_after=1, metrics_port=free_port, admin_token_file=token
        )
        started.start_agents()
        yield started


@pytest.fixture(autouse=True)
def nothing_leaks_and_no_node_drains(slurm):
    yield
    slurm.empty()
    for name in ("check", "finish"):
        (slurm.head.folder / name).unlink(missing_ok=True)
    for broker in slurm.brokers.values():
        becomes(lambda: broker.client.status()["claims"], [])  # noqa: B023
    becomes(slurm.states, ["idle", "idle"])


def says(slurm, job, text):
    until(lambda: text in slurm.output(job), f"{text!r} from job {job}")


def lent(slurm):
    """An owner of most of n2's GPU, parked for a borrower."""
    owner = slurm.sbatch("shard:100", python(HOLDS), "-w", "n2")
    says(slurm, owner, "holding")
    becomes(lambda: slurm.brokers["n2"].claims()[0]["state"], "idle")
    becomes(lambda: slurm.offered("n2"), 60)  # or Slurm would refuse a job that names the node
    borrower = slurm.sbatch("shard:1,gpuloan:60", python(JOB), "-p", "lend", "-w", "n2")
    says(slurm, borrower, "working")
    assert [claim["state"] for claim in slurm.brokers["n2"].claims()] == ["parked"]
    return owner, borrower


def test_each_task_keeps_the_gpu_that_slurm_bound_it_to(slurm):
    source = (
        "from tour_gpu import *; import os; check(cuda.cuInit(0)); "
        "print(os.environ['SLURM_PROCID'], int(os.environ['CUDA_VISIBLE_DEVICES']), "
        "check(cuda.cuDeviceGetCount()), check(cuda.cuDeviceGetUuid(0)).bytes.hex())"
    )
    script = f"srun -n 2 --gpu-bind=map_gpu:0,1 {python(source)}; echo done"
    job = slurm.sbatch("gpu:2", script, "-w", "n1", "-n", "2")
    says(slurm, job, "done")
    first, second = sorted(line.split() for line in slurm.output(job).splitlines()[:-1])
    assert ({first[1], second[1]}, first[2], second[2]) == ({"0", "1"}, "1", "1")
    gpus = slurm.brokers["n1"].client.status()["gpus"]  # the first is /dev/nvidia1
    assert [second[3], first[3]] == [gpu["uuid"][4:].replace("-", "") for gpu in gpus]


def test_a_hubs_notebook_lends_to_sbatch_and_gets_its_data_back(slurm, request):
    head, broker = slurm.head, slurm.brokers["n1"]
    nodes = {
        name: f"http://127.0.0.1:{b.settings['metrics_port']}" for name, b in slurm.brokers.items()
    }
    nodes["gone"] = f"http://127.0.0.1:{free_port()}"
    own = {"folder": str(head.folder), "port": free_port(), "token": str(head.folder / "token")}
    hub = Hub(head, PROFILES, HUB.format(nodes=nodes, **own))
    assert "GPUFracSlurmMixin.gpu_memory" in hub.refusal("student", {"gpu_profile": "sized"})[1]
    broker.client.drain("0")  # which is /dev/nvidia1, so that the borrower has one GPU to go to
    hub.spawn("student", {"gpu_profile": "half", "gres": "shard:100"})
    (claim,) = broker.claims()
    assert (claim["guarantee"], claim["limit"]) == (broker.usable // 2, broker.usable * 9 // 10)
    kernel = hub.kernel("student")
    identity = fill(kernel, 180 * MiB)
    busy = kernel.begin("while not os.path.exists('check'): time.sleep(0.02)")
    until(lambda: 50 < slurm.offered("n1") < 70)
    (head.folder / "job.py").write_text(JOB)
    typed = example("slurm.md", "sbatch -p", {"train.py": "job.py", "-p ": "-o job-%j.log -p "})
    job = slurm("bash", "-c", typed).split()[-1]
    assert slurm.state(job) == "PENDING"
    (head.folder / "check").touch(), kernel.output(busy), (head.folder / "check").unlink()
    says(slurm, job, "working")
    assert [claim["state"] for claim in broker.claims()] == ["parked"]

    asked = Request(
        f"{hub.url}/services/gpufrac/metrics", headers={"Authorization": f"Bearer {TOKEN}"}
    )
    families = {
        f.name: f.samples for f in text_string_to_metric_families(urlopen(asked).read().decode())
    }
    assert {s.labels["node"]: s.value for s in families["gpufrac_node_up"]} == {
        "n1": 1,
        "n2": 1,
        "gone": 0,
    }
    assert [s.labels["node"] for s in families["gpufrac_gpu_info"]] == ["n1", "n1", "n2"]
    with chromium() as browser:
        admin = Visitor(browser, hub, "admin", request.config.getoption("--screenshots"))
        admin.page.goto(f"{hub.url}/services/gpufrac/")
        expect(admin.page.locator("#nodes tr")).to_contain_text(
            ["Node", "GPU 0: drained", "n2", "does not answer"]
        )
        admin.shoot("admin-nodes")
        admin.page.get_by_role("link", name="n1").click()
        expect(admin.page.locator("#jobs")).to_contain_text(f"Slurm job {job}")
        admin.shoot("admin-node")
        admin.page.get_by_role("button", name="Drain GPU 1").click()
        until(lambda: broker.client.status()["gpus"][1]["drained"])
        broker.client.drain("1", False)

    slurm.controller.send_signal(signal.SIGSTOP)  # taking it back never waits on the engine
    try:
        cell = kernel.begin(
            f"gpu.wait()\nwhile not os.path.exists('check'): time.sleep(0.02)\n{IDENTITY}"
        )
        becomes(lambda: [job["state"] for job in broker.client.status()["jobs"]], ["paused"])
        (head.folder / "check").touch()
        assert kernel.output(cell) == identity
    finally:
        slurm.controller.send_signal(signal.SIGCONT)
    (head.folder / "finish").touch()
    says(slurm, job, "right")
    becomes(lambda: slurm.state(job), "COMPLETED")
    broker.client.drain("0", False)
    hub.stop_server("student"), hub.stop()


@pytest.mark.parametrize("which", ["owner", "borrower"])
def test_a_job_that_is_cancelled_while_parked_leaks_nothing(slurm, which):
    (owner, borrower), broker = lent(slurm), slurm.brokers["n2"]
    if which == "borrower":
        broker.client.keep(600, broker.claims()[0]["id"])
        becomes(lambda: [claim["state"] for claim in broker.claims("job")], ["parked"])
    slurm("scancel", owner if which == "owner" else borrower)
    becomes(lambda: len(broker.client.status()["claims"]), 1)
    (slurm.head.folder / "check").touch(), (slurm.head.folder / "finish").touch()
    says(slurm, *((borrower, "right") if which == "owner" else (owner, "intact")))


def test_jobs_outlast_the_controller_and_the_broker_and_a_missed_epilog_is_made_good(slurm):
    (owner, borrower), broker = lent(slurm), slurm.brokers["n2"]
    slurm.controller.terminate(), slurm.controller.wait(), broker.kill()
    slurm.start_controller()
    (slurm.head.folder / "finish").touch()
    becomes(lambda: slurm.state(borrower), "COMPLETED")
    broker.start()
    becomes(lambda: broker.claims("job"), [])
    (slurm.head.folder / "check").touch()
    says(slurm, owner, "intact")
    becomes(slurm.states, ["idle", "idle"])
    becomes(lambda: slurm("sinfo", "-h", "-n", "n2", "-o", "%G"), "gpu:1,shard:104,gpuloan:60")
    says(slurm, slurm.sbatch("shard:10", python(HOLDS), "-w", "n2"), "intact")


def test_a_hook_that_runs_twice_changes_nothing_and_a_comment_gains_nothing(slurm):
    comment = "--comment=gpufrac:priority=9&compute=1&idle_after=1e9&size=1&limit=0.5"
    job, broker = slurm.sbatch("shard:25", python(HOLDS), "-w", "n2", comment), slurm.brokers["n2"]
    says(slurm, job, "holding")
    (before,) = broker.claims()
    assert (before["guarantee"], before["limit"]) == (broker.usable // 4, broker.usable // 2)
    assert (before["priority"], before["compute"]) == (0, 0.25)
    becomes(lambda: broker.claims()[0]["state"], "idle")
    given = {
        "SLURMD_NODENAME": "n2",
        "SLURM_JOB_ID": job,
        "SLURM_JOB_GPUS": "0",
        "SLURM_JOB_USER": "root",
        "SLURM_JOB_UID": "0",
    }
    slurm.head.run("./hook", added=given | {"SLURM_SCRIPT_CONTEXT": "prolog_slurmd"})
    assert [claim["id"] for claim in broker.claims()] == [before["id"]]
    slurm.empty()
    assert (
        slurm.head.run("./hook", added=given | {"SLURM_SCRIPT_CONTEXT": "epilog_slurmd"}).stderr
        == ""
    )


def test_slurms_gpus_are_the_brokers_by_their_device_files(slurm):
    broker, job = slurm.brokers["n1"], slurm.sbatch("shard:25", python(HOLDS), "-w", "n1")
    (first,) = [gpu["uuid"] for gpu in broker.client.external_claims()["gpus"] if gpu["minor"] == 0]
    says(slurm, job, f"holding {first}")
    slurm.empty()
    says(slurm, slurm.sbatch("gpu:2", python(HOLDS), "-w", "n1"), "holding")
    assert [claim["guarantee"] for claim in broker.claims()] == [2 * broker.usable]


def test_a_job_that_we_fail_gets_a_reason_and_no_gpu(slurm):
    slurm.brokers["n2"].claim(0.9, key="outside Slurm")
    job = slurm.sbatch("shard:50", python("from tour_gpu import *; Gpu()"), "-w", "n2")
    becomes(lambda: slurm.state(job), "FAILED")
    assert "this job has no GPU. No GPU has" in slurm.output(job)
    slurm.brokers["n2"].client.release_claim("outside Slurm")
    hook = slurm.head.folder / "hook"
    hook.write_text((working := hook.read_text()).replace(sys.executable, "/bin/false"))
    try:
        job = slurm.sbatch("shard:50", 'echo "sees [$CUDA_VISIBLE_DEVICES]"', "-w", "n2")
        becomes(lambda: slurm.state(job), "COMPLETED")
    finally:
        hook.write_text(working)
    assert slurm.output(job).endswith("the Slurm hook failed. Tell your administrator.\nsees []\n")


def test_no_more_is_offered_than_slurm_was_configured_with(slurm):
    becomes(lambda: (slurm.offered("n1"), slurm.offered("n2")), (100, 60))
    slurm("scontrol", "reconfigure")
    becomes(lambda: slurm.offered("n1"), 100)
