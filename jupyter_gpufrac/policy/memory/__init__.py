"""Decides who gets GPU memory now, and who makes way for them.

`requests` lists who is waiting, and with what right. `allocate` meets or refuses each request from
its GPU's `budget`, and `victims` chooses who is parked to make room. `finish` tidies up at the end
of a plan. `grace` lets a parked burster run briefly, and `overcommit` lets owners take turns.
`estimates` and `accounting` answer questions, and change nothing.
"""
