"""Small tools that every other package may use. They need only the standard library.

`share_fields` declares the fields of a share. `units` reads and prints sizes and durations, and
`text` keeps what users write from steering a terminal. `environment` has the variables that put a
process under a claim. `children` runs and ends process trees. `timeouts` and `rate_limit` are for
code that waits.
"""
