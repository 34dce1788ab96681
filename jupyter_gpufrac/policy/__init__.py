"""Every decision, as pure functions over frozen values. There is no I/O here, and no clock.

Start with `plan`. Each package below uses only those that are listed before it.

model      what the policy knows, the actions that it can order, and what each action changes
admission  whether a share may be guaranteed, and on which GPU
compute    how a GPU's time is divided
memory     who gets GPU memory now, and who makes way
jobs       which queued jobs start, and where
mig        what is different on GPUs in MIG mode
"""
