"""Sizes in bytes, and how they are written for people."""

KiB, MiB, GiB, TiB = 2**10, 2**20, 2**30, 2**40


def format_size(size: int) -> str:
    if size >= GiB:
        return f"{size / GiB:.2f}".rstrip("0").rstrip(".") + " GiB"
    return f"{size / MiB:.0f} MiB" if size >= MiB or not size else f"{size} B"
