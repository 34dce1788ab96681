"""Reruns the benchmarks, one after the other. All of them take about two hours."""

import argparse
import subprocess
import sys
from pathlib import Path

# Each with the traces that it needs, as patterns of file names; then those that it can do without.
NEEDS: dict[str, tuple[list[str], list[str]]] = {
    **dict.fromkeys(
        ("startup", "resume", "widget", "idle", "scale", "crowd", "classroom"), ([], [])
    ),
    **dict.fromkeys(("lab", "engines", "chaos", "shares", "training", "gate"), ([], [])),
    "replay": (["philly*"], []),
    "packing": (["openb_node_list*", "openb_pod_list_default*"], ["openb_pod_list_[!d]*"]),
    "mig": ([], ["azure*"]),
}
OPTIONS = {"gate": ("hami", "nvshare"), "engines": ("kubernetes",)}
WITH_FRAMEWORKS = [str(Path(__file__).parents[1] / "tests/with-frameworks"), "python"]


def _runs(name: str, given: argparse.Namespace) -> list[list[str]]:
    def files(pattern: str) -> list[str]:
        return sorted(map(str, given.traces.glob(pattern))) if given.traces else []

    needed, optional = NEEDS[name]
    if missing := [pattern for pattern in needed if not files(pattern)]:
        print(f"Skipped: it needs --traces, with {' and '.join(missing)}.")
        return []
    words = [files(pattern)[0] for pattern in needed]
    words += [f"--{each}={value}" for each in OPTIONS.get(name, ()) if (value := vars(given)[each])]
    more = [file for pattern in optional for file in files(pattern)]
    return [words, *([file] for file in more)] if name == "mig" else [words + more]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"only these: {', '.join(NEEDS)}")
    parser.add_argument("--traces", type=Path, metavar="FOLDER", help="see docs/how-to/replay.md")
    parser.add_argument("--hami", metavar="LIBRARY", help="HAMi-core's libvgpu.so")
    parser.add_argument("--nvshare", metavar="LIBRARY", help="its libnvshare.so")
    parser.add_argument("--kubernetes", metavar="FOLDER", help="its programs, if not on PATH")
    given, failed = parser.parse_args(), []
    if unknown := set(given.names) - NEEDS.keys():
        parser.error(f"there is no benchmark {min(unknown)!r}; choose from {', '.join(NEEDS)}")
    for name in given.names or NEEDS:
        print(f"\n## {name}\n", flush=True)
        python = WITH_FRAMEWORKS if name == "training" else [sys.executable]
        for words in _runs(name, given):
            if subprocess.call([*python, "-m", f"{__package__}.{name}", *words]):
                failed.append(name)
    sys.exit(f"These failed: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
