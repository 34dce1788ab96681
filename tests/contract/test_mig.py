"""What the broker relies on of MIG. On hardware, GPU 0 must be an A100 or H100 in MIG mode; those
that change it also need --change-mig, root, and a card with no instances."""

import os
from pathlib import Path

import pytest

from tests.support.machine import ProgramError
from tests.support.waiting import becomes

pytestmark = [pytest.mark.any_driver, pytest.mark.gpus("a100-40gb:mig,1x512MiB")]


@pytest.fixture
def looker(machine):
    program = machine.program().load("mig.py")
    if program("error_of(N.nvmlDeviceGetMigMode, card()) or not N.nvmlDeviceGetMigMode(card())[0]"):
        pytest.skip("GPU 0 is not in MIG mode")
    return program


@pytest.fixture
def admin(looker, machine, request):
    if request.config.getoption("--real-gpu") and not request.config.getoption("--change-mig"):
        pytest.skip("needs --change-mig")
    if looker("layout()"):
        pytest.skip("GPU 0 has instances, which are not ours to destroy")
    yield looker
    for process in machine.processes():
        if process.pid != looker.pid:
            process.kill()
    becomes(lambda: looker("error_of(clear)"), None)


def on(machine, uuid):
    return machine.program({"CUDA_VISIBLE_DEVICES": uuid})


def test_profiles_are_found_by_number_and_placed_by_id(looker):
    if looker("error_of(lambda: placements(profile(1)))") == "NoPermission":
        pytest.skip("needs root")
    found = looker("[[start for start, _ in placements(profile(g))] for g in (1, 2, 3, 4, 7)]")
    assert found == [[0, 1, 2, 3, 4, 5, 6], [0, 2, 4], [0, 4], [0], [0]]
    assert looker("[placements(profile(g))[0][1] for g in (1, 2, 3, 4, 7)]") == [1, 2, 4, 4, 8]
    assert looker("[profile(g).id for g in (1, 2, 3, 4, 7)]") == [19, 14, 9, 5, 0]
    assert "3g." in looker("str(profile(3).name)")
    ask = "error_of(N.nvmlDeviceGetGpuInstanceProfileInfo, card(), {})"
    assert (looker(ask.format(5)), looker(ask.format(999))) == ("NotSupported", "InvalidArgument")


def test_utilisation_is_not_supported(looker):
    assert looker("error_of(N.nvmlDeviceGetUtilizationRates, card())") == "NotSupported"
    assert looker("error_of(N.nvmlDeviceGetProcessUtilization, card(), 0)") == "NotSupported"


def test_without_the_privilege_nothing_is_listed_or_summed(looker, machine, request):
    if not request.config.getoption("--real-gpu"):
        Path(machine.environment["GPUFRAC_SIM"], "mig-config").unlink()
    elif os.geteuid() == 0:
        looker("os.setuid(65534)")
    assert looker("error_of(lambda: placements(profile(1)))") == "NoPermission"
    assert looker("error_of(devices)") is None


def test_a_placement_must_be_legal_and_free(admin):
    assert admin("error_of(gpu_instance, 2, 1)") in ("InvalidArgument", "InsufficientResources")
    admin("make(3, 4)")
    assert admin("error_of(gpu_instance, 1, 6)") == "InsufficientResources"
    admin("make(4, 0)")
    assert admin("layout()") == [[0, 4, 1], [4, 4, 1]]


def test_cuda_needs_a_compute_instance(admin, machine):
    admin("within = gpu_instance(1, 0)")
    assert admin("uuids()") == []
    assert on(machine, admin("N.nvmlDeviceGetUUID(card())"))("code_of(cuda.cuInit(0))") == 100
    admin("compute_instance(within, 1)")
    (uuid,) = admin("uuids()")
    assert uuid.startswith("MIG-")
    assert admin(
        "N.nvmlDeviceGetGpuInstanceId(devices()[0]) == N.nvmlGpuInstanceGetInfo(within).id"
    )
    assert on(machine, uuid)("check(cuda.cuInit(0)); check(cuda.cuDeviceGetCount())") == 1


def test_each_instance_has_memory_of_its_own(admin, machine):
    uuids, size = admin("make(1, 0), make(1, 1)"), admin("profile(1).memorySizeMB * MiB")
    first, second = (on(machine, uuid) for uuid in uuids)
    assert 0.97 * size < first("gpu = Gpu(); gpu.memory()[1]") <= size
    before = second("gpu = Gpu(); gpu.memory()[0]")
    assert first(f"code_of(cuda.cuMemAlloc({int(0.8 * size)}))") == 0
    assert first(f"code_of(cuda.cuMemAlloc({int(0.3 * size)}))") == 2
    assert second("gpu.memory()[0]") == before
    listed = (
        "[p.pid for p in N.nvmlDeviceGetComputeRunningProcesses(N.nvmlDeviceGetHandleByUUID({!r}))]"
    )
    assert [admin(listed.format(uuid)) for uuid in uuids] == [[first.pid], [second.pid]]
    assert machine.on_card().keys() == {first.pid, second.pid}


def test_nothing_is_destroyed_while_something_is_on_it(admin, machine):
    program = on(machine, admin("make(2, 0)"))
    program("gpu = Gpu()")
    admin("(within,) = gpu_instances(); (compute,) = compute_instances(within)")
    assert admin("error_of(N.nvmlComputeInstanceDestroy, compute)") == "InUse"
    program.kill()
    assert admin("error_of(N.nvmlGpuInstanceDestroy, within)") == "InUse"
    becomes(lambda: admin("error_of(N.nvmlComputeInstanceDestroy, compute)"), None)
    assert admin("error_of(N.nvmlGpuInstanceDestroy, within), layout()") == [None, []]


def test_instances_outlast_the_process_that_made_them(admin, machine):
    maker = machine.program().load("mig.py")
    uuid = maker("make(1, 2)")
    maker.kill()
    assert admin("uuids(), layout()") == [[uuid], [[2, 1, 1]]]


def test_a_checkpoint_fails(admin, machine):
    uuid = admin("make(1, 0)")
    program, mover = on(machine, uuid), on(machine, uuid)
    program.fill("16 * MiB")
    mover("check(cuda.cuInit(0))")
    assert mover(f"checkpoint('Lock', {program.pid}) or checkpoint('Checkpoint', {program.pid})")


def test_the_mode_changes_only_on_an_idle_card(admin, machine):
    program = on(machine, admin("make(1, 0)"))
    program("gpu = Gpu()")
    try:
        assert admin("N.nvmlDeviceSetMigMode(card(), 0)") == 19  # IN_USE
    except ProgramError as error:
        assert "InUse" in str(error)  # noqa: PT017
    assert admin("N.nvmlDeviceGetMigMode(card())[0]") == 1
    admin("N.nvmlDeviceSetMigMode(card(), 1)")
    assert admin("list(N.nvmlDeviceGetMigMode(card()))") == [1, 1]
