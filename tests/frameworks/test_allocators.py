"""PyTorch under each of its three allocators, which take GPU memory through different driver calls."""

import pytest

from tests.support.machine import ProgramError
from tests.support.waiting import until

from .lending import lent

pytestmark = pytest.mark.any_driver

ALLOCATORS = ["backend:native", "expandable_segments:True", "backend:cudaMallocAsync"]


@pytest.fixture
def broker(machine):
    return machine.broker()


@pytest.fixture
def claim(broker):
    return broker.claim(0.5)


@pytest.fixture(params=ALLOCATORS)
def program(request, claim):
    program = claim.program(PYTORCH_CUDA_ALLOC_CONF=request.param)
    program("import torch; from ballast import Ballast; from training import Trainer")
    is_async = program("torch.cuda.get_allocator_backend()") == "cudaMallocAsync"
    assert is_async == ("Async" in request.param)
    return program


def test_training_goes_on_after_its_memory_was_lent(machine, broker, program):
    program(f"trainer = Trainer(); trainer.epoch(); data = Ballast({0.2 * machine.total})")
    with lent(broker, program):
        assert program("trainer.epoch(); data.intact()")


def test_the_limit_is_an_out_of_memory_error_that_loses_nothing(machine, claim, program):
    program(f"data = Ballast({0.1 * machine.total}); blocks = []")
    block = f"torch.empty({machine.total // 25}, dtype=torch.uint8, device='cuda')"
    with pytest.raises(ProgramError, match=r"^OutOfMemoryError"):
        program(f"while True: blocks.append({block})")
    assert 0.8 * claim["limit"] < machine.on_card()[program.pid] <= claim["limit"]
    assert program(f"blocks.clear(); {block}; data.intact()")


def test_emptying_the_cache_gives_memory_back_to_the_share(machine, claim, program):
    size = int(0.3 * machine.total)
    program(f"torch.empty({size}, dtype=torch.uint8, device='cuda'); torch.cuda.synchronize()")
    until(lambda: claim["used"] >= size)
    program("torch.cuda.empty_cache()")
    until(lambda: claim["used"] < size / 2)
    assert claim.program()(f"Gpu(); code_of(cuda.cuMemAlloc({size}))") == 0


CAPTURE = """
layer = torch.nn.Linear(256, 256).cuda()
inputs = torch.zeros(64, 256).cuda()
side = torch.cuda.Stream()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    layer(inputs)
torch.cuda.current_stream().wait_stream(side)

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    outputs = layer(inputs)
    echo = inputs.clone()  # a copy, so it shows that a replay has run

def replays():
    fresh = torch.randn(64, 256)
    inputs.copy_(fresh)
    graph.replay()
    return torch.equal(echo.cpu(), fresh)
"""


def test_a_captured_graph_replays_after_its_memory_was_lent(machine, broker, program):
    program(f"data = Ballast({0.2 * machine.total})")
    program(CAPTURE)
    assert program("replays()")
    with lent(broker, program):
        assert program("replays() and data.intact()")
