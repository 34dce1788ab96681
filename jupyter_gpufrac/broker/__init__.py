"""The one daemon on a node. It alone decides, parks and resumes.

Events (`api`, `gates`, `jobs`) only change the records in `node`. The loop in `reconcile` reads the
cards, hands a `snapshot` to the policy, and carries out its plan through `gates`, `mover` and
`jobs`. Turns on a card are too short for that loop: each card's `timekeeper` hands them out.
"""
