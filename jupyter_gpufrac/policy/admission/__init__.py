"""Decides whether a share may be guaranteed, and on which GPU.

`guarantees` checks a share against the GPUs and chooses one, by the score in `packing`. `pools` and
`bookings` say which GPUs are open to whom, and `quotas` how much one user may have. `resize`
changes a running claim. `external` checks the claims that Slurm or Kubernetes asks for.
"""
