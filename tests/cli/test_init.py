"""`gpufrac init`. tests/deploy installs and runs what it writes."""

import os
import pty
import re
import subprocess
from pathlib import Path

import pytest
from traitlets.config.loader import PyFileConfigLoader

from jupyter_gpufrac.common.units import GiB
from jupyter_gpufrac.errors import BadInput, Unavailable
from jupyter_gpufrac.gpu.nvml import Device
from jupyter_gpufrac.hub.profiles import parse_profiles
from jupyter_gpufrac.local.init.files import all_files, broker_units
from jupyter_gpufrac.local.init.sizing import size_for
from tests.support.outside import set_compute_mode

from .test_local import NO_DRIVER


def gpus(*sizes):
    return [Device(i, f"GPU-{i}", f"Model {size}", size * GiB, 0) for i, size in enumerate(sizes)]


def said_by(ran):
    return " ".join(ran.stdout.split())


@pytest.mark.parametrize(
    ("sizes", "users", "guarantee", "limit", "guarantees", "times"),
    [
        ((24, 24), 12, 0.25, 0.5, 8, (300, 1800)),  # the manual's example
        ((24, 24), 2, 1, None, 2, (900, 14400)),
        ((24, 24), 3, 0.5, 1, 4, (900, 14400)),
        ((80,), 40, 0.125, 0.25, 8, (300, 1800)),
        ((4,), 10, 0.5, 1, 2, (300, 1800)),
        ((24, 48), 6, "11.5GiB", "23GiB", 6, (900, 14400)),
    ],
)
def test_the_default_profile_and_the_times_suit_the_gpus_and_the_people(
    sizes, users, guarantee, limit, guarantees, times
):
    sizing = size_for(gpus(*sizes), 1024 * GiB, users)
    everyday = sizing.profiles[0]
    assert (everyday["gpu_guarantee"], everyday.get("gpu_limit")) == (guarantee, limit)
    assert (sizing.guarantees, (sizing.idle_after, sizing.release_after)) == (guarantees, times)


@pytest.mark.parametrize(("ram", "may_grow"), [(96, True), (95, False)])
def test_notebooks_may_grow_only_if_there_is_ram_to_park_them(ram, may_grow):
    sizing = size_for(gpus(24, 24), ram * GiB, 12)
    assert ("gpu_limit" in sizing.profiles[0], "gpu_limit" in sizing.login_profile) == (
        may_grow,
        may_grow,
    )


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("slugs", "room"),
    [
        pytest.param("everyday whole cpu", 4, marks=pytest.mark.gpus("2x4GiB")),
        pytest.param("mig-2g.10gb cpu", 3, marks=pytest.mark.gpus("1xa100-40gb:mig")),
        pytest.param(
            "everyday whole-1 whole-2 mig-2g.10gb cpu",
            3,
            marks=pytest.mark.gpus("1xa100-40gb,1xh100-80gb,1xa100-40gb:mig"),
        ),
    ],
)
def test_a_broker_with_its_settings_grants_every_profile_and_as_many_as_it_says(
    machine, slugs, room
):
    ran = machine.gpufrac("init", "--users", "3")
    assert f"room for {room} of these" in said_by(ran), ran.stderr
    folder = machine.folder / "gpufrac-setup"
    config = PyFileConfigLoader(str(folder / "jupyterhub_config.py")).load_config()
    profiles = parse_profiles(config.GPUFracMixin.gpu_profiles)
    assert " ".join(profile.slug for profile in profiles) == slugs
    client = machine.broker(config_file=folder / "gpufrac.py").client
    offers = client.offers("any", [each.request for each in profiles if each.share])["offers"]
    assert [offer["refusal"] for offer in offers] == [None] * (len(profiles) - 1)
    for number in range(room):
        client.create_claim(**profiles[0].request, key=str(number))
    with pytest.raises(Unavailable):
        client.create_claim(**profiles[0].request, key="one too many")


def test_it_asks_on_a_terminal_until_it_gets_a_number(machine):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"a dozen\n\n 12 people\n")
    ran = machine.gpufrac("init", stdin=terminal)
    os.close(keyboard)
    os.close(terminal)
    assert "'a dozen' is not a number of people" in ran.stdout
    assert "there are 12 people" in said_by(ran)


@pytest.mark.parametrize(
    ("words", "added", "says"),
    [
        ((), {}, "Give the number with --users"),
        (("--users", "0"), {}, "'0' is not a number of people"),
        (("--users", "2.5"), {}, "'2.5' is not a number of people"),
        (("--users", "2"), NO_DRIVER, "NVIDIA's driver is not installed"),
        (("--users", "2", "tour_gpu.py"), {}, "tour_gpu.py cannot be written"),
    ],
)
def test_when_it_cannot_go_on_it_says_why_and_writes_nothing(machine, words, added, says):
    ran = machine.gpufrac("init", *words, added=added, stdin=subprocess.DEVNULL)
    assert (ran.returncode > 0, says in ran.stderr) == (True, True), ran.stderr
    assert not (machine.folder / "gpufrac-setup").exists()


def test_a_file_is_replaced_only_with_force_and_a_link_is_not_followed(machine):
    (folder := machine.folder / "my lab").mkdir()
    (mine := machine.folder / "mine").write_text("mine")
    (folder / "install.sh").symlink_to(mine)
    ran = machine.gpufrac("init", "--users=2", "my lab")
    assert (ran.returncode, "already has install.sh" in ran.stderr) == (2, True)
    assert [file.name for file in folder.iterdir()] == ["install.sh"]
    ran = machine.gpufrac("init", "--users=2", "my lab", "--force")
    assert ran.stdout.endswith(f"sh '{folder}/install.sh'\n")
    assert (len(list(folder.iterdir())), mine.read_text()) == (8, "mine")


def test_it_warns_of_too_little_ram_an_old_driver_and_a_gpu_that_cannot_be_shared(machine):
    set_compute_mode(machine, "EXCLUSIVE_PROCESS")
    added = {"GPUFRAC_SIM_DRIVER": "550.54.15"}
    said = said_by(machine.gpufrac("init", "--users=10000", added=added))
    assert re.search(
        r"Warning: This machine has \d+ GiB of RAM, and it may need 22\d\d\d GiB", said
    )
    assert "too old to park" in said
    assert "nvidia-smi -i 0 -c DEFAULT" in said


def test_without_jupyterhub_only_the_brokers_files_are_written():
    files = all_files(size_for(gpus(24), 64 * GiB, 4), Path("/opt/gpufrac/bin"), with_hub=False)
    assert sorted(files) == [
        *("gpufrac-jobs.service", "gpufrac.py", "gpufrac.service", "install.sh", "ssh-logins.sh")
    ]


def test_the_units_take_a_path_with_a_space_and_refuse_one_that_they_would_misread():
    assert '"PATH=/opt/our lab/bin:' in broker_units(Path("/opt/our lab/bin"))["gpufrac.service"]
    with pytest.raises(BadInput, match="with '%' in it"):
        broker_units(Path("/opt/100%/bin"))
