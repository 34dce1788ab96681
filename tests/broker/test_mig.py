"""The broker on cards in MIG mode, seen from NVML."""

import json
import os
import sys
from pathlib import Path

import pytest

from jupyter_gpufrac.broker.reconcile import MANY_CLAIMS
from jupyter_gpufrac.errors import BadInput, Unavailable
from tests.support.broker import Claim, Job
from tests.support.waiting import becomes, until

pytestmark = pytest.mark.gpus("a100-40gb:mig")
MiB = 2**20
# Says where it is, and stays there until the file of that name appears.
STAY = """
import os, sys, time
from tour_gpu import Gpu
gpu = Gpu()
print(os.environ["GPUFRAC_GPUS"], gpu.memory()[1] >> 20, flush=True)
while not os.path.exists(sys.argv[1]): time.sleep(0.02)
"""


@pytest.fixture
def admin(machine):
    return machine.program().load("mig.py")


def stay(broker, until_file, *options):
    done = broker.machine.gpufrac("submit", *options, "--", "python", "-c", STAY, until_file)
    assert done.returncode == 0, done.stderr
    return Job(broker, done.stdout.strip())


def runs(job, count=1):
    """The memory that it has seen in each run so far, once there have been so many."""
    until(lambda: job.output.count("MIG-") >= count and job.output.endswith("\n"), job.output)
    return [int(line.split()[1]) for line in job.output.splitlines() if line.startswith("MIG-")]


def named(broker, profile):
    return Claim(broker, broker.client.create_claim(mig=profile))


def end(broker, key):
    broker.client.release_claim(key)


def instances(broker, gpu=0):
    found = broker.client.status()["gpus"][gpu]["mig"]["instances"]
    return [(each["profile"], each["start"], each["state"]) for each in found]


@pytest.mark.thorough
def test_a_4g_job_runs_once_a_restartable_1g_job_has_been_moved(machine, admin):
    broker = machine.broker()
    broker.claim(None, mig="3g.20gb", key="right half")
    small = stay(broker, "small", "--mig", "1g.5gb", "--restartable")
    assert runs(small) == [4864]
    end(broker, "right half")
    big = stay(broker, "big", "--mig", "4g.20gb")
    assert (runs(big), runs(small, 2)) == ([19968], [4864, 4864])
    (left, right) = admin("layout()")
    assert left == [0, 4, 1]
    assert right[0] >= 4
    (machine.folder / "small").touch(), (machine.folder / "big").touch()
    assert (big.wait(), small.wait()) == (0, 0)
    assert broker.client.job(small.id)["restarts"] == 1


def test_a_job_that_cannot_restart_is_waited_for_and_idle_instances_are_reused(machine, admin):
    broker = machine.broker()
    first = stay(broker, "first", "--mig", "7g.40gb")
    runs(first)
    again, other = (stay(broker, "rest", "--mig", name) for name in ("7g.40gb", "1g.5gb"))
    assert "No MIG instance of its size is free" in broker.client.job(other.id)["reason"]
    uuids = admin("uuids()")
    (machine.folder / "first").touch()
    runs(again)
    assert (first.wait(), admin("uuids()")) == (0, uuids)
    (machine.folder / "rest").touch()
    assert (again.wait(), other.wait(), runs(other)) == (0, 0, [4864])
    assert [state for *_, state in instances(broker)] == ["free"]


def test_a_notebooks_empty_instance_is_lent_and_comes_back(machine):
    broker = machine.broker()
    claim = named(broker, "7g.40gb")
    firm, job = (stay(broker, "end", "--gpu", "0.5", *o) for o in ([], ["--restartable"]))
    assert (firm.state, broker.client.job(job.id)["mig_profile"]) == ("queued", "3g.20gb")
    broker.client.cancel(job.id)
    job = stay(broker, "end", "--gpu", "1", "--restartable")
    assert runs(job) == [40192]
    assert claim["instance"]["lent"]
    assert broker.client.status()["gpus"][0]["memory_split"]["lent"] == 40192 * MiB
    kernel = claim.program()
    kernel.fill("8 * MiB")
    assert list(machine.on_card()) == [kernel.pid]
    job.becomes("queued")
    with pytest.raises(Unavailable, match="MIG instance cannot be parked"):
        claim.park()
    with pytest.raises(Unavailable, match="cannot be resized"):
        claim.resize(size=0.1)
    kernel.kill()
    assert runs(job, 2) == [40192, 40192]
    assert firm.state == "queued"


def test_a_notebook_displaces_a_borrower_and_nobody_displaces_a_notebook(machine):
    broker = machine.broker()
    job = stay(broker, "end", "--mig", "7g.40gb", "--restartable")
    runs(job)
    kernel = named(broker, "4g.20gb").program()
    checksum = kernel.fill("8 * MiB")
    assert job.state == "queued"
    with pytest.raises(Unavailable, match=r"no room for .* 7g.40gb, only for 1g.5gb.* 3g.20gb\."):
        named(broker, "7g.40gb")
    assert runs(stay(broker, "end", "--mig", "3g.20gb")) == [19968]  # it is not held up for good
    assert kernel("data.checksum()") == checksum


