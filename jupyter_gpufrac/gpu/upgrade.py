"""Notices that the driver's packages have been replaced under a running kernel module.

Processes that have the old libraries loaded go on, the broker's helpers among them. But no new one
can use the driver, so a helper that died could not be replaced, and nothing could be restored.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress

import psutil

from .checkpoint import START_TIMEOUT, DriverError, Helper
from .nvml import MISMATCH, MISMATCH_REMEDY

LOOK_EVERY = 2.0
LOOKS_BETWEEN_TRIES = 15
SETTLING_TRIES = 4  # packages are unpacked one by one


def _stamps(paths: list[str]) -> list[object]:
    found: list[object] = []
    for path in paths:
        with suppress(OSError):
            stat = os.stat(path)
            found.append((path, stat.st_ino, stat.st_mtime_ns))
    return found


async def _try_afresh(mask: Mapping[str, str]) -> str:
    helper = Helper(mask)
    try:
        await helper.call("Nvml", patience=START_TIMEOUT)
    except DriverError as error:
        return f"{MISMATCH} (in a new process, {error}). {MISMATCH_REMEDY}"
    finally:
        await helper.stop()
    return ""


async def mismatches(mask: Mapping[str, str]) -> AsyncIterator[str]:
    """Watch for a driver upgrade under the running broker.

    What is wrong, or nothing, whenever the driver's files have changed, and while it lasts.
    """
    mapped = await asyncio.to_thread(psutil.Process().memory_maps)
    paths = [*(part.path for part in mapped if "libnvidia-ml" in part.path), "/etc/ld.so.cache"]
    stamps, tries_left, looks = _stamps(paths), 0, 0
    while True:
        await asyncio.sleep(LOOK_EVERY)
        before = stamps
        stamps = _stamps(paths)
        if stamps != before:
            tries_left, looks = SETTLING_TRIES, 0
        if tries_left and looks % LOOKS_BETWEEN_TRIES == 0:
            yield (problem := await _try_afresh(mask))
            tries_left -= not problem
        looks += 1
