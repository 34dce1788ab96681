"""The simulated NVML answers the calls that frameworks and monitors look up."""

import pytest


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
