"""A node that runs release 1 is upgraded in place, while people are using it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import jupyter_gpufrac
from tests.support.docs import REPOSITORY
from tests.support.jupyter import IDENTITY, Hub, fill
from tests.support.waiting import becomes

RELEASE = "4e1c87f"
PACKAGES = ("jupyter_gpufrac", "hub_spawner")
PROFILES = [{"slug": "half", "gpu_guarantee": 0.45}]
IS_THE_RELEASE = "import sys; not hasattr(sys.modules['_gpufrac.client'].Client, 'resume_if_slow')"

pytestmark = pytest.mark.thorough


@pytest.fixture
def site(machine, tmp_path):
    """The folder in which the release is installed. It comes first on every program's path."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout does not have the release's commit")
    subprocess.run(["tar", "x", "-C", tmp_path], input=archive.stdout, check=True)
    subprocess.run([sys.executable, tmp_path / "hatch_build.py"], check=True)
    for package in PACKAGES:
        shutil.move(tmp_path / package, machine.folder / "site")
    return machine.folder / "site"


def upgrade(site):
    """Remove the old files and write the new ones, as pip does."""
    for package in PACKAGES:
        shutil.rmtree(site / package)
        shutil.copytree(Path(jupyter_gpufrac.__file__).parent.with_name(package), site / package)


def test_kernels_jobs_servers_and_the_hub_of_the_release_go_on_after_an_upgrade(machine, site):
    broker = machine.broker(idle_after=600)
    hub = Hub(machine, PROFILES, f"c.Spawner.environment['PYTHONPATH'] = {str(site)!r}")
    hub.spawn("parked"), hub.spawn("busy")
    parked, busy = hub.kernel("parked"), hub.kernel("busy")
    identity = fill(parked, 0.3 * machine.total)
    parked.run("%gpufrac")
    assert parked.run(IS_THE_RELEASE) == "True"
    assert broker.submit(0.05, "sh", "-c", "echo first; exit 3").wait() == 3
    assert "Parked" in parked.run("%gpufrac park")
    job = broker.train(0.8)
    job.working()
    fill(busy, 0.3 * machine.total)
    job.becomes("paused")

    upgrade(site)
    early = broker.submit(0.05, "true")  # the old broker starts it, with the new files
    assert early.wait() == 0
    for command in ("status", "jobs", "top"):  # the new commands, and still the old broker
        shown = machine.gpufrac(command)
        assert (shown.returncode, "paused" in shown.stdout) == (0, True), shown.stderr
    events = broker.client.events()
    broker.restart()
    assert broker.client.events()[-len(events) :] == [
        event | {"why": "", "for_user": None} for event in events
    ]
    assert (broker.client.job("1")["exit_code"], broker.client.logs("1")) == (3, b"first\n")

    becomes(lambda: sorted(claim["state"] for claim in broker.claims()), ["active", "parked"])
    assert job.state == "paused"
    assert parked.run(IDENTITY) == identity
    # These load new modules into kernels that have loaded some old ones, or none.
    parked.run("sys.modules['cupy'] = type(sys)('cupy'); from _gpufrac.kernel import caches")
    parked.run("from _gpufrac.kernel import out_of_memory")
    assert "guarantee" in busy.run("%gpufrac")

    fresh = hub.kernel("parked")
    assert fresh.run("'/gate/' in open('/proc/self/maps').read()") == "True"
    assert "guarantee" in fresh.run("%gpufrac")
    fresh_identity = fill(fresh, 0.05 * machine.total)
    hub.stop_server("busy")
    fresh.run("%gpufrac park"), parked.run("%gpufrac park")
    assert job.finishes_right()
    assert (parked.run(IDENTITY), fresh.run(IDENTITY)) == (identity, fresh_identity)
    hub.spawn("late")
    assert fill(hub.kernel("late"), 0.1 * machine.total)
