"""The limit holds whichever way a program takes memory, and each way gives it back."""

import pytest

from jupyter_gpufrac.errors import Unavailable
from tests.support.machine import ProgramError
from tests.support.waiting import becomes

pytestmark = pytest.mark.any_driver

MiB = 2**20
PARKABLE = ["pitched", "virtual", "default_pool", "destroyed_pool", "graph"]
WAYS = [*PARKABLE, "managed", "array", "array_3d", "mipmap", "uploaded_graph"]


@pytest.fixture(scope="module")
def broker(module_machine):
    return module_machine.broker()


@pytest.fixture
def claim(module_machine, broker):
    """Room for 160 MiB beside a context, of whatever size that is."""
    probe = module_machine.program()
    probe("Gpu()")
    context = module_machine.on_card()[probe.pid]
    probe.kill()
    return broker.claim(f"{context // MiB + 161}MiB", key="the test's")


@pytest.fixture
def program(claim):
    started = claim.program().load("ways.py")
    yield started
    started.kill()


def free_mib(program):
    return program("gpu.memory()[0]") // (8 * MiB) * 8


def is_refused(program, source):
    with pytest.raises(ProgramError, match="OUT_OF_MEMORY"):
        program(source)
    return True


@pytest.mark.parametrize("way", WAYS)
def test_it_is_counted_at_once_capped_and_given_back(module_machine, claim, program, way):
    for _ in range(2):
        assert program(f"_, free = {way}(96 * MiB); gpu.memory()[0]") <= 66 * MiB
        if way != "uploaded_graph":  # the room of a graph that has not run is only a cache
            assert is_refused(program, "plain(96 * MiB)")
        if way not in ("uploaded_graph", "managed"):  # more managed memory would be on the host
            assert is_refused(program, f"{way}(96 * MiB)")
        assert is_refused(program, f"{way}(192 * MiB)")
        assert module_machine.on_card()[program.pid] <= claim["limit"]
        program("free()")
        program("plain(158 * MiB)[1]()")
    becomes(lambda: free_mib(program), 160)


@pytest.mark.parametrize("way", PARKABLE)
def test_its_bytes_survive_a_park(claim, program, way):
    checksum = program(f"""
        data = Array(gpu, 8)
        data.address, data.length = int({way}(64 * MiB)[0]), 2**20
        gpu.wait(), data.step(1)
        data.checksum()
    """)
    assert claim.park()["parked"] > 64 * MiB
    assert program("data.checksum()") == checksum


def test_memory_on_the_host_is_not_counted(program):
    """HAMi-core charged cuMemCreate wherever its memory was."""
    program("""
        physical(200 * MiB, ON_HOST), check(cuda.cuMemAllocHost(200 * MiB))
        check(cuda.cuMemAllocFromPoolAsync(200 * MiB, new_pool(ON_HOST), stream))
    """)
    assert free_mib(program) == 160


def test_physical_memory_is_charged_until_every_handle_and_mapping_is_gone(program):
    program("""
        handles = [physical(32 * MiB) for _ in range(3)]
        address, twice = map_all(handles, 32 * MiB), map_all(handles[:1], 32 * MiB)
        [check(cuda.cuMemRelease(handle)) for handle in handles]
        retained = check(cuda.cuMemRetainAllocationHandle(address + 65 * MiB))
    """)
    for step, free in [
        ("cuMemGetInfo()", 64),
        ("cuMemUnmap(address, 96 * MiB)", 96),
        ("cuMemUnmap(twice, 32 * MiB)", 128),
        ("cuMemRelease(retained)", 160),
    ]:
        program(f"check(cuda.{step})")
        assert free_mib(program) == free


def test_a_pool_is_charged_for_what_it_holds_and_reuses_it_at_the_limit(program):
    """HAMi-core charged each allocation and credited no free, so a loop like this ran out."""
    program("""
        pool = new_pool(keeps=2**60)
        for _ in range(20):
            free_in_order(check(cuda.cuMemAllocFromPoolAsync(150 * MiB, pool, stream)))
    """)
    assert free_mib(program) < 16
    program("check(cuda.cuMemPoolTrimTo(pool, 0))")
    assert free_mib(program) == 160


@pytest.mark.parametrize(
    "fill",
    [
        "check(cuda.cuMemFreeAsync(check(cuda.cuMemAllocFromPoolAsync(128 * MiB, new_pool(keeps=2**60), stream)), stream))",
        "check(cuda.cuMemFreeAsync(graph(128 * MiB)[0], stream))",
    ],
    ids=["pool", "graph"],
)
def test_what_only_a_cache_holds_is_released_before_a_refusal(program, fill):
    program(fill)
    assert program("code_of(cuda.cuMemAlloc(128 * MiB))") == 0


def test_a_pool_with_room_only_in_pieces_cannot_grow_past_the_limit(module_machine, claim, program):
    program("""
        pool = new_pool(keeps=2**60)
        blocks = [check(cuda.cuMemAllocFromPoolAsync(16 * MiB, pool, stream)) for _ in range(10)]
        [free_in_order(block) for block in blocks[::2]]
        cuda.cuMemAllocFromPoolAsync(64 * MiB, pool, stream)
    """)
    assert module_machine.on_card()[program.pid] <= claim["limit"]


def test_a_graph_that_frees_as_it_goes_needs_only_its_peak(program):
    assert (
        program("""
        def work():
            for _ in range(4):
                check(cuda.cuMemFreeAsync(check(cuda.cuMemAllocAsync(96 * MiB, stream)), stream))
        executable = check(cuda.cuGraphInstantiate(capture(work), 0))
        [code_of(cuda.cuGraphLaunch(executable, stream)) for _ in range(3)]
    """)
        == [0] * 3
    )


def test_counting_a_pool_spoils_no_capture_on_another_stream(program):
    assert program("""
        other, made = check(cuda.cuStreamCreate(1)), []
        capture(lambda: made.extend([code_of(cuda.cuMemAllocAsync(size * MiB, other)) for size in (1, 500)] + [gpu.memory()[0] > 0]))
        made
    """) == [0, 2, True]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("managed(MiB)", "managed memory"),
        (
            "check(cuda.cuMemAllocFromPoolAsync(MiB, new_pool(kind=Kind(2)), stream))",
            "managed memory",
        ),
        ("check(cuda.cuIpcGetMemHandle(plain(MiB)[0]))", "exported handle"),
        (
            "check(cuda.cuMemExportToShareableHandle(physical(2 * MiB, exportable=True), cuda.CUmemAllocationHandleType(1), 0))",
            "exported handle",
        ),
    ],
    ids=["managed", "managed pool", "ipc", "export"],
)
def test_what_cannot_be_parked_is_shown_with_its_reason(claim, program, source, reason):
    assert claim.notes() == ""
    program(source)
    assert reason in claim.notes()
    with pytest.raises(Unavailable, match=reason):
        claim.park()
