import json

import pytest

pytestmark = [pytest.mark.any_driver, pytest.mark.thorough]


def test_the_doctor_finds_nothing_wrong(machine, measure):
    ran = machine.gpufrac("doctor", "--gpu", "0", "--json", timeout=220)
    assert ran.stdout, ran.stderr
    findings = measure("doctor", "GPU 0")
    findings |= json.loads(ran.stdout)
    assert [check for check in findings["checks"] if check["result"] == "fail"] == []
