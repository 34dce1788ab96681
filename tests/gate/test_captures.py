"""A graph capture that allocates, as PyTorch's do, does not hold up its own park."""

import pytest

from tests.support.waiting import until

# It allocates only once its park has begun, which the test tells it through a file.
CAPTURES = """
import os, time
from tour_gpu import Array, Gpu, check, cuda
gpu = Gpu()
data = Array(gpu, 300 * 2**20)
stream = check(cuda.cuStreamCreate(1))
check(cuda.cuStreamBeginCapture(stream, cuda.CUstreamCaptureMode(2)))
print("working as", os.getpid(), flush=True)
while not os.path.exists("parking"):
    time.sleep(0.01)
print("allocated:", int(cuda.cuMemAlloc(80 * 2**20)[0]), flush=True)
check(cuda.cuStreamEndCapture(stream))
gpu.wait()
"""


@pytest.fixture
def broker(machine):
    return machine.broker(idle_after=600)


def test_a_job_keeps_its_share_until_its_capture_has_ended(machine, broker):
    job = broker.submit(0.8, "python", "-c", CAPTURES)
    job.working()
    owner = broker.claim(0.5).program()
    owner.begin("gpu = Gpu(); check(cuda.cuMemAlloc(150 * MiB))")
    until(lambda: broker.claims("job")[0]["processes"][0]["state"] == "parking")
    (machine.folder / "parking").touch()
    owner.result()
    assert "allocated: 0" in job.output
    assert "could not be parked" not in broker.log


@pytest.mark.parametrize(("size", "result"), [(20, 0), (140, 2)], ids=["fits", "does not fit"])
def test_a_burster_is_answered_at_once(broker, size, result):
    claim = broker.claim(0.25, 1.0)
    burster = claim.program()
    burster.fill("350 * MiB")
    burster("""
        stream = check(cuda.cuStreamCreate(1))
        check(cuda.cuStreamBeginCapture(stream, cuda.CUstreamCaptureMode(2)))
    """)
    owner = broker.claim(0.5).program()
    owner.fill("40 * MiB")
    owner.begin("check(cuda.cuMemAlloc(180 * MiB))")
    claim.becomes("parking")
    assert burster(f"code_of(cuda.cuMemAlloc({size} * MiB))") == result
    burster("check(cuda.cuStreamEndCapture(stream))")
    owner.result()
    assert "could not be parked" not in broker.log
