"""A token bucket, to keep one caller from taking all of a server's time."""

import time


class Bucket:
    """Allows a burst of calls, and after that a steady rate."""

    def __init__(self, rate: float, burst: float) -> None:
        self._rate = rate
        self._burst = burst
        self._tokens, self._at = burst, time.monotonic()
        self.taken = 0

    def take(self, leaving: int = 0) -> float:
        """0 if there was a token, beside those to leave; else how long until there is one."""
        now = time.monotonic()
        self._tokens = min(self._burst, self._tokens + (now - self._at) * self._rate)
        self._at = now
        if self._tokens < 1 + leaving:
            return (1 + leaving - self._tokens) / self._rate
        self._tokens, self.taken = self._tokens - 1, self.taken + 1
        return 0
