"""Every decision, as pure functions over frozen values. No I/O, and no clock.

share      what is asked for
keys       checks the dicts of a config
state      what the policy knows, and `actions` what it may do about it
admission  which GPU can promise a guarantee
pools      which GPUs a share may go to, and `bookings` whose they are when
demands    who waits for room, in which order
line       how owners take turns on an overcommitted GPU
grace      when a parked burster may displace owners for a moment
costs      how long moves take
returning  how long an owner who comes back would wait
victims    who makes way, and `room` how much that frees
serving    meets or refuses each demand, and `tidying` does what needs no room
queue      the order of jobs, `starting` which of them start, and `placing` where
packing    the score for fragmentation
clearing   holding GPUs for a job, and moving others
mig        all that is decided for cards in MIG mode
plan       puts these together
finishing  calls off parks that are no longer needed, and closes grace runs
retry      when a move that was called off is tried again
rescue     what processes may have when no broker will follow
placed     claims that Slurm or Kubernetes has placed
holdings   whose memory is whose, for reports
quotas     what one user may hold
resizing   how a claim's share may change
compute    the one rule for GPU time, and `turns` how it is kept
"""
