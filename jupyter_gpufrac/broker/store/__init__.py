"""The broker's records, and their one owner.

`records` declares them, with the kinds of `fields` that they have. `store` makes every change, and
sends the `signals` that follow. The `ledger` keeps them on disk, with `spare_space` for when that
is full. `snapshot` turns them into the policy's frozen values.
"""
