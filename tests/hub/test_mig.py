import pytest

from tests.support.jupyter import Hub
from tests.support.waiting import becomes

PROFILES = [
    {"slug": "part", "gpu_guarantee": 0.4, "isolated": True},
    {"slug": "whole", "mig_profile": "7g.40gb"},
    {"slug": "wrong", "mig_profile": "9g.99gb"},
]


@pytest.mark.gpus("a100-40gb:mig,1x512MiB")
@pytest.mark.thorough
def test_a_spawn_gets_its_own_instance_sees_only_that_and_frees_it(machine):
    broker, hub = machine.broker(), Hub(machine, PROFILES)
    hub.spawn("student", {"gpu_profile": "part"})
    kernel = hub.kernel("student")
    kernel.run("from tour_gpu import *; from cuda.bindings import driver; gpu = Gpu()")
    assert kernel.run("gpu.memory()[1] >> 20, driver.cuDeviceGetCount()[1]") == "(19968, 1)"
    assert kernel.run("int(driver.cuMemAlloc(20 << 30)[0])") == "2"
    assert "cannot be parked" in kernel.run("%gpufrac")
    assert "no room for a MIG instance" in hub.refusal("other", {"gpu_profile": "whole"})[1]
    assert "Choose from 1g.5gb" in hub.refusal("other", {"gpu_profile": "wrong"})[1]
    hub.stop_server("student")
    becomes(lambda: (broker.claims(), machine.on_card()), ([], {}))
    hub.spawn("other", {"gpu_profile": "whole"})
    assert machine.program().load("mig.py")("layout()") == [[0, 8, 1]]
