"""The parts of a run on a GPU, the most telling first."""

from pathlib import Path

# A file belongs to the first part that names it, or a folder above it.
PARTS = {
    "handoff": (
        "hardware/test_doctor.py",
        "hardware/test_contexts.py",
        "frameworks/test_story.py",
        "contract/test_checkpoint.py",
    ),
    "moves": ("hardware/test_moves.py",),
    "programs": (
        "hardware/test_survival.py",
        "hardware/test_waking.py",
        "hardware/test_managed.py",
        "hardware/test_nvidia_smi.py",
    ),
    "training": ("hardware/test_training.py",),
    "frameworks": ("frameworks",),
    "gate": ("gate",),
    "driver": ("contract",),
    "rest": (".",),
}


def _files_at(path: Path) -> list[Path]:
    found = sorted(path.rglob("test_*.py")) if path.is_dir() else [path] * path.exists()
    # The other files may import packages that the pack leaves out.
    return [file for file in found if "any_driver" in file.read_text()]


def files_by_part(tests: Path) -> dict[str, list[Path]]:
    owners: dict[Path, str] = {}
    for part, names in PARTS.items():
        for name in names:
            for file in _files_at(tests / name):
                owners.setdefault(file, part)
    return {part: [file for file, owner in owners.items() if owner == part] for part in PARTS}
