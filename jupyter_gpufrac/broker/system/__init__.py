"""What the broker needs from the operating system. Nothing here knows about GPUs or claims.

`procfs` looks at processes, `accounts` at users, and `peers` at who is calling. `clock` is for
stored deadlines. `tasks` runs work in the background, and `log` is the broker's log.
"""
