"""Decides whether a share may be guaranteed, and on which GPU.

`guarantees` checks a share against the GPUs and chooses one, by the score in `packing`. `pools` and
`bookings` say which GPUs are open to whom, and `quotas` how much one user may have. `resize`
changes a running claim. `external` checks the claims that Slurm or Kubernetes asks for.

A share is not tied to one GPU. `rearrange` makes room on a GPU that seems full. It is used by
`servers` for a new server, by `booked_parts` for a booking of an amount, by `first_call` when a
claim begins to use CUDA, and by `standing` for the servers that are in line for a guarantee.
"""
