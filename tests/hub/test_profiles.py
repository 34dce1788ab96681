import os

import pytest

from hub_spawner import GPUFracSpawner
from jupyter_gpufrac.errors import BadInput, Forbidden
from jupyter_gpufrac.hub.profiles import open_to, parse_profiles


@pytest.mark.parametrize(
    ("profiles", "says"),
    [
        ([], "at least one"),
        ({"slug": "a"}, "must be a list"),
        (["a"], "Make it a dict"),
        ([{"gpu_guarantee": 0.5}], "no slug"),
        ([{"slug": "a"}, {"slug": "a"}], "profile 2: An earlier profile"),
        ([{"slug": "a", "colour": 1}], "The keys are slug, "),
        ([{"slug": "a", "groups": "staff"}], "Make it a list"),
        ([{"slug": "a", "gpu_limit": 0.5}], "no gpu_guarantee"),
        ([{"slug": "a", "gpu_guarantee": 0.5, "gpu_limit": "25%"}], "above its limit"),
        ([{"slug": "a", "gpu_guarantee": 25}], "25% for a percentage"),
        ([{"slug": "a", "priority": 1}], "a priority but no gpu_guarantee"),
        ([{"slug": "a", "gpu_guarantee": 0.5, "priority": 0.5}], "priority is 0.5"),
        (
            [{"slug": "a", "gpu_guarantee": 0.5, "compute_guarantee": 0.5, "compute_limit": "1/4"}],
            "below the compute guarantee",
        ),
        ([{"slug": "a", "idle_after": -1}], "0 or more"),
    ],
)
def test_a_mistake_in_the_profiles_is_named(profiles, says):
    with pytest.raises(BadInput, match=says):
        parse_profiles(profiles)


def test_a_user_with_no_profile_is_told_whom_to_ask():
    with pytest.raises(Forbidden, match="Ask your admin"):
        open_to(parse_profiles([{"slug": "a", "groups": ["staff"]}]), {"students"})


def test_a_pid_from_before_a_reboot_is_not_taken_for_the_server():
    running = GPUFracSpawner()
    running.pid = os.getpid()
    state = running.get_state()
    cases = (state, state | {"gpufrac_boot": "an earlier one"}, {"pid": os.getpid()})
    loaded = [GPUFracSpawner() for _ in cases]
    for spawner, stored in zip(loaded, cases, strict=True):
        spawner.load_state(stored)
    assert [spawner.pid for spawner in loaded] == [os.getpid(), 0, os.getpid()]
