"""`gpufrac replay`: the broker's own plan, under a virtual clock.

A `workload` comes from `traces` or Slurm's `sacct`, which are read as `tables`, from `ledgers`, or
is `synthetic`. The `engine` plays its jobs and `notebooks` on a `node` of virtual `gpus`, under our
policy or one of the `baselines`. The `tally` measures the result, and `report` shows it.

`mig` does the same for GPUs in MIG mode, with `mig_jobs` and `mig_methods`. `pack` is the packing
experiment, which has no clock.
"""
