"""What a park and a restore cost: time, GPU memory and host RAM."""

import os
import time

import psutil
import pytest

from jupyter_gpufrac.common.units import GiB, MiB, format_size
from jupyter_gpufrac.gpu.host import ram_available_to

from .programs import free_memory, kinds, start

pytestmark = [pytest.mark.any_driver, pytest.mark.thorough, pytest.mark.gpus("1x2GiB")]

# The last is too little, to show that a failure would have been seen.
SPARE_MIB = (512, 256, 128, 64, 32, 16, 8, 4, 2, 0, -64)
MADV_PAGEOUT = 21


@pytest.fixture
def driver(machine):
    """`driver(pid, "Lock")` makes checkpoint calls without gpufrac, and gives the first error."""
    caller = machine.program()
    caller("check(cuda.cuInit(0))")

    def call(pid, *verbs):
        codes = (caller(f"checkpoint({verb!r}, {pid})") for verb in verbs)
        return next(filter(None, codes), 0)

    return call


def timed(action, *arguments):
    began = time.monotonic()
    result = action(*arguments)
    return round(time.monotonic() - began, 3), result


def skip_unless_it_fits(machine, size):
    for where, room in (("GPU", free_memory(machine)), ("host", ram_available_to(os.getpid()))):
        if size > 0.8 * room:
            pytest.skip(f"the {where} has only {format_size(room)} free")


@pytest.mark.parametrize("gib", [1, 2, 4, 8, 16, 32])
def test_a_park_and_a_restore_keep_the_bytes(machine, driver, measure, gib):
    skip_unless_it_fits(machine, gib * GiB)
    figures = measure("park_and_restore_seconds", f"{gib} GiB")
    alone = machine.program()
    checksum = alone.fill(gib * GiB)
    for verb in ("Lock", "Checkpoint", "Restore", "Unlock"):
        figures[f"driver_{verb.lower()}"], code = timed(driver, alone.pid, verb)
        assert code == 0, verb
    assert alone("data.checksum()") == checksum
    alone.kill()

    claim = machine.broker().claim(0.95)
    program = claim.program()
    checksum = program.fill(gib * GiB)
    figures["gpufrac_park"], answer = timed(claim.park)
    assert answer["state"] == "parked"
    figures["gpufrac_restore"], _ = timed(program, "gpu.wait()")
    assert program("data.checksum()") == checksum


@pytest.mark.parametrize("kind", kinds("driver", "torch"))
def test_a_restore_needs_no_more_than_the_footprint_and_the_margin(machine, driver, measure, kind):
    """Another process takes more and more of the GPU, until a restore fails."""
    program, hog = start(machine, kind), machine.program()
    digest = program("digest()")
    hog("gpu = Gpu()")
    margin = machine.observer(
        "from jupyter_gpufrac.gpu.nvml import Nvml; Nvml().devices[0].headroom // 2"
    )
    figures = measure("restore_beyond_footprint", kind)
    figures |= {"margin_bytes": margin, "enough_bytes": None, "too_few_bytes": None}
    figures["bytes_that_nvml_lists"] = machine.on_card().get(program.pid)
    for spare in sorted({margin, *(mib * MiB for mib in SPARE_MIB)}, reverse=True):
        before = free_memory(machine)
        assert driver(program.pid, "Lock", "Checkpoint") == 0
        footprint = figures["footprint_bytes"] = free_memory(machine) - before
        surplus = (free_memory(machine) - max(0, footprint + spare)) // (2 * MiB) * 2 * MiB
        hog(f"taken = check(cuda.cuMemAlloc({max(surplus, 2 * MiB)}))")
        beyond = free_memory(machine) - footprint
        if code := driver(program.pid, "Restore", "Unlock"):
            figures |= {"too_few_bytes": beyond, "error": code}
            break
        hog("check(cuda.cuMemFree(taken))")
        assert program("digest()") == digest
        figures["enough_bytes"] = beyond
    assert figures["enough_bytes"] is not None
    assert figures["enough_bytes"] < margin + 2 * MiB


def host_memory(pid):
    with open(f"/proc/{pid}/status") as status:
        rows = [line.split() for line in status]
    found = {row[0].rstrip(":"): int(row[1]) * 1024 for row in rows if row[-1] == "kB"}
    return {name: found.get(name) for name in ("VmRSS", "VmLck", "VmPin", "VmSwap")}


def test_parked_memory_comes_back_after_the_kernel_is_asked_to_swap_it_out(machine, measure):
    size = min(GiB, machine.total // 4)
    claim = machine.broker().claim(0.5)
    program = claim.program()
    checksum = program.fill(size)
    figures = measure("swapping_parked_memory", format_size(size))
    figures["swap_free_bytes"] = psutil.swap_memory().free
    figures["running"] = host_memory(program.pid)
    claim.park()
    figures["parked"] = host_memory(program.pid)
    figures["mappings"] = program(f"""
        import re
        madvise = ctypes.CDLL(None, use_errno=True).madvise
        mappings = []
        for entry in re.split(r"\\n(?=[0-9a-f]+-)", open("/proc/self/smaps").read()):
            resident = int(re.search(r"Rss: +(\\d+)", entry)[1]) * 1024
            if resident >= {size // 16}:
                first, last = (int(word, 16) for word in entry.split()[0].split("-"))
                failed = madvise(ctypes.c_void_p(first), ctypes.c_size_t(last - first), {MADV_PAGEOUT})
                mappings.append(dict(
                    resident_bytes=resident,
                    flags=entry.partition("VmFlags:")[2].strip(),
                    refused=os.strerror(ctypes.get_errno()) if failed else None,
                ))
        mappings
    """)
    figures["after_asking"] = host_memory(program.pid)
    swapped = figures["after_asking"]["VmSwap"] or 0
    locked = sum(figures["parked"][name] or 0 for name in ("VmLck", "VmPin"))
    if locked > size / 2:
        figures["can_be_swapped_out"] = "no"
    elif figures["swap_free_bytes"] < size:
        figures["can_be_swapped_out"] = "unknown, since this machine has too little swap space"
    else:
        figures["can_be_swapped_out"] = "yes" if swapped > size / 2 else "no"
    figures["restore_seconds"], _ = timed(program, "gpu.wait()")
    assert program("data.checksum()") == checksum
