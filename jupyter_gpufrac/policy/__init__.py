"""Every decision, as pure functions over frozen values. No I/O, and no clock.

share      what is asked for
state      what the policy knows, and `actions` what it may do about it
admission  which GPU can promise a guarantee
demands    who waits for room, in which order
victims    who makes way
plan       puts these together
holdings   whose memory is whose, for reports
resizing   how a claim's share may change
compute    the one rule for GPU time, and `turns` how it is kept
"""
