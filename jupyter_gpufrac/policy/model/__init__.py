"""The values that the policy reads and returns.

A `share` is what someone asks for. The `state` is a whole node at one moment, with `mig_layout` for
GPUs in MIG mode and `costs` for how long moves take. `actions` are what a plan orders, and
`transitions` says what each of them changes.
"""
