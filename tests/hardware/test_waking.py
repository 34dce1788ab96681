"""Which calls wake a parked process. Only a GPU shows what NVIDIA's runtime asks of the driver."""

import pytest

from tests.support.machine import ProgramError

from .programs import kinds, start

pytestmark = [pytest.mark.any_driver, pytest.mark.thorough, pytest.mark.gpus("1x1GiB")]

STAYS, WAKES, BLOCKS = "stays parked", "wakes", "blocks until it is resumed"
BLOCKED_AFTER = 15

# These need no GPU memory, so they must leave the process parked.
QUESTIONS = {
    "driver": [
        "gpu.memory()",
        "cuda.cuCtxGetCurrent()",
        "cuda.cuDevicePrimaryCtxGetState(0)",
        "cuda.cuDeviceGetName(64, 0)",
        "cuda.cuStreamIsCapturing(0)",
    ],
    "torch": [
        "time.sleep(2)",
        "torch.cuda.mem_get_info()",
        "thread = threading.Thread(target=torch.cuda.mem_get_info); thread.start(); thread.join()",
        "torch.cuda.is_available()",
        "torch.cuda.device_count()",
        "torch.cuda.current_device()",
        "torch.cuda.get_device_properties(0)",
        "torch.cuda.memory_allocated()",
        "torch.manual_seed(0)",
        "Training(device='cpu').step()",
    ],
    "jax": ["time.sleep(2)", "jax.devices()", "gpu.memory_stats()", "data.shape"],
    "cupy": [
        "cupy.cuda.runtime.memGetInfo()",
        "cupy.cuda.runtime.getDeviceCount()",
        "cupy.get_default_memory_pool().used_bytes()",
    ],
}
# These may do either.
OTHERS = {
    "driver": ["cuda.cuStreamQuery(0)", "cuda.cuCtxSynchronize()"],
    "torch": [
        "torch.cuda.current_stream().query()",
        "torch.cuda.synchronize()",
        "torch.cuda.empty_cache()",
        "torch.zeros(10).pin_memory()",
        "import gc; gc.collect()",
        "repr(training.model)",
    ],
    "jax": ["data.block_until_ready()"],
    "cupy": ["cupy.cuda.Device().synchronize()"],
}


def effect_of(call, broker, claim, program):
    claim.park()
    program.begin(call)
    if not program.answered(BLOCKED_AFTER) and claim["state"] == "parked":
        broker.client.move("resume", claim.id)
        program.result()
        return BLOCKS
    try:
        program.result()
    except ProgramError as error:
        return f"fails with {error}"
    return STAYS if claim["state"] == "parked" else WAKES


@pytest.mark.parametrize("kind", kinds("driver", "torch", "jax", "cupy"))
def test_reading_data_wakes_a_parked_process_and_questions_do_not(machine, measure, kind):
    broker = machine.broker()
    claim = broker.claim(0.5)
    program = start(machine, kind, claim)
    effects = measure("calls_to_a_parked_process", kind)
    for call in (*QUESTIONS[kind], *OTHERS[kind], "digest()"):
        effects[call] = effect_of(call, broker, claim, program)
    assert effects["digest()"] == WAKES
    assert [call for call in QUESTIONS[kind] if effects[call] != STAYS] == []
    assert [call for call in OTHERS[kind] if effects[call] not in (STAYS, WAKES)] == []
