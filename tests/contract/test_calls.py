"""Finding functions, choosing devices, and the order in which work runs."""

import pytest

from jupyter_gpufrac.tour.tour_gpu import expected_word

pytestmark = pytest.mark.any_driver


@pytest.fixture(scope="module")
def program(module_machine):
    started = module_machine.program()
    started("gpu = Gpu(); stream = check(cuda.cuStreamCreate(1))")
    return started


def test_nothing_works_before_cuinit(machine):
    assert machine.program()("code_of(cuda.cuDeviceGetCount())") == 3


def test_the_mask_is_read_at_cuinit_and_takes_a_uuid(machine):
    uuid, program = machine.observer("pynvml.nvmlDeviceGetUUID(card())"), machine.program()
    program("cuda.cuDriverGetVersion()")  # the driver is loaded before the mask is set
    program(f"os.environ['CUDA_VISIBLE_DEVICES'] = {uuid!r}; check(cuda.cuInit(0))")
    program("os.environ['CUDA_VISIBLE_DEVICES'] = ''; check(cuda.cuInit(0))")
    assert program("check(cuda.cuDeviceGetCount())") == 1
    assert program("check(cuda.cuDeviceGetUuid(0)).bytes.hex()") == uuid[4:].replace("-", "")


def test_an_empty_mask_hides_every_gpu(machine):
    assert machine.program({"CUDA_VISIBLE_DEVICES": ""})("code_of(cuda.cuInit(0))") == 100


def test_a_lookup_gives_the_export_for_its_version_and_stream_flag(program):
    program("""
        library = ctypes.CDLL("libcuda.so.1")
        def look_up(name, version, flags=0):
            found, status = ctypes.c_void_p(1), ctypes.c_int(-1)
            code = library.cuGetProcAddress_v2(
                name.encode(), ctypes.byref(found), version, ctypes.c_uint64(flags), ctypes.byref(status))
            return code, found.value, status.value
        def export(name):
            return 0, ctypes.cast(getattr(library, name), ctypes.c_void_p).value, 0
    """)
    assert program("look_up('cuMemAlloc', 12000) == export('cuMemAlloc_v2')")
    assert program("look_up('cuMemAlloc', 3000) == export('cuMemAlloc')")
    assert program("look_up('cuLaunchKernel', 12000, 2) == export('cuLaunchKernel_ptsz')")
    assert program("export('cuLaunchKernel') != export('cuLaunchKernel_ptsz')")
    assert program("look_up('cuNothing', 12000)") == [0, None, 1]
    assert program("look_up('cuMemAlloc', 1000)") == [0, None, 2]
    assert program("look_up('cuMemAlloc', 99000)[0]") == 1


def test_the_shipped_kernels_compute_what_they_say(program):
    words = [expected_word(index, range(5, 8)) for index in range(1000)]
    program("data = Array(gpu, 4000); [data.step(key) for key in range(5, 8)]")
    assert program("[data[index] for index in range(1000)]") == words
    total = sum(word * (2 * index + 1) for index, word in enumerate(words)) % 2**64
    assert program("data.checksum()") == f"{total:016x}"


def test_a_launch_returns_before_its_kernel_ends(machine):
    program = machine.program()
    program(
        "gpu = Gpu(); event = check(cuda.cuEventCreate(0)); gpu.spin(30); cuda.cuEventRecord(event, 0)"
    )
    assert program("code_of(cuda.cuEventQuery(event))") == 600


def test_events_enclose_the_time_that_a_kernel_takes(program):
    program("""
        start, end = (check(cuda.cuEventCreate(0)) for _ in range(2))
        check(cuda.cuEventRecord(start, stream))
        check(cuda.cuEventSynchronize(start))
        gpu.launch("spin", 50_000_000, blocks=1, stream=stream)
        check(cuda.cuEventRecord(end, stream))
        check(cuda.cuEventSynchronize(end))
    """)
    assert program("check(cuda.cuEventElapsedTime(start, end))") >= 49


def test_copies_go_to_the_card_across_it_and_back(program):
    assert program("""
        sent, received = os.urandom(100_000), bytearray(100_000)
        first, second = (check(cuda.cuMemAlloc(len(sent))) for _ in range(2))
        check(cuda.cuMemcpyHtoDAsync(first, sent, len(sent), stream))
        check(cuda.cuMemcpyDtoDAsync(second, first, len(sent), stream))
        check(cuda.cuMemsetD8Async(int(second) + 1, 7, 2, stream))
        check(cuda.cuMemcpyDtoHAsync(received, second, len(sent), stream))
        check(cuda.cuStreamSynchronize(stream))
        received == sent[:1] + bytes([7, 7]) + sent[3:]
    """)
    assert program("code_of(cuda.cuMemcpyDtoH(bytearray(8 * MiB), first, 8 * MiB))") == 1


def test_captured_kernels_run_only_when_their_graph_does(program):
    program("""
        data = Array(gpu, 4000); gpu.wait()
        check(cuda.cuStreamBeginCapture(stream, cuda.CUstreamCaptureMode(0)))
        gpu.launch("step", data.address, data.length, 9, stream=stream)
        graph = check(cuda.cuGraphInstantiate(check(cuda.cuStreamEndCapture(stream)), 0))
    """)
    assert program("data[1]") == 0
    assert (
        program("cuda.cuGraphLaunch(graph, stream); cuda.cuStreamSynchronize(stream); data[1]")
        == 10
    )


def test_a_spoiled_capture_still_ends(program):
    program("check(cuda.cuStreamBeginCapture(stream, cuda.CUstreamCaptureMode(0)))")
    assert program("code_of(cuda.cuStreamSynchronize(stream))") == 900
    assert program("code_of(cuda.cuStreamEndCapture(stream))") == 901
    assert program("int(check(cuda.cuStreamIsCapturing(stream)))") == 0


@pytest.mark.parametrize(("comes_back", "code"), [(True, 0), (False, 904)])
def test_a_stream_that_joins_a_capture_must_be_waited_for(program, comes_back, code):
    program("""
        side, event = check(cuda.cuStreamCreate(1)), check(cuda.cuEventCreate(0))
        check(cuda.cuStreamBeginCapture(stream, cuda.CUstreamCaptureMode(0)))
        check(cuda.cuEventRecord(event, stream))
        check(cuda.cuStreamWaitEvent(side, event, 0))
        gpu.launch("spin", 0, blocks=1, stream=side)
    """)
    assert program("int(check(cuda.cuStreamIsCapturing(side)))") == 1
    if comes_back:
        program("cuda.cuEventRecord(event, side); cuda.cuStreamWaitEvent(stream, event, 0)")
    assert program("code_of(cuda.cuStreamEndCapture(stream))") == code
    assert program("int(check(cuda.cuStreamIsCapturing(side)))") == 0
