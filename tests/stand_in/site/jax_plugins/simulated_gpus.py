"""JAX tries CUDA only if a device file such as /dev/nvidia0 exists. This adds the simulator's."""

import os

from jax._src import hardware_utils


def initialize():
    if "GPUFRAC_SIM" in os.environ:
        devices = os.path.join(os.environ["GPUFRAC_SIM"], "devices")
        hardware_utils._NVIDIA_GPU_DEVICES.append(devices)
