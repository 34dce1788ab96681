"""The adapter to Kubernetes, which admits and places; docs/how-to/kubernetes.md has the design.

objects     what we write to the API server, as plain data; and `api` how
driver      on each node: prepares claims, for the calls that `kubelet` serves, with a `cdi` spec
publishing  on each node: its GPUs, what it can lend, and the state of its shares
operator    turns each GPUShare into a ResourceClaim
"""
