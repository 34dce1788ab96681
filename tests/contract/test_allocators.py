"""What the gate relies on to count arrays, virtual memory, pools and graphs, and to keep turns."""

import pytest

pytestmark = pytest.mark.any_driver

MiB = 2**20
NOT_READY, CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED = 600, 900, 901


@pytest.fixture
def program(machine):
    return machine.program().load("ways.py")


@pytest.fixture
def taken(machine, program):
    """MiB since the start, to the nearest 8: the driver takes a little for itself."""
    before = machine.on_card()[program.pid]
    return lambda: round((machine.on_card()[program.pid] - before) / (8 * MiB)) * 8


def test_a_deferred_array_takes_nothing_and_tells_what_its_twin_takes(program, taken):
    size = program("""
        shape = shape_of(64 * MiB)
        shape.Flags = cuda.CUDA_ARRAY3D_DEFERRED_MAPPING
        check(cuda.cuArrayGetMemoryRequirements(check(cuda.cuArray3DCreate(shape)), 0)).size
    """)
    assert (size, taken()) == (64 * MiB, 0)
    program("array(64 * MiB)")
    assert taken() == 64


def test_physical_memory_goes_with_the_last_of_its_handles_and_mappings(program, taken):
    program(
        "address, unmap = virtual(64 * MiB); handle = check(cuda.cuMemRetainAllocationHandle(address))"
    )
    program("unmap(); physical(64 * MiB, ON_HOST)")
    assert taken() == 64
    program("check(cuda.cuMemRelease(handle))")
    assert taken() == 0


def test_a_pool_holds_what_it_reports_in_chunks_and_keeps_it_until_trimmed(program, taken):
    program(
        "pool = new_pool(keeps=2**60); address = check(cuda.cuMemAllocFromPoolAsync(40 * MiB, pool, stream))"
    )
    assert 40 <= taken() == round(program("reserved_by(pool)") / (8 * MiB)) * 8 <= 64
    program("free_in_order(address)")
    assert taken() >= 40
    program("check(cuda.cuMemPoolTrimTo(pool, 0))")
    assert taken() == program("reserved_by(pool)") == 0


def test_pools_and_physical_memory_outlive_a_context(program, taken):
    program("""
        extra = check(cuda.cuCtxCreate(None, 0, 0))
        check(cuda.cuMemAllocAsync(32 * MiB, 0)), physical(32 * MiB), array(32 * MiB)
        check(cuda.cuCtxDestroy(extra))
    """)
    assert taken() == 64


def test_graph_memory_is_taken_by_an_upload_and_kept_until_trimmed(program, taken):
    program("""
        captured = capture(lambda: check(cuda.cuMemFreeAsync(check(cuda.cuMemAllocAsync(64 * MiB, stream)), stream)))
        executable = check(cuda.cuGraphInstantiate(captured, 0))
    """)
    assert taken() == 0
    for call in ("cuGraphUpload", "cuGraphLaunch"):
        program(f"check(cuda.{call}(executable, stream)); gpu.wait()")
        assert taken() == 64
    assert (
        program("int(check(cuda.cuDeviceGetGraphMemAttribute(0, cuda.CUgraphMem_attribute(2))))")
        == 64 * MiB
    )
    program("free_graph_memory()")
    assert taken() == 0


def test_a_contexts_event_follows_the_work_of_every_stream(program):
    assert program("""
        event = check(cuda.cuEventCreate(2))
        gpu.launch("spin", 10**9, blocks=1, stream=stream)
        check(cuda.cuCtxRecordEvent(gpu.context, event))
        before = code_of(cuda.cuEventQuery(event))
        check(cuda.cuEventSynchronize(event))
        before, code_of(cuda.cuStreamQuery(stream))
    """) == [NOT_READY, 0]


@pytest.mark.parametrize(
    "call", ["cuCtxRecordEvent(gpu.context, event)", "cuCtxSynchronize()", "cuMemAlloc(MiB)"]
)
def test_calls_that_spoil_a_capture(program, call):
    assert program(f"""
        event = check(cuda.cuEventCreate(2))
        check(cuda.cuStreamBeginCapture(stream, cuda.CUstreamCaptureMode(0)))
        code_of(cuda.{call}), code_of(cuda.cuStreamEndCapture(stream))
    """) == [CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED]


def test_in_relaxed_mode_a_pool_can_be_asked_during_a_capture(program):
    assert program("""
        pool, sizes = new_pool(), []
        check(cuda.cuThreadExchangeStreamCaptureMode(cuda.CUstreamCaptureMode(2)))
        capture(lambda: sizes.append(reserved_by(pool)))
        sizes
    """) == [0]
