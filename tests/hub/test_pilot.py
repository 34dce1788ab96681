import pytest

from tests.support.jupyter import Hub

pytestmark = [pytest.mark.thorough, pytest.mark.gpus("2x512MiB")]
UNDER = (
    "import os; os.environ.get('GPUFRAC_CLAIM') is not None, os.environ.get('CUDA_VISIBLE_DEVICES')"
)
PILOT = """
c.GPUFracMixin.gpu_pilot_groups = {"pilot"}
c.Spawner.environment["CUDA_VISIBLE_DEVICES"] = "0"
"""


def test_only_the_pilot_group_gets_shares_and_nobody_while_the_node_is_disabled(machine):
    broker = machine.broker(gpus=[1])
    hub = Hub(machine, [{"slug": "half", "gpu_guarantee": 0.5}], PILOT)
    hub.add_to_group("pilot", "first", "second")
    for user in ("first", "other"):
        hub.spawn(user)
    (claim,) = broker.claims()
    assert hub.kernel("first").run(UNDER) == repr((True, "0"))
    assert hub.kernel("first").run("import os; os.environ['GPUFRAC_GPUS']") == repr(claim["gpu"])
    assert hub.kernel("other").run(UNDER) == repr((False, "0"))
    broker.client.disable()
    broker.kill()
    hub.spawn("second")
    assert hub.kernel("second").run(UNDER) == repr((False, "0"))
