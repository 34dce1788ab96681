"""Host memory that the card can reach, what an address says of itself, and sharing memory."""

import pytest

pytestmark = pytest.mark.any_driver

INVALID_VALUE = 1
ROUND_TRIP = "[checkpoint(v, os.getpid()) for v in 'Lock Checkpoint Restore Unlock'.split()]"


@pytest.fixture
def program(machine):
    started = machine.program().load("ways.py")
    started("""
        def read(address, size):
            check(cuda.cuMemcpyDtoH(received := bytearray(size), address, size))
            return list(received)
    """)
    return started


def test_mapped_host_memory_takes_no_room_on_the_card_and_survives_a_checkpoint(machine, program):
    before = machine.on_card()[program.pid]
    program("""
        host = check(cuda.cuMemHostAlloc(64 * MiB, cuda.CU_MEMHOSTALLOC_DEVICEMAP))
        address = int(check(cuda.cuMemHostGetDevicePointer(host, 0)))
        check(cuda.cuMemsetD32(address, 0, 4))
        gpu.launch("step", address, 4, 7)
        gpu.wait()
    """)
    assert machine.on_card()[program.pid] < before + 8 * 2**20
    assert program(ROUND_TRIP) == [0] * 4
    assert program("list((ctypes.c_uint32 * 4).from_address(host))") == [7, 8, 9, 10]
    assert program("read(address + 4, 1)") == [8]


def test_an_address_tells_its_kind(program):
    assert program("""
        asked = [cuda.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, cuda.CUpointer_attribute.CU_POINTER_ATTRIBUTE_IS_MANAGED]
        ordinary = ctypes.create_string_buffer(8)
        addresses = plain(MiB)[0], managed(MiB)[0], check(cuda.cuMemHostAlloc(MiB, 0)), ctypes.addressof(ordinary)
        [list(map(int, check(cuda.cuPointerGetAttributes(2, asked, address)))) for address in addresses]
    """) == [[2, 0], [2, 1], [1, 0], [0, 0]]


@pytest.mark.parametrize(
    "call",
    [
        "cuMemAdvise(address, MiB, cuda.CUmem_advise(1), card_0)",
        "cuMemPrefetchAsync(address, MiB, card_0, 0, stream)",
        "cuStreamAttachMemAsync(stream, address, 0, 1)",
    ],
)
def test_advice_is_taken_only_for_managed_memory(program, call):
    program("card_0 = cuda.CUmemLocation(); card_0.type = ON_CARD")
    assert program(f"address, _ = managed(MiB); code_of(cuda.{call})") == 0
    assert program(f"address, _ = plain(MiB); code_of(cuda.{call})") == INVALID_VALUE


def test_one_copy_or_memset_may_span_mappings_that_follow_each_other(program):
    program("""
        seam = map_all([physical(2 * MiB), physical(2 * MiB)], 2 * MiB) + 2 * MiB
        check(cuda.cuMemcpyHtoD(seam - 3, bytes([1, 2, 3, 4, 5, 6]), 6))
        check(cuda.cuMemsetD8(seam - 1, 0, 2))
    """)
    assert program("read(seam - 3, 6)") == [1, 2, 0, 0, 5, 6]


def test_two_processes_see_each_others_writes_to_exported_memory(machine, program):
    handle = program("""
        address, _ = plain(4 * MiB)
        check(cuda.cuMemsetD8(address, 5, 4 * MiB))
        gpu.wait()
        handle = check(cuda.cuIpcGetMemHandle(address))
        ctypes.string_at(handle.getPtr(), 64).hex()
    """)
    other = machine.program()
    assert other(f"""
        gpu, handle = Gpu(), cuda.CUipcMemHandle()
        ctypes.memmove(handle.getPtr(), bytes.fromhex({handle!r}), 64)
        address = check(cuda.cuIpcOpenMemHandle(handle, 1))
        check(cuda.cuMemsetD8(address, 0, 2 * MiB))
        check(cuda.cuMemcpyDtoH(seen := bytearray(1), int(address) + 2 * MiB, 1))
        list(seen)
    """) == [5]
    assert program("read(int(address) + 2 * MiB - 1, 2)") == [0, 5]
