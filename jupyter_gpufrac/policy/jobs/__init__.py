"""Decides which queued jobs start, and where.

`life_cycle` is what any job goes through. `queue` puts jobs in order, `schedule` goes through them
in that order, and `placement` chooses a GPU for each. `backfill` reserves GPUs for a job that has
waited long, and lets short jobs use them meanwhile.
"""
