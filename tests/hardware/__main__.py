"""Runs `gpufrac doctor`, the measurements and the tests that hold on any driver, on GPU 0.

The run comes in parts of under eight minutes, goes on after a failure, and writes one JSON report.
Other options go to pytest. `tests/on-gpu --pack --help` is about machines with no network.
"""

import subprocess
import sys
import time
from argparse import SUPPRESS, ArgumentParser
from collections import Counter
from pathlib import Path

from jupyter_gpufrac.common.children import adopt_orphans, end_descendants
from jupyter_gpufrac.errors import Unavailable

from .parts import PARTS, files_by_part
from .report import Report, describe_machine

PYTEST = [
    *(sys.executable, "-m", "pytest", "-p", "tests.hardware.recorder", "-p", "no:cacheprovider"),
    *("--real-gpu", "--thorough", "--continue-on-collection-errors", "--timeout=240"),
    *("--verbose", "--no-header", "--tb=short", "--show-capture=no"),
]
# pytest's exit codes. The ordinary ones say that all passed, some failed or none were selected.
ORDINARY_ENDS, USAGE_ERROR = (0, 1, 5), 4


def run_pytest(arguments: list[str], seconds: float) -> int | None:
    """Returns its exit code, or None if its time ran out. Nothing that it started is left."""
    process = subprocess.Popen([*PYTEST, *arguments])
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        end_descendants(grace=3)
        process.wait()


def run_part(path: Path, name: str, arguments: list[str], seconds: float) -> None:
    """Starts pytest again if it dies, until every test has a result or the time is over."""
    began = time.monotonic()
    arguments = [f"--gpu-report={path}", f"--gpu-part={name}", *arguments]
    while True:
        code = run_pytest(arguments, began + seconds - time.monotonic())
        if code == USAGE_ERROR:
            sys.exit("pytest could not start. Its error is above.")
        report = Report(path)
        part = report.part(name)
        test, since = part["running"] or (None, 0)
        if not test or code is None:
            break
        message = f"pytest ended with code {code} during this test."
        report.add_result(name, test, "failed", time.time() - since, message)
        if not part["not_reached"]:
            break
    # A test that had only the end of the part's time stays for the next run of the part.
    if part["running"] and time.time() - since > seconds / 2:
        message = f"The test was still running at the part's time limit of {seconds:.0f} s."
        report.add_result(name, test, "failed", time.time() - since, message)
    part["tests"].pop("pytest", None)
    if not test and code not in ORDINARY_ENDS and not part["not_reached"]:
        message = "pytest hung or crashed outside any test."
        report.add_result(name, "pytest", "failed", 0, message)
    part["running"] = None
    part["seconds"].append(round(time.monotonic() - began))
    report.save()


def summarise(report: Report, names: list[str]) -> bool:
    """Says how each part went, and returns whether all went well."""
    well = True
    print()
    for name in names:
        part = report.part(name)
        counts = Counter(result["outcome"] for result in part["tests"].values())
        counts["not reached"] = len(part["not_reached"])
        said = ", ".join(f"{count} {outcome}" for outcome, count in counts.items() if count)
        print(f"{name}: {said or 'no tests'}")
        for test, result in part["tests"].items():
            if result["outcome"] == "failed":
                print(f"    failed: {test}")
        if part["not_reached"]:
            print(f"    To go on where it stopped, run `tests/on-gpu --part {name}`.")
        well = well and not (counts["failed"] or counts["not reached"])
    print(f"The report is {report.path}.")
    return well


def main() -> int:
    parser = ArgumentParser(prog="tests/on-gpu", description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--part",
        choices=PARTS,
        action="append",
        help="run only this part, and stop when its time is over (default: all, to their end)",
    )
    parser.add_argument(
        "--report",
        type=Path,
        metavar="FILE",
        default=Path("dist/gpu-report.json"),
        help="the report to write or add to (default: dist/gpu-report.json)",
    )
    parser.add_argument(
        "--seconds", type=int, default=450, help="the time limit of a part (default: 450)"
    )
    # These come from tests/on-gpu, which installs first and then runs this in another folder.
    parser.add_argument("--called-from", type=Path, default=Path.cwd(), help=SUPPRESS)
    parser.add_argument("--spent", type=int, default=0, help=SUPPRESS)
    given, for_pytest = parser.parse_known_args()
    if given.seconds <= 0:
        parser.error("--seconds must be more than 0.")
    path = given.called_from / given.report
    try:
        Report(path).begin(describe_machine())
    except Unavailable as error:
        parser.exit(1, f"{error}\n")
    except (OSError, ValueError) as error:
        parser.error(f"cannot use {path} as the report: {error}")

    adopt_orphans()
    names, files = given.part or list(PARTS), files_by_part(Path("tests"))
    spent = min(given.spent, given.seconds // 2)
    for name in filter(files.get, names):
        left = None
        while True:
            print(f"\nPart {[*PARTS].index(name) + 1} of {len(PARTS)}: {name}", flush=True)
            run_part(path, name, [*map(str, files[name]), *for_pytest], given.seconds - spent)
            before, left, spent = left, Report(path).part(name)["not_reached"], 0
            if given.part or not left or left == before:
                break
    return 0 if summarise(Report(path), names) else 1


if __name__ == "__main__":
    sys.exit(main())
