"""Every place that takes a share takes the same fields, and reads them in the same way."""

import inspect

import pytest
import yaml

import jupyter_gpufrac
from jupyter_gpufrac.broker.config import parse_login_profile
from jupyter_gpufrac.common.share_fields import FIELDS, JOB_FIELDS, RESIZE_FIELDS
from jupyter_gpufrac.errors import BadInput
from jupyter_gpufrac.hub.profiles import parse_profiles
from jupyter_gpufrac.kernel.magics import usage
from tests.support.docs import REPOSITORY


def hub_profile(keys):
    return parse_profiles([{"slug": "a", **keys}])[0]


@pytest.mark.parametrize("read", [hub_profile, parse_login_profile])
@pytest.mark.parametrize(
    ("typed", "meant"), [("false", False), ("No", False), (0, False), ("True", True), (True, True)]
)
def test_a_flag_means_the_same_in_both_kinds_of_profile(read, typed, meant):
    assert read({"gpu_guarantee": 0.5, "isolated": typed}).share.isolated is meant


@pytest.mark.parametrize("read", [hub_profile, parse_login_profile])
@pytest.mark.parametrize("field", FIELDS, ids=lambda field: field.name)
def test_both_kinds_of_profile_name_the_key_that_has_a_wrong_value(read, field):
    with pytest.raises(BadInput, match=rf"{field.setting} is \[\]. Make it"):
        read({"gpu_guarantee": 0.5, field.setting: []})


def test_the_magics_help_lists_every_option():
    of_resize, of_submit = usage().split("%gpufrac jobs")
    assert [field.flag for field in RESIZE_FIELDS if field.flag not in of_resize] == []
    flags = [*(field.flag for field in JOB_FIELDS), "--time", "--guaranteed", "--restartable"]
    assert [flag for flag in flags if flag not in of_submit] == []


def test_the_python_functions_take_every_field():
    def missing(function, fields):
        return {field.option for field in fields} - inspect.signature(function).parameters.keys()

    assert missing(jupyter_gpufrac.submit, JOB_FIELDS) == set()
    assert missing(jupyter_gpufrac.resize, RESIZE_FIELDS) == set()


def test_a_gpushare_has_exactly_the_fields_that_are_declared_for_it():
    crd = yaml.safe_load((REPOSITORY / "deploy/helm/gpufrac/crds/gpushares.yaml").read_text())
    spec = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    assert spec["properties"].keys() == {field.in_kubernetes for field in FIELDS} - {""}
