"""torch.compile. Triton compiles real kernels, and loads and launches them without the runtime."""

import pytest

from .lending import lent

pytestmark = pytest.mark.any_driver

COMPILE = """
import torch
from ballast import Ballast

@torch.compile(fullgraph=True, mode={mode!r})
def activate(x):
    return torch.nn.functional.gelu(x) * 2

inputs = torch.randn(64, 256).cuda()
for _ in range(3):  # with graphs: to warm up, to capture and to replay
    activate(inputs)
torch.compiler.set_stance("fail_on_recompile")
"""


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_function_wakes_its_parked_process(machine, mode):
    broker = machine.broker()
    program = broker.claim(0.5, idle_after=2).program(TORCHINDUCTOR_COMPILE_THREADS="1")
    program.begin(COMPILE.format(mode=mode))
    assert program.answered(240), "it is still compiling"
    program.result()
    assert list(machine.folder.glob("triton/**/*.cubin"))
    program(f"data = Ballast({0.2 * machine.total})")
    with lent(broker, program):
        program("activate(inputs); None")
        assert f"Resumed process {program.pid} " in broker.log
        assert program("data.intact()")
