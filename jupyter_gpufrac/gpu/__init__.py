"""All that touches NVIDIA's driver.

`nvml` and `mig` read and partition GPUs. `checkpoint` calls libcuda, but only through a `helper`
process. `trial` tries a GPU out, `upgrade` notices a changed driver, and `host` measures host RAM.
"""
