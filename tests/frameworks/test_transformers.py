"""`device_map="auto"` fills the GPU with as many layers as it is told there is free memory for."""

import pytest

from .lending import lent

pytestmark = [pytest.mark.any_driver, pytest.mark.gpus("1x4GiB")]

MiB = 2**20
# About 200 MiB of weights, made here because a machine with a GPU may have no network.
SAVE = """
import torch
from transformers import AutoModelForCausalLM, GPT2Config

config = GPT2Config(n_layer=16, n_embd=512, n_head=8, vocab_size=1000, bos_token_id=0, eos_token_id=0)
original = AutoModelForCausalLM.from_config(config)
original.save_pretrained("model")

def leave_free(size):
    return torch.empty(torch.cuda.mem_get_info()[0] - size, dtype=torch.uint8, device="cuda")

def load():
    return AutoModelForCausalLM.from_pretrained("model", device_map="auto")

def devices(model):
    return sorted({parameter.device.type for parameter in model.parameters()})

def runs(model):
    with torch.no_grad():
        return model(torch.arange(8)[None].cuda()).logits.shape == (1, 8, 1000)

def has_its_weights(model):
    pairs = zip(model.parameters(), original.parameters(), strict=True)
    return all(torch.equal(loaded.cpu(), saved) for loaded, saved in pairs)

# Kernels and cuBLAS take their memory now, so that the memory that is left free stays free.
runs(original.cuda())
original.cpu()
torch.cuda.empty_cache()
"""


def test_a_model_that_fits_the_share_is_loaded_lent_and_comes_back(machine):
    broker = machine.broker()
    program = broker.claim(0.5).program()
    program(SAVE)
    program(f"other = leave_free({1400 * MiB}); model = load()")
    assert program("devices(model), runs(model)") == [["cuda"], True]
    with lent(broker, program):
        assert program("runs(model) and has_its_weights(model)")


def test_the_layers_that_do_not_fit_the_share_stay_on_the_host(machine):
    claim = machine.broker().claim(0.5)
    program = claim.program()
    program(SAVE)
    program(f"other = leave_free({150 * MiB}); model = load()")
    assert set(program("list(model.hf_device_map.values())")) == {0, "cpu"}
    assert program("runs(model)")


def test_a_limit_that_a_busy_neighbour_has_taken_is_not_planned_for(machine):
    broker = machine.broker()
    neighbour = broker.claim(0.6, idle_after=600).program()
    neighbour(f"""
        gpu = Gpu(); data = Array(gpu, {0.55 * machine.total})
        def work():
            cuda.cuCtxSetCurrent(gpu.context)
            while True: gpu.spin(0.001); time.sleep(0.05)
        threading.Thread(target=work, daemon=True).start()
    """)
    program = broker.claim(0.4, 0.9).program()
    program(SAVE)
    program(f"other = leave_free({150 * MiB}); model = load()")
    assert set(program("list(model.hf_device_map.values())")) == {0, "cpu"}
    assert program("runs(model)")
