"""In how many seconds a move that was called off is tried again."""

RESUME_AFTER = 0.5
# For a gated process whose room an owner needs, or could need at any moment.
LOAN_PARK_AFTER = 2.0


def park_after(failed_locks: int = 0) -> float:
    """A Lock holds the process's calls up while it waits, so each is tried later still."""
    return min(10.0 * 4.0 ** min(failed_locks, 9), 3600.0)
