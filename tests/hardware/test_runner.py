"""The runner and the pack of `tests/on-gpu`, on made-up tests."""

import json
import shutil
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from .pack import leave_out, listed_packages, remove_from_wheel
from .parts import PARTS, files_by_part

TESTS = Path(__file__).parents[1]
# The runner takes any file that names this mark, and must not take this one.
MARK = "_".join(["any", "driver"])


@pytest.fixture
def run(machine):
    """Runs the part `gate`, which consists of the given source. Gives the exit code and report."""
    tests = machine.folder / "tests"
    shutil.copytree(TESTS / "hardware", tests / "hardware", ignore=shutil.ignore_patterns("test_*"))
    shutil.copytree(TESTS / "support", tests / "support")
    (tests / "gate").mkdir()
    for name in ("__init__.py", "conftest.py", "gate/__init__.py"):
        shutil.copy(TESTS / name, tests / name)

    def run(source, *options):
        header = f"import os, time, pytest\npytestmark = pytest.mark.{MARK}\n"
        (tests / "gate/test_it.py").write_text(header + source)
        ran = machine.run(sys.executable, "-m", "tests.hardware", "--part=gate", *options)
        return ran.returncode, json.loads((machine.folder / "dist/gpu-report.json").read_text())

    return run


def outcomes(report):
    tests = report["parts"]["gate"]["tests"]
    return {name.partition("::test_")[2]: result["outcome"] for name, result in tests.items()}


@pytest.mark.thorough
def test_a_part_goes_on_after_a_failure_and_after_a_crash(run):
    code, report = run("""
def test_fails(record_property):
    record_property("measurement", ("size", "small", {"bytes": 5}))
    assert not "the cause"
def test_crashes(): os._exit(0)
def test_passes(): pass
""")
    assert (code, report["machine"]["simulated"]) == (1, True)
    assert outcomes(report) == {"fails": "failed", "crashes": "failed", "passes": "passed"}
    assert report["measurements"] == {"size": {"small": {"bytes": 5}}}
    assert "the cause" in next(iter(report["parts"]["gate"]["tests"].values()))["message"]


@pytest.mark.thorough
def test_a_part_stops_at_its_time_limit_and_goes_on_from_there(run):
    source = "def test_hangs(): time.sleep(600)\ndef test_passes(): pass"
    code, report = run(source, "--seconds=20")
    assert (code, outcomes(report)) == (1, {"hangs": "failed"})
    assert report["parts"]["gate"]["not_reached"] == ["tests/gate/test_it.py::test_passes"]
    _, report = run(source)
    assert outcomes(report) == {"hangs": "failed", "passes": "passed"}


@pytest.mark.thorough
def test_results_from_another_driver_are_not_kept(machine, run):
    run("def test_earlier(): pass")
    machine.environment["GPUFRAC_SIM_DRIVER"] = "600.1"
    code, report = run("def test_later(): pass")
    assert (code, outcomes(report)) == (0, {"later": "passed"})


def test_every_file_that_a_part_names_is_run():
    found = files_by_part(TESTS)
    named = [(part, TESTS / name) for part in PARTS for name in PARTS[part] if name.endswith(".py")]
    assert [file for part, file in named if file not in found[part]] == []
    assert all(found.values())


@pytest.mark.parametrize(
    "listed",
    [
        "cuda-bindings, Jinja2, jupyter-gpufrac.",
        "# not tornado\ncuda_bindings==13.0.3\nJinja2 @ file:///wheels\njupyter-gpufrac==0.1.0",
        "Package       Version\n------------- -------\ncuda-bindings 13.0.3\njinja2        3.1.6",
    ],
    ids=["commas", "pip freeze", "pip list"],
)
def test_the_pack_leaves_out_listed_packages_but_never_gpufrac(tmp_path, listed):
    for name in ("cuda_bindings", "jinja2", "jupyter_gpufrac", "tornado"):
        (tmp_path / f"{name}-1.0-py3-none-any.whl").touch()
    leave_out(tmp_path, listed_packages(listed))
    left = {wheel.name.partition("-")[0] for wheel in tmp_path.iterdir()}
    assert left == {"jupyter_gpufrac", "tornado"}


def test_a_folder_is_removed_from_a_wheel_and_from_its_record(tmp_path):
    files = {"a/code.py": "1", "a/icons/x": "2", "a.dist-info/RECORD": "a/code.py,,\na/icons/x,,\n"}
    with ZipFile(tmp_path / "a.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    remove_from_wheel(tmp_path / "a.whl", "/icons/")
    with ZipFile(tmp_path / "a.whl") as wheel:
        left = {name: wheel.read(name) for name in wheel.namelist()}
    assert left == {"a/code.py": b"1", "a.dist-info/RECORD": b"a/code.py,,\n"}
