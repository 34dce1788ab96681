"""The simulated NVML: calls that frameworks look up, other pids, a desktop, and compute modes."""

import sys

import pytest

from tests.support.outside import Desktop, set_compute_mode

MiB = 2**20
RETAIN = "check(cuda.cuInit(0)); code_of(cuda.cuDevicePrimaryCtxRetain(0))"
GRAPHICS = (
    "[(p.pid, p.usedGpuMemory) for p in pynvml.nvmlDeviceGetGraphicsRunningProcesses(card())]"
)


@pytest.mark.gpus("2x512MiB")
def test_a_card_is_found_by_each_form_of_its_pci_address(machine):
    program = machine.program()
    program("""
        import pynvml
        pynvml.nvmlInit()

        def find(address):
            try:
                return pynvml.nvmlDeviceGetIndex(pynvml.nvmlDeviceGetHandleByPciBusId(address))
            except pynvml.NVMLError as error:
                return type(error).__name__
    """)
    own = program("pynvml.nvmlDeviceGetPciInfo(pynvml.nvmlDeviceGetHandleByIndex(1)).busId")
    for address in (own, "0000:02:00.0", "0:2:0", "02:00.0"):
        assert program(f"find({address!r})") == 1
    assert program("find('0000:03:00.0')") == "NVMLError_NotFound"
    assert program("find('02')") == "NVMLError_InvalidArgument"


@pytest.mark.parametrize(("asked", "state"), [(None, 0), ("1", 3)])
def test_a_card_has_a_fabric_only_if_asked(machine, asked, state):
    program = machine.program({"GPUFRAC_SIM_FABRIC": asked})
    program("""
        import ctypes, pynvml
        pynvml.nvmlInit()
        info = pynvml.c_nvmlGpuFabricInfo_v3_t()
        pynvml.nvmlDeviceGetGpuFabricInfoV(pynvml.nvmlDeviceGetHandleByIndex(0), ctypes.byref(info))
    """)
    assert program("info.state") == state


def test_processes_are_listed_under_other_pids_if_asked(machine):
    programs = machine.program(), machine.program()
    for program in programs:
        program("Gpu()")

    def listed(asked):
        observer = machine.program({"GPUFRAC_SIM_PIDS": asked})
        return sorted(pid for pid, _ in observer("card_processes()"))

    assert listed("+7") == sorted(program.pid + 7 for program in programs)
    assert listed("1") == [1, 1]
    assert listed("none") == []


def test_a_desktop_takes_memory_and_is_listed_only_among_graphics_processes(machine):
    desktop = Desktop(machine, 100 * MiB)
    assert machine.observer(GRAPHICS) == [[desktop.pid, 100 * MiB]]
    assert (machine.on_card(), machine.observer("card_memory().used")) == ({}, 100 * MiB)
    desktop.end()
    assert machine.observer("card_memory().used") == 0


def test_the_sim_command_starts_a_desktop(machine):
    show = "from pynvml import *; nvmlInit(); print(nvmlDeviceGetGraphicsRunningProcesses(nvmlDeviceGetHandleByIndex(0))[0].usedGpuMemory)"
    ran = machine.gpufrac("sim", "--desktop", "300MiB", "--", sys.executable, "-c", show)
    assert ran.stdout.split() == [str(300 * MiB)]


@pytest.mark.parametrize(("size", "says"), [("0.5", "Give a size"), ("9GiB", "does not fit")])
def test_the_sim_command_refuses_a_desktop_that_cannot_be(machine, size, says):
    assert says in machine.gpufrac("sim", "--desktop", size, "--", "true").stderr


def test_exclusive_mode_admits_one_process_at_a_time(machine):
    set_compute_mode(machine, "EXCLUSIVE_PROCESS")
    first, second = machine.program(), machine.program()
    assert (first(RETAIN), second(RETAIN)) == (0, 46)
    first.kill()
    assert second(RETAIN) == 0


def test_cuda_reports_the_compute_mode_that_nvml_set(machine):
    set_compute_mode(machine, "EXCLUSIVE_PROCESS")
    program = machine.program()
    program("check(cuda.cuInit(0)); names = cuda.CUdevice_attribute")
    mode = "check(cuda.cuDeviceGetAttribute(names.CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, 0))"
    assert program(f"cuda.CUcomputemode({mode}).name") == "CU_COMPUTEMODE_EXCLUSIVE_PROCESS"


def test_prohibited_mode_admits_no_process(machine):
    set_compute_mode(machine, "PROHIBITED")
    assert machine.program()(RETAIN) == 999


def test_a_restore_that_the_compute_mode_forbids_fails(machine):
    parked, other = machine.program(), machine.program()
    parked("Gpu()"), other("Gpu()")
    assert [other(f"checkpoint({verb!r}, {parked.pid})") for verb in ("Lock", "Checkpoint")] == [
        0,
        0,
    ]
    set_compute_mode(machine, "EXCLUSIVE_PROCESS")
    assert other(f"checkpoint('Restore', {parked.pid})") != 0
