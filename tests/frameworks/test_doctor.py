"""`gpufrac doctor`'s trials of the frameworks that are installed."""

import subprocess

import pytest

from tests.support.machine import GPUFRAC

TRIALS = ("handoff, torch", "handoff, jax")


def findings(machine):
    """Each check's name with its line, as soon as `gpufrac doctor` has printed that."""
    process, _ = machine.start(GPUFRAC, "doctor", stdout=subprocess.PIPE)
    for line in process.stdout:
        yield line[6:28].strip(), line


@pytest.mark.any_driver
def test_pytorch_and_jax_come_back_intact(machine):
    lines = dict(findings(machine))
    assert [lines[name].split()[0] for name in TRIALS] == ["ok", "ok"], "".join(lines.values())


def test_a_restore_that_changes_bytes_fails_each_trial(machine):
    lines = {}
    for name, line in findings(machine):
        lines[name] = line
        if name == "handoff":  # any earlier, the broker's own trial would turn parking off
            machine.fault("restored-bytes", "")
    for name in TRIALS:
        assert lines[name].startswith("fail"), lines[name]
        assert "came back changed" in lines[name]
