"""`gpufrac replay`: the broker's own `plan`, under a virtual clock.

workload   what is replayed; `traces`, `ledgers` and `synthetic` make it, and `tables` reads CSV
engine     a node with no driver, under our policy or one of the `baselines`
tally      what is measured, and `report` how it is shown
mig        GPUs in MIG mode, and `mig_jobs` two workloads for them
pack       the packing experiment, which has no clock
"""
