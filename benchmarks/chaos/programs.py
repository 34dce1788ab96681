"""The commands that the chaos run starts."""

import random
import sys
from pathlib import Path

from .checked import HABITS

CHECKED = [sys.executable, "-I", "-S", str(Path(__file__).with_name("checked.py"))]
TRAINING = [sys.executable, str(Path(__file__).with_name("training.py"))]
PYTORCH = "trains_with_PyTorch"
KILLED = (-9, 137)
MAY_BE_REFUSED = {"MAY_BE_REFUSED": "1"}
MUST_BE_REFUSED = MAY_BE_REFUSED | {"MUST_BE_REFUSED": "1"}
MiB, GiB = 2**20, 2**30
# The bytes that a program takes on each MIG profile. Two such programs never fit on one instance.
MIG_SIZES = {"1g.5gb": 4 * GiB, "2g.10gb": 8 * GiB, "3g.20gb": 16 * GiB, "4g.20gb": 16 * GiB}


def command_for(rng: random.Random, size: int, habit: str, endless: bool = False) -> list[str]:
    """Return a program that takes about `size` bytes on each of its GPUs, and checks them."""
    seed = rng.getrandbits(32)
    if habit == PYTORCH:
        return [*TRAINING, str(seed), str(min(size // 4, 30 * MiB)), "300"]
    if habit == "starts_workers":
        size //= 3
    rounds = 10**9 if endless else rng.randrange(20, 60)
    return [*CHECKED, str(seed), str(size), str(rounds), "0.1", *[habit] * (habit in HABITS)]


def in_words(habit: str) -> str:
    return habit.replace("_", " ") or "well behaved"
