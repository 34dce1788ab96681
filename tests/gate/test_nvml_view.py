"""NVML shows a claim its own GPUs, its limit, its use and its own processes."""

import pytest

from jupyter_gpufrac.clients.http import Client

pytestmark = pytest.mark.gpus("2x512MiB")

MiB = 2**20
UUIDS = "card(); [pynvml.nvmlDeviceGetUUID(card(i)) for i in range(pynvml.nvmlDeviceGetCount())]"
MEMORY = "m = card_memory({}); [m.total, m.used, m.free, m.reserved]"


@pytest.fixture(scope="module")
def broker(module_machine):
    return module_machine.broker(idle_after=600)


@pytest.fixture(scope="module")
def claim(broker):
    """It is on the node's second GPU, beside a neighbour who holds 200 MiB."""
    broker.claim(0.8)
    neighbour, own = broker.claim(0.5), broker.claim(0.25, 0.8)
    neighbour.program().fill("200 * MiB")
    return own


@pytest.fixture(scope="module")
def worker(claim):
    program = claim.program()
    program.fill("50 * MiB")
    return program


def test_its_gpu_is_the_only_one_and_is_number_0(claim):
    program = claim.program()
    assert program(UUIDS) == [claim["gpu"]]
    assert program("pynvml.nvmlDeviceGetIndex(card())") == 0


def test_memory_is_the_limit_the_use_and_what_can_be_allocated(claim, worker):
    total, used, free, reserved = claim.program()(MEMORY.format(0))
    assert total == claim["limit"] == used + free + reserved
    assert 50 * MiB < used < 65 * MiB
    assert 200 * MiB < free < 245 * MiB
    worker(f"check(cuda.cuMemFree(check(cuda.cuMemAlloc({free - 2 * MiB}))))")


def test_only_its_own_processes_are_listed(module_machine, claim, worker):
    assert len(module_machine.on_card(1)) == 2
    assert [pid for pid, _ in claim.program()("card_processes()")] == [worker.pid]


def test_another_gpu_can_be_looked_up_by_uuid_and_is_shown_as_it_is(module_machine, claim):
    other = module_machine.observer(UUIDS)[0]
    look = (
        f"card(); pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByUUID({other!r})).total"
    )
    assert claim.program()(look) == module_machine.total


def test_one_variable_gives_the_whole_node_back(module_machine, claim):
    program = claim.program(GPUFRAC_SHOW_ALL_GPUS="1")
    assert program(UUIDS) == module_machine.observer(UUIDS)
    assert program(MEMORY.format(1))[0] == module_machine.total


def test_nvidia_smi_gets_only_the_memory_figures(module_machine, claim, worker):
    """The real one cannot run here. This is a Python of that name."""
    prefix = ("bash", "-c", 'exec -a "$(dirname "$1")/nvidia-smi" "$@"', "bash")
    program = module_machine.program(claim.environment, prefix)
    assert program(UUIDS) == module_machine.observer(UUIDS)
    assert program(MEMORY.format(1))[0] == claim["limit"]
    assert len(program("card_processes(1)")) == 2


def test_a_profile_with_no_gpu_sees_none(module_machine, claim):
    program = claim.program(GPUFRAC_CLAIM="none")
    assert program("pynvml.nvmlInit(); pynvml.nvmlDeviceGetCount()") == 0


def test_a_login_sees_the_share_that_it_would_get_and_reserves_nothing(machine):
    broker = machine.broker(login_profile={"gpu_guarantee": 0.5})
    broker.claim(0.8)
    program = machine.program(Client(machine.socket).login_environment())
    assert program("os.environ['CUDA_VISIBLE_DEVICES']") == "0"
    uuids, (total, *_) = program(UUIDS), program(MEMORY.format(0))
    assert len(broker.claims()) == 1
    program("Gpu()")
    assert [[login["gpu"], login["limit"]] for login in broker.claims()[1:]] == [[*uuids, total]]


def test_the_last_figures_are_kept_while_the_broker_is_away(machine):
    broker = machine.broker()
    program = broker.claim(0.25).program()
    before = program(MEMORY.format(0))
    broker.kill()
    assert program(MEMORY.format(0)) == before
