"""The handoff through a real hub, proxy, server, kernel and broker, seen from NVML."""

import pytest

from tests.support.jupyter import IDENTITY, Hub, fill, pid_of
from tests.support.waiting import becomes

PROFILES = [{"slug": "half", "display_name": "0.5 guaranteed", "gpu_guarantee": 0.5}]


@pytest.mark.any_driver
@pytest.mark.parametrize("gated", [True, False], ids=["gate on", "gate off"])
def test_an_idle_kernels_memory_is_lent_to_a_job_and_comes_back(machine, gated):
    broker = machine.broker(idle_after=1, use_gate=gated, park_ungated=not gated)
    hub = Hub(machine, PROFILES)
    hub.spawn("student", {"gpu_profile": "half"})
    kernel = hub.kernel("student")
    assert kernel.run("'/gate/' in open('/proc/self/maps').read()") == str(gated)
    identity, pid = fill(kernel, 0.35 * machine.total), pid_of(kernel)
    assert machine.on_card()[pid] > 0.35 * machine.total

    job = broker.train(0.8)
    job_pid = job.working()
    assert list(machine.on_card()) == [job_pid]
    assert [claim["state"] for claim in broker.claims()] == ["parked"]

    # The cell goes on until it has been seen, so the kernel cannot idle meanwhile.
    seen = machine.folder / "seen"
    cell = kernel.begin(
        f"gpu.wait()\nwhile not os.path.exists('seen'): time.sleep(0.02)\n{IDENTITY}"
    )
    becomes(lambda: list(machine.on_card()), [pid])
    assert job.state == "paused"
    seen.touch()
    assert kernel.output(cell) == identity

    becomes(lambda: list(machine.on_card()), [job_pid])
    assert job.finishes_right()
    assert kernel.run(IDENTITY) == identity
