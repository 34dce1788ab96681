"""The recipe for the real DockerSpawner. Each server has its own pid and mount namespaces."""

import os

import pytest

from jupyter_gpufrac.local.jupyter_api import call
from tests.support.box import REPOSITORY
from tests.support.engine import engine
from tests.support.jupyter import IDENTITY, TOKEN, Hub, fill
from tests.support.waiting import becomes, until

pytestmark = [pytest.mark.thorough, pytest.mark.skipif(os.geteuid() != 0, reason="needs root")]
RECIPE = f"load_subconfig({str(REPOSITORY / 'deploy/dockerspawner_config.py')!r})\n"


def test_named_servers_in_containers_are_lent_and_woken_each_on_its_own(machine):
    machine.socket = machine.environment["GPUFRAC_SOCKET"] = str(machine.folder / "run/broker.sock")
    broker = machine.broker()
    with engine(machine, [broker.state_dir, machine.folder / "run"]) as (address, containers):
        machine.environment["DOCKER_HOST"] = address
        hub = Hub(machine, [{"slug": "half", "gpu_guarantee": 0.5}], RECIPE)
        for name in ("", "second"):
            hub.spawn("student", name=name)
        busy, idle = (hub.kernel("student", name) for name in ("", "second"))
        identities = [fill(kernel, 200 * 2**20) for kernel in (busy, idle)]
        first, second = broker.claims()
        (request,) = containers["jupyter-student"].config["HostConfig"]["DeviceRequests"]
        assert request["DeviceIDs"] == [first["gpu"]]
        inner = int(busy.run("os.getpid()"))
        assert first["processes"][0]["pid"] != inner
        assert "Use `gpufrac run`" in busy.run("%gpufrac submit --gpu 0.1 true")

        cell = busy.begin("while not os.path.exists('enough'): gpu.spin(0.01), gpu.wait()")
        becomes(lambda: [claim["state"] for claim in broker.claims()], ["active", "idle"])
        broker.restart()
        becomes(lambda: broker.claims()[0]["processes"][0]["kernel"], inner)
        job = broker.train(0.5)
        job.working()
        assert [claim["state"] for claim in broker.claims()] == ["active", "parked"]
        (machine.folder / "enough").touch()
        busy.output(cell)
        assert [kernel.run(IDENTITY) for kernel in (busy, idle)] == identities
        assert job.finishes_right()

        call(f"{hub.url}/user/student/gpufrac/api/park", TOKEN, "POST", {"kernel_id": busy.id})
        assert broker.claims()[0]["state"] == "parked"
        hub.stop_server("student")
        until(lambda: [claim["id"] for claim in broker.claims()] == [second["id"]])


def test_a_container_that_would_be_kept_is_refused_before_any_claim(machine):
    broker = machine.broker()
    hub = Hub(
        machine, [{"slug": "half", "gpu_guarantee": 0.5}], f"{RECIPE}c.DockerSpawner.remove = False"
    )
    assert "Set remove = True" in hub.refusal("student")[1]
    assert broker.claims() == []
