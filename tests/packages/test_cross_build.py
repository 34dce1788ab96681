"""GPUFRAC_ARCH never puts another processor's libraries where this checkout would load them."""

import os
import subprocess
import sys

import pytest

from tests.support.docs import REPOSITORY


@pytest.mark.parametrize(
    ("command", "architecture", "cause"),
    [
        (["hatch_build.py"], "aarch64", "only for building a wheel"),
        (
            ["-m", "hatchling", "build", "-t", "wheel:editable"],
            "aarch64",
            "only for building a wheel",
        ),
        (["-m", "hatchling", "build", "-t", "wheel"], "arm", "must be x86_64 or aarch64"),
    ],
)
def test_a_build_that_cannot_work_is_refused(tmp_path, command, architecture, cause):
    (tmp_path / "pyproject.toml").write_text(
        '[project]\nname = "example"\nversion = "1"\n[tool.hatch.build.targets.wheel.hooks.custom]'
    )
    (tmp_path / "jupyter_gpufrac").mkdir()
    for name in ("hatch_build.py", "jupyter_gpufrac/__init__.py"):
        (tmp_path / name).write_text((REPOSITORY / name).read_text())
    environment = os.environ | {"GPUFRAC_ARCH": architecture}
    ran = subprocess.run(
        [sys.executable, *command], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert ran.returncode == 1
    assert cause in ran.stderr
    assert not (tmp_path / "jupyter_gpufrac/_native").exists()
