"""What is on each GPU, according to NVML.

`discovery` finds the GPUs, and `gpus` keeps the last reading of each. `footprints`, `unlisted` and
`pids` work out how much each of our processes uses. `strays`, `outsiders` and `set_aside` are about
everything else on a GPU. `mig_instances` follows MIG instances, and the `partitioner` changes them.
"""