def test_the_admins_instances_are_used_and_never_destroyed(machine, admin):
    theirs = admin("make(3, 4)")
    admin("split = gpu_instance(2, 0); compute_instance(split, 1); compute_instance(split, 1)")
    broker = machine.broker()
    whole = stay(broker, "end", "--mig", "7g.40gb")
    claims = [broker.claim("8GiB", isolated=True) for _ in range(2)]
    assert [claim["instance"]["profile"] for claim in claims] == ["1g.10gb", "3g.20gb"]
    assert claims[1].environment["CUDA_VISIBLE_DEVICES"] == theirs
    assert [state for *_, state in instances(broker)] == ["outside", "owned", "owned"]
    assert whole.state == "queued"
    assert admin("layout()") == [[0, 2, 2], [2, 2, 1], [4, 4, 1]]


def test_an_outsider_on_one_of_our_instances_is_worked_round(machine, admin):
    broker = machine.broker()
    first = broker.claim(None, mig="3g.20gb", key="first")
    outsider = machine.program({"CUDA_VISIBLE_DEVICES": first["instance"]["uuid"]})
    outsider("check(cuda.cuInit(0))")  # NVML does not list it, but the instance is in use
    end(broker, "first")
    claims = [named(broker, "2g.10gb") for _ in range(2)]
    assert "3g.20gb at slice 4 of GPU 0 could not be destroyed" in broker.log
    with pytest.raises(Unavailable, match="no room"):
        named(broker, "2g.10gb")
    assert sorted(claim["instance"]["start"] for claim in claims) == [0, 2]
    assert len(broker.claims()) == 2
    assert outsider("Gpu().memory()[1]") == 19968 * MiB


CALLS = [
    "nvmlComputeInstanceDestroy",
    "nvmlGpuInstanceDestroy",
    "nvmlDeviceCreateGpuInstanceWithPlacement",
    "nvmlGpuInstanceCreateComputeInstance",
]


@pytest.mark.parametrize("wanted", [pytest.param(True, marks=pytest.mark.thorough), False])
@pytest.mark.parametrize("call", CALLS)
def test_a_crash_before_any_call_leaks_nothing(machine, admin, call, wanted):
    broker = machine.broker()
    broker.claim(None, mig="7g.40gb", key="old"), end(broker, "old")
    fault = machine.fault(call, "hang")
    (machine.folder / "end").touch()
    job = stay(broker, "end", "--mig", "2g.10gb")
    fault.struck()
    if not wanted:
        broker.client.cancel(job.id)
        broker.client.events()  # which is read after all that was to be written
    broker.kill()
    fault.lift()
    broker.start()
    assert job.wait() == (0 if wanted else 1)
    becomes(lambda: all(computes == 1 for *_, computes in admin("layout()")), True)
    assert named(broker, "7g.40gb")["limit"] == 40192 * MiB
    assert admin("layout()") == [[0, 8, 1]]


def test_a_restart_keeps_claims_on_their_instances(machine):
    broker = machine.broker()
    claim = named(broker, "2g.10gb")
    kernel, instance = claim.program(), claim["instance"]
    checksum = kernel.fill("8 * MiB")
    broker.kill()
    assert kernel("code_of(cuda.cuMemAlloc(4096 * MiB))") == 0
    broker.start()
    becomes(lambda: (claim["instance"], claim["used"]), (instance, machine.on_card()[kernel.pid]))
    assert claim["used"] > 4096 * MiB
    assert kernel("data.checksum(), code_of(cuda.cuMemAllocManaged(MiB, 1))") == [checksum, 0]
    assert claim.program()("Gpu().memory()[1]") == 9856 * MiB
    assert not broker.client.status()["strays"]


@pytest.mark.gpus("a100-40gb:mig,1x512MiB")
def test_a_node_mixes_both_kinds(machine, admin):
    admin("make(1, 0)")  # a helper that saw every card would get this one alone
    broker = machine.broker()
    plain, isolated = broker.claim(0.5), broker.claim(0.5, isolated=True)
    assert (plain["card"]["index"], plain["instance"]) == (1, None)
    assert isolated["instance"]["profile"] == "3g.20gb"
    assert broker.claim("3GiB")["instance"]["profile"] == "1g.5gb"  # only MIG could hold it
    kernel = plain.program()
    checksum = kernel.fill("64 * MiB")
    plain.park()
    assert kernel("data.checksum()") == checksum
    assert admin("error_of(clear)") is None
    shown = machine.gpufrac("status").stdout
    assert "GPU 0, MIG:" in shown
    assert "MIG 3g.20gb" in shown
    assert "gpufrac_mig_instances" in broker.client.send("GET", "/metrics").decode()


