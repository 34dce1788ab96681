"""What only the simulator promises. tests/contract has what it shares with real drivers."""

import json
import signal
import sys

import psutil
import pytest

from jupyter_gpufrac.errors import BadInput
from jupyter_gpufrac.simulator import parse_gpus
from tests.support.machine import ProgramError

GiB = 2**30


@pytest.mark.gpus("1xh100-80gb")
def test_untouched_memory_costs_no_ram_even_through_a_checkpoint(machine):
    program = machine.program()
    program("gpu = Gpu(); data = Array(gpu, 75 * 2**30); gpu.wait()")
    assert machine.on_card()[program.pid] == 75 * GiB + 520 * 2**20
    assert program("data[data.length - 1]") == 0
    program("data.free(); data = Array(gpu, 2**31); gpu.wait()")
    assert (
        program("[checkpoint(v, os.getpid()) for v in 'Lock Checkpoint Restore Unlock'.split()]")
        == [0] * 4
    )
    assert psutil.Process(program.pid).memory_info().rss < GiB // 4


@pytest.mark.gpus("2x512MiB,1xa100-40gb")
def test_several_gpus_are_shared_by_processes_and_seen_by_gpustat(machine):
    first, second = machine.program(), machine.program({"CUDA_VISIBLE_DEVICES": "2,0"})
    first.fill("100 * MiB")
    second.fill("200 * MiB")
    shown = json.loads(machine.run("gpustat", "--json").stdout)["gpus"]
    assert [gpu["name"] for gpu in shown] == [
        *["Simulated GPU 512 MiB"] * 2,
        "Simulated A100-SXM4-40GB",
    ]
    held = [[(p["pid"], p["gpu_memory_usage"]) for p in gpu["processes"]] for gpu in shown]
    assert held == [[(first.pid, 105)], [], [(second.pid, 616)]]
    assert "Simulated A100" in machine.run("gpustat").stdout


def test_cuda_core_allocates_launches_and_copies(machine):
    assert machine.program()("""
        import numpy
        from cuda.core import Device, LaunchConfig, LegacyPinnedMemoryResource, ObjectCode, launch
        device = Device()
        device.set_current()
        stream = device.create_stream()
        on_card = device.allocate(4000, stream=stream)
        on_host = LegacyPinnedMemoryResource().allocate(4000, stream=stream)
        on_card.fill(0, stream=stream)
        step = ObjectCode.from_ptx(open("kernels.ptx", "rb").read()).get_kernel("gpufrac_step")
        launch(stream, LaunchConfig(grid=4, block=256), step, on_card, numpy.uint64(1000), numpy.uint64(5))
        on_card.copy_to(on_host, stream=stream)
        stream.record().sync()
        device.name, list((ctypes.c_uint32 * 1000).from_address(int(on_host.handle))[:3])
    """) == ["Simulated GPU 512 MiB", [5, 6, 7]]


def test_a_kernel_that_is_not_known_fails_to_launch(machine):
    assert (
        machine.program()("""
        Gpu()
        module = check(cuda.cuModuleLoadData(b".version 6.3 .visible .entry other() { ret; }\\0"))
        kernel = check(cuda.cuModuleGetFunction(module, b"other"))
        code_of(cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0))
    """)
        == 801
    )


def test_an_unknown_kernel_only_takes_time_when_it_is_given_a_duration(machine):
    program = machine.program({"GPUFRAC_SIM_KERNEL_US": "30000000"})
    program("""
        Gpu()
        module = check(cuda.cuModuleLoadData(b".version 6.3 .visible .entry other() { ret; }\\0"))
        kernel = check(cuda.cuModuleGetFunction(module, b"other"))
        check(cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0))
    """)
    assert program("code_of(cuda.cuStreamQuery(0))") == 600


@pytest.mark.parametrize(("released", "code"), [(True, 0), (False, 801)])
def test_a_fabric_handle_rules_out_checkpoints_while_its_memory_lasts(machine, released, code):
    program = machine.program({"GPUFRAC_SIM_FABRIC": "1"}).load("ways.py")
    program("""
        fabric = cuda.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_FABRIC
        made = physical(2 * MiB, exportable=fabric)
        exported = check(cuda.cuMemExportToShareableHandle(made, fabric, 0))
        imported = check(cuda.cuMemImportFromShareableHandle(exported.getPtr(), fabric))
        check(cuda.cuMemRelease(made))
    """)
    if released:
        program("check(cuda.cuMemRelease(imported))")
    assert program("[checkpoint(v, os.getpid()) for v in ('Lock', 'Checkpoint')]") == [0, code]


def test_a_kernel_out_of_bounds_ruins_its_context(machine):
    program = machine.program()
    with pytest.raises(ProgramError, match="ILLEGAL_ADDRESS"):
        program("gpu = Gpu(); data = Array(gpu, 4000); data.length += 1; data.step(1)")
    assert program("code_of(cuda.cuMemAlloc(4))") == 700


def test_following_a_device_pointer_on_the_host_crashes(machine):
    source = "import ctypes; from tour_gpu import *; ctypes.string_at(Array(Gpu(), 64).address, 1)"
    assert machine.run(sys.executable, "-c", source).returncode == -signal.SIGSEGV


def test_restore_needs_cuinit_in_the_caller(machine):
    target, caller = machine.program(), machine.program()
    target.fill("MiB")
    assert caller(f"[checkpoint(v, {target.pid}) for v in ('Lock', 'Checkpoint', 'Restore')]") == [
        0,
        0,
        3,
    ]


def test_kernels_of_two_processes_share_one_timeline(machine):
    programs = [machine.program(), machine.program()]
    for program in programs:
        program("gpu = Gpu()")
    for program in programs:
        program.begin(
            "began = time.monotonic(); gpu.spin(0.3); gpu.wait(); began, time.monotonic()"
        )
    times = [moment for program in programs for moment in program.result()]
    assert max(times) - min(times) >= 0.6


def test_sim_passes_on_the_exit_code_and_removes_its_files(machine):
    ran = machine.gpufrac(
        "sim", "--gpus", "3x1GiB", "--", "sh", "-c", "echo $GPUFRAC_SIM; gpustat; exit 7"
    )
    assert ran.returncode == 7
    assert ran.stdout.count("Simulated GPU 1 GiB") == 3
    assert not (machine.folder / ran.stdout.split()[0]).exists()


@pytest.mark.parametrize("text", ["", "0x4GiB", "17x4GiB", "2x4", "2xa100", "1x1MiB", "2x50%"])
def test_gpus_that_cannot_be_simulated_are_refused(text):
    with pytest.raises(BadInput):
        parse_gpus(text)
