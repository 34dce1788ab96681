"""What users, hubs and processes ask of the broker. The rules themselves are in the policy.

`callers` says who is asking. `admission`, `logins`, `external` and `submissions` admit servers,
logins, the jobs of Slurm and Kubernetes, and our own jobs, within `quotas` and `bookings`.
`standing` relocates claims, and gives and takes their guarantees. `resizing` and `moves` act on a
running claim. `sessions`, `kernels` and `leftovers` follow its
processes, and `explanations` tells their owners why they wait.
"""
