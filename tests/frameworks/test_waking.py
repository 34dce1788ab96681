"""What PyTorch does that must not wake a parked process, or hold up its park."""

import re

import pytest

from jupyter_gpufrac.local.jupyter_api import CellError, call
from tests.support.jupyter import TOKEN, Server, pid_of
from tests.support.waiting import until

pytestmark = pytest.mark.any_driver

PREPARE = """
import torch
from concurrent.futures import ThreadPoolExecutor
from ballast import Ballast
data, pinned = Ballast({size}), torch.zeros(1000).pin_memory()
stream, event = torch.cuda.Stream(), torch.cuda.Event()
data.tensor.record_stream(stream)
copied = pinned.to("cuda", non_blocking=True)
event.record()
model = torch.nn.Linear(4, 4)
optimiser = torch.optim.Adam(model.parameters())
torch.cuda.synchronize()
"""
QUESTIONS = [
    "torch.cuda.mem_get_info()",
    "ThreadPoolExecutor(1).submit(torch.cuda.mem_get_info).result()",
    "torch.cuda.memory_allocated(), torch.cuda.memory_summary()",
    "torch.cuda.is_available(), torch.cuda.device_count(), torch.cuda.current_device()",
    "torch.cuda.get_device_name(), torch.cuda.get_device_capability()",
    "torch.cuda.device_memory_used(), torch.cuda.utilization()",
    "torch.cuda.set_device(0)",
    "torch.manual_seed(1)",
    "model(torch.ones(4)).sum().backward(); optimiser.step()",
    "assert pinned.is_pinned() and not torch.zeros(9).is_pinned()",
    "assert stream.query() and event.query()",
    "assert not torch.cuda.is_current_stream_capturing()",
]


@pytest.fixture
def broker(machine):
    return machine.broker()


def test_questions_and_work_on_the_cpu_wake_nothing(machine, broker):
    claim = broker.claim(0.5)
    program = claim.program()
    program(PREPARE.format(size=0.2 * machine.total))
    claim.park()
    for question in QUESTIONS:
        program(question)
        assert program.pid not in machine.on_card(), question
    assert program("data.intact()")


def moves_so_far(broker):
    return len(re.findall(r"\b(?:parked|resumed)\b", broker.log, re.I))


@pytest.mark.parametrize(("method", "route"), [("POST", "/restart"), ("DELETE", "")])
def test_ending_a_parked_kernel_restores_nothing_and_pauses_no_job(machine, broker, method, route):
    kernel = Server(machine, "--GPUFrac.gpu_guarantee=0.5", lab=False).kernel()
    kernel.run(PREPARE.format(size=0.3 * machine.total))
    pid, job = pid_of(kernel), broker.train(0.9)
    job.working()
    moves = moves_so_far(broker)
    call(kernel.url + route, TOKEN, method)
    until(lambda: pid not in [p["pid"] for p in broker.claims()[0]["processes"]])
    assert moves_so_far(broker) == moves == 1
    assert job.finishes_right()


CAPTURES = """
import os, time, torch
from ballast import Ballast
total = torch.cuda.mem_get_info()[1]
data, graph = Ballast(0.6 * total), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    print("working as", os.getpid(), flush=True)
    while not os.path.exists("parking"):
        time.sleep(0.01)
    result = torch.empty(total // 5, dtype=torch.uint8, device="cuda").fill_(1)
graph.replay()
print("intact:", data.intact())
"""


def test_a_job_that_allocates_in_a_capture_is_parked_at_the_first_try(machine, broker):
    job = broker.submit(0.9, "python", "-c", CAPTURES)
    job.working()
    owner = broker.claim(0.5).program()
    owner.begin(f"gpu = Gpu(); data = Array(gpu, {0.4 * broker.usable})")
    until(lambda: broker.claims("job")[0]["state"] == "parking")
    (machine.folder / "parking").touch()
    owner.result()
    assert "could not be parked" not in broker.log
    owner.kill()
    assert job.wait() == 0
    assert job.output.endswith("intact: True\n")


def test_expandable_segments_on_a_node_with_a_fabric_can_be_parked(machine, broker):
    claim = broker.claim(0.5)
    program = claim.program(PYTORCH_ALLOC_CONF="expandable_segments:True", GPUFRAC_SIM_FABRIC="1")
    program(f"from ballast import Ballast; data = Ballast({0.2 * machine.total})")
    assert claim.park()["state"] == "parked"
    assert program("data.intact()")


@pytest.mark.parametrize("code", ["copied.add_(0)", "torch.cuda.synchronize()", "copied.cpu()"])
def test_an_interrupt_ends_its_wait_and_leaves_the_kernel_whole(machine, code):
    broker = machine.broker(idle_after=600, max_wait=600)
    options = "--GPUFrac.gpu_guarantee=0", "--GPUFrac.gpu_limit=1"
    kernel = Server(machine, *options, lab=False).kernel()
    kernel.run(PREPARE.format(size=0.5 * machine.total))
    kernel.run(code)
    owner = broker.claim(1).program()
    owner.fill(0.6 * machine.total)
    cell = kernel.begin(code)
    until(lambda: broker.claims()[0]["processes"][0]["wait"])
    call(f"{kernel.url}/interrupt", TOKEN, "POST")
    with pytest.raises(CellError):
        kernel.output(cell)
    assert broker.claims()[0]["state"] == "parked"
    owner.kill()
    kernel.run(code)
    assert kernel.run("data.intact()").endswith("True")