@pytest.mark.gpus("2xa100-40gb:mig")
def test_draining_moves_a_restartable_job(machine):
    broker = machine.broker()
    job = stay(broker, "end", "--mig", "2g.10gb", "--restartable")
    runs(job)
    broker.client.drain("0")
    runs(job, 2)
    assert [state for *_, state in instances(broker, 1)] == ["borrowed"]


def test_a_login_waits_for_its_instance(machine):
    broker = machine.broker(login_profile={"mig_profile": "1g.10gb"})
    assert machine.program(broker.client.login_environment())("Gpu().memory()[1]") == 9856 * MiB


@pytest.mark.thorough
def test_amounts_are_rounded_up_and_the_user_is_told(machine):
    broker = machine.broker()
    for words, profile in [
        (["--gpu", "0.1", "--isolated"], "1g.5gb"),
        (["--gpu", "25%", "--compute", "0.25"], "2g.10gb"),
        (["--gpu", "10GiB"], "3g.20gb"),
    ]:
        done = machine.gpufrac("run", *words, "--", "true")
        assert (done.returncode, done.stderr) == (
            0,
            f"gpufrac: {words[1]} is rounded up to a MIG instance, {profile}.\n",
        )
    for words in (["--mig", "MIG 1G.5GB"], ["--gpu", "1g.5gb"]):
        assert machine.gpufrac("run", *words, "--", "true").stderr == ""
    assert json.loads(machine.gpufrac("jobs", "--json").stdout)[-1]["mig_profile"] == "1g.5gb"
    for words, cause in [
        (["--mig", "1g.6gb"], "Choose from 1g.5gb, 1g.10gb, 2g.10gb, 3g.20gb, 4g.20gb, 7g.40gb."),
        (["--mig", "small"], "no MIG profile 'small' on Simulated A100"),
        (["--mig", "1g.5gb", "--gpu", "0.1"], "not allowed with"),
        (["--mig", "1g.5gb", "--limit", "0.5"], "its own limit"),
        (["--gpu", "2"], "one instance"),
        (["--gpu", "50GiB"], "largest MIG instance"),
    ]:
        done = machine.gpufrac("submit", *words, "--", "true")
        assert done.returncode == 2
        assert cause in done.stderr
    with pytest.raises(BadInput, match="pool of their own"):
        broker.client.book(pool="default", group="class", start="now", seconds=60)


@pytest.mark.gpus("a100-40gb")
def test_isolation_without_mig_says_what_the_admin_must_do(machine, admin):
    broker = machine.broker()
    assert "nvidia-smi -i INDEX -mig 1" in machine.gpufrac("run", "--mig", "1g.5gb", "true").stderr
    assert admin("list(N.nvmlDeviceGetMigMode(card()))") == [0, 0]
    admin("N.nvmlDeviceSetMigMode(card(), 1)")
    until(lambda: "Restart the broker" in (broker.client.status()["gpus"][0]["problem"] or ""))


@pytest.mark.gpus("a100-40gb:mig,1x512MiB")
def test_a_broker_without_the_privilege_says_what_the_admin_must_do(machine):
    os.unlink(Path(machine.environment["GPUFRAC_SIM"], "mig-config"))
    broker = machine.broker()
    with pytest.raises(Unavailable, match=r"GPU 0 is in MIG mode, but .* run it as root"):
        broker.claim(0.25, isolated=True)
    assert broker.claim(0.25)["card"]["index"] == 1


def test_a_driver_that_refuses_every_instance_is_named_and_leaves_no_claim(machine):
    broker = machine.broker()
    machine.fault("nvmlDeviceCreateGpuInstanceWithPlacement", "error 4")
    with pytest.raises(
        Unavailable, match=r"could not be made: .* An administrator must run it as root"
    ):
        named(broker, "1g.5gb")
    assert broker.claims() == []


@pytest.mark.gpus("a100-40gb:mig,2GiB")
@pytest.mark.thorough
def test_instances_stay_the_brokers_own_while_another_gpu_is_served_in_a_hurry(machine):
    broker = machine.broker()
    for _ in range(MANY_CLAIMS):
        broker.claim(0.02)
    crowded = broker.claim(0.1)
    crowded.program().fill("120 * MiB")
    keeps_asking = "from tour_gpu import *\nGpu()\nwhile True: cuda.cuMemAlloc(100 * 2**20)"
    machine.start(sys.executable, "-c", keeps_asking, added=crowded.environment)
    for profile in ["4g.20gb", "7g.40gb"] * 10:
        claim = broker.claim(None, mig=profile, key="the only one")
        until(lambda claim=claim: claim["instance"]["uuid"], "an instance")
        made = broker.client.status()["gpus"][0]["mig"]["instances"]
        assert [(each["profile"], each["by_admin"]) for each in made] == [(profile, False)]
