"""The hub, or a notebook's server, is killed at each step of that notebook's handoff."""

import psutil
import pytest

from tests.support.jupyter import IDENTITY, Hub, fill, pid_of
from tests.support.waiting import becomes, until

PROFILES = [{"slug": "half", "gpu_guarantee": 0.5}]


@pytest.mark.thorough
@pytest.mark.parametrize("step", ["Lock", "Checkpoint", "Restore", "Unlock"])
@pytest.mark.parametrize("who", ["hub", "server"])
def test_a_death_during_a_move_loses_nothing_else(machine, who, step):
    broker, hub = machine.broker(idle_after=0.5), Hub(machine, PROFILES)
    hub.spawn("student")
    kernel = hub.kernel("student")
    identity = fill(kernel, 0.35 * machine.total)
    server = psutil.Process(pid_of(kernel)).parent()
    fault = machine.fault(f"in-{step}", "hang")
    job = broker.train()
    if step in ("Restore", "Unlock"):
        job.working()
        kernel.begin("gpu.wait()")
    fault.struck()
    (hub.process if who == "hub" else server).kill()
    fault.lift()

    if who == "hub":
        hub.process.wait()
        hub.start()
        until(lambda: hub.servers("student")[""]["ready"] and hub.routes("student"))
        kernel.connect()
        assert kernel.run(IDENTITY) == identity
        hub.stop_server("student")
    assert job.finishes_right()
    becomes(lambda: (broker.client.status()["claims"], machine.on_card()), ([], {}))
    assert (broker.client.status()["gpus"][0]["problem"], "Traceback" in broker.log) == (
        None,
        False,
    )
