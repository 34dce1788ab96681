"""Memory that the driver takes by itself, with no allocation call: for modules, stacks and graphs."""

import pytest

pytestmark = [pytest.mark.any_driver, pytest.mark.gpus("1x2GiB")]

MiB = 2**20
OUT_OF_MEMORY = 2

# Each way is prepared first, and is then one call that takes at least 16 MiB.
WAYS = {
    "module": ("", "cuda.cuModuleLoadData(ptx(table=64 * MiB))"),
    "library": ("kernel = library_kernel(ptx(table=64 * MiB))", "cuda.cuKernelGetFunction(kernel)"),
    "first launch": ("kernel = library_kernel(ptx(table=64 * MiB))", "launch(kernel)"),
    "large stack": ("kernel = module_kernel(ptx(stack=2048))", "launch(kernel)"),
    "stack limit": ("", "cuda.cuCtxSetLimit(cuda.CUlimit.CU_LIMIT_STACK_SIZE, 2048)"),
    "graph": ("graph = graph_of(5000)", "cuda.cuGraphInstantiate(graph, 0)"),
}


@pytest.fixture
def program(machine):
    return machine.program().load("overheads.py")


@pytest.mark.parametrize("way", WAYS)
def test_it_shows_in_nvml_and_goes_with_its_context(machine, program, way):
    preparation, call = WAYS[way]
    empty = machine.on_card()[program.pid]
    program(f"{preparation}\ngpu.wait()")
    before = machine.on_card()[program.pid]
    program(f"check({call}); gpu.wait()")
    assert machine.on_card()[program.pid] >= before + 16 * MiB
    program("check(cuda.cuDevicePrimaryCtxReset(0)); gpu = Gpu()")
    assert machine.on_card()[program.pid] <= empty + 4 * MiB


@pytest.mark.parametrize("way", WAYS)
def test_it_fails_on_a_full_card_and_can_be_tried_again(program, way):
    preparation, call = WAYS[way]
    program(f"{preparation}\nfiller = check(cuda.cuMemAlloc(gpu.memory()[0] - 8 * MiB))")
    assert program(f"code_of({call})") == OUT_OF_MEMORY
    program("check(cuda.cuMemFree(filler))")
    assert program(f"code_of({call})") == 0


def test_a_checkpoint_moves_a_modules_variables(machine, program):
    program("""
        module = check(cuda.cuModuleLoadData(ptx(table=64 * MiB)))
        table, size = check(cuda.cuModuleGetGlobal(module, b"table"))
        check(cuda.cuMemcpyHtoD(table, b"kept", 4))
    """)
    assert program("[checkpoint(v, os.getpid()) for v in ('Lock', 'Checkpoint')]") == [0, 0]
    assert program.pid not in machine.on_card()
    assert program("[checkpoint(v, os.getpid()) for v in ('Restore', 'Unlock')]") == [0, 0]
    assert machine.on_card()[program.pid] > 64 * MiB
    program("back = bytearray(4); check(cuda.cuMemcpyDtoH(back, table, 4))")
    assert program("size, back.decode()") == [64 * MiB, "kept"]


def test_a_launch_raises_the_stack_limit_and_leaves_it_raised(program):
    program("check(launch(module_kernel(ptx(stack=2048)))); gpu.wait()")
    assert program("check(cuda.cuCtxGetLimit(cuda.CUlimit.CU_LIMIT_STACK_SIZE))") >= 2048
