"""How much of a GPU is left out of its usable memory, because others hold it for good.

A desktop never gives its memory back, so a share that counted on it could not be kept. The same
goes for any program that has held memory for longer than a guarantee would wait for it. A large
one is different: it is probably someone's training run, which will end. Shares are fractions of the
usable memory, so they wait for such a program, and do not shrink for it.
"""

import math
import time

from ...common.units import MiB
from ...gpu.nvml import Device

GONE_AFTER = 2.0  # a shorter dip may only be a gate's count running ahead of the driver
ROOM_TO_GROW = 1.25


class Lasting:
    """Follows a changing amount, but only as far as each change lasts. It starts at the first."""

    def __init__(self, rise_after: float) -> None:
        self._rise_after = rise_after
        self._level: int | None = None
        self._candidate = 0  # the nearest to the level that the amount has come since it left it
        self._left_at = 0.0

    def follow(self, amount: int, now: float) -> int:
        if self._level is None:
            self._level = self._candidate = amount
        if amount > self._level and self._candidate > self._level:
            self._candidate = min(self._candidate, amount)
        elif amount < self._level and self._candidate < self._level:
            self._candidate = max(self._candidate, amount)
        else:
            self._candidate = amount
            self._left_at = now
        patience = self._rise_after if amount > self._level else GONE_AFTER
        if now - self._left_at >= patience:
            self._level = self._candidate
        return self._level


class SetAside:
    """The memory that is set aside on one GPU."""

    def __init__(self, device: Device, setting: int | None, max_wait: float) -> None:
        self._device = device
        self._is_fixed = setting is not None
        self._others = Lasting(rise_after=max_wait)
        self._lasting = 0
        self.size = setting or 0

    def review(self, foreign: int | None, graphics: int) -> None:
        """`foreign` is the memory that no claim holds, beyond what the headroom absorbs.

        It is None if that is not known yet.
        """
        if self._is_fixed:
            return
        device, absorbed = self._device, self._device.headroom // 2
        desktop = max(0, graphics - absorbed)
        if foreign is not None:
            self._lasting = self._others.follow(max(0, foreign - desktop), time.monotonic())
        held = desktop + (self._lasting if self._lasting <= device.usable // 4 else 0)
        wanted = math.ceil((held + absorbed) * ROOM_TO_GROW / MiB) * MiB - absorbed if held else 0
        # The size stays put while it fits, so that equal fractions give equal shares.
        if held > self.size or wanted < self.size * 3 // 4:
            self.size = min(wanted, device.usable // 2)
