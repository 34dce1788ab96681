"""Loads the stand-ins as Python starts. The loader then gives them to all that asks for those names."""

import ctypes
import os

os.environ.setdefault("GPUFRAC_SIM_KERNEL_US", "20")
# Or transformers would download GPU kernels, which could compute nothing here.
os.environ.setdefault("USE_HUB_KERNELS", "0")

for name in ("libcudart.so.13", "libcublasLt.so.13", "libcublas.so.13", "libcudnn.so.9"):
    ctypes.CDLL(os.path.join(os.path.dirname(__file__), name), os.RTLD_GLOBAL)
