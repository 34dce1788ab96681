"""Modules, stacks and graphs take memory behind the gate, and get it on a card that is lent out."""

import pytest

from tests.contract.test_overheads import WAYS

pytestmark = pytest.mark.gpus("1x2GiB")

MiB = 2**20


@pytest.fixture
def broker(machine):
    return machine.broker()


@pytest.mark.parametrize(
    "way",
    [pytest.param(way, marks=[pytest.mark.thorough] * (way != "first launch")) for way in WAYS],
)
def test_a_job_makes_way_for_it(machine, broker, way):
    preparation, call = WAYS[way]
    claim = broker.claim(0.5)
    program = claim.program().load("overheads.py")
    program(preparation or "None")
    claim.becomes("idle")
    left = broker.usable - machine.on_card()[program.pid]
    job = broker.submit(f"{left // MiB - 2}MiB", "python", "-c", FILLS_ITS_SHARE)
    pid = job.working()
    spare = machine.observer("card_memory().free")
    machine.program()(f"Gpu(); cuda.cuMemAlloc(max(0, {spare} - 30 * MiB))")  # takes the headroom
    assert program(f"code_of({call})") == 0
    assert pid not in machine.on_card()


FILLS_ITS_SHARE = """
import os, time
from tour_gpu import Array, Gpu
gpu = Gpu()
data = Array(gpu, gpu.memory()[0])
print("working as", os.getpid(), flush=True)
time.sleep(600)
"""


def test_it_fails_if_the_limit_is_too_small_and_the_room_is_given_back(machine, broker):
    claim = broker.claim(0.25)
    program = claim.program().load("overheads.py")
    free = program("gpu.memory()[0]")
    assert program("code_of(cuda.cuModuleLoadData(ptx(table=3000 * MiB)))") == 2
    assert program(f"code_of(cuda.cuMemAlloc({free} - 4 * MiB))") == 0


def test_part_of_an_active_owners_unused_guarantee_is_not_lent(machine):
    broker = machine.broker(idle_after=600)
    owner = broker.claim(0.5).program()
    owner.fill("400 * MiB")
    left = (broker.usable - machine.on_card()[owner.pid]) // MiB
    greedy = broker.submit(f"{left - 60}MiB", "true")
    assert broker.submit(f"{left - 140}MiB", "true").wait() == 0
    assert greedy.state == "queued"
