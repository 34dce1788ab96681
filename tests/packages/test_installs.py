"""The sdist, the portable wheel and a git URL, each installed by pip away from the checkout."""

import os
import re
import shutil
import signal
import subprocess
import sys
import zipfile

import pytest
from playwright.sync_api import expect

from jupyter_gpufrac import __version__
from tests.support.browser import Lab, chromium
from tests.support.docs import REPOSITORY
from tests.support.waiting import PATIENCE, until

pytestmark = [pytest.mark.packages, pytest.mark.timeout(1200)]
ELF_AARCH64 = 183  # the number of the processor, in the header of a library
SPAWNER = """
from jupyterhub.app import JupyterHub
import hub_spawner, jupyter_gpufrac
print(JupyterHub(spawner_class="gpufrac").spawner_class.__name__, jupyter_gpufrac.__file__)
"""


def run(*command, cwd, **added):
    ran = subprocess.run(command, cwd=cwd, env=os.environ | added, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout[-3000:] + ran.stderr[-3000:]
    return ran.stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """From the working tree, committed or not."""
    clone = tmp_path_factory.mktemp("clone")
    for name in run("git", "ls-files", "-coz", "--exclude-standard", cwd=REPOSITORY).split("\0"):
        if (REPOSITORY / name).is_file():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, clone / name, follow_symlinks=False)
    author = ("-c", "user.name=tests", "-c", "user.email=tests@example.org")
    for words in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "All"]):
        run("git", *words, cwd=clone)
    # The install from git fetches these for itself.
    if (modules := REPOSITORY / "labextension/node_modules").exists():
        subprocess.run(["cp", "--archive", "--link", modules, clone / "labextension"])
    run(sys.executable, "-m", "build", cwd=clone, GPUFRAC_PORTABLE="1")
    (wheel,), (sdist,) = clone.glob("dist/*.whl"), clone.glob("dist/*.tar.gz")
    return {"wheel": wheel.as_uri(), "sdist": sdist.as_uri(), "git": f"git+file://localhost{clone}"}


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """One for all three, so that the dependencies are installed once."""
    run(sys.executable, "-m", "venv", folder := tmp_path_factory.mktemp("venv"), cwd=folder)
    return folder


def files_in(wheel):
    with zipfile.ZipFile(str(wheel).removeprefix("file://")) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def libraries_in(wheel):
    return {name: data for name, data in files_in(wheel).items() if "/_native/" in name}


def newest_glibc(libraries):
    return max(map(int, re.findall(rb"GLIBC_2\.(\d+)", b"".join(libraries.values()))))


def test_the_wheel_needs_nothing_newer_than_its_tag_says(sources):
    assert "-manylinux_2_28_" in sources["wheel"]
    assert newest_glibc(libraries_in(sources["wheel"])) <= 28


def test_the_wheel_has_the_files_that_are_not_python(sources):
    data = f"jupyter_gpufrac-{__version__}.data/data"
    templates = list(REPOSITORY.glob("jupyter_gpufrac/admin/templates/*"))
    assert templates
    wanted = {
        "jupyter_gpufrac/py.typed",
        f"{data}/share/jupyter/labextensions/jupyter-gpufrac/install.json",
        *(str(path.relative_to(REPOSITORY)) for path in templates),
    }
    assert wanted - files_in(sources["wheel"]).keys() == set()


def test_an_aarch64_wheel_leaves_the_checkouts_own_libraries_alone(sources, tmp_path):
    run("tar", "xf", sources["sdist"].removeprefix("file://"), "--strip-components=1", cwd=tmp_path)
    own = tmp_path / "jupyter_gpufrac/_native/gate/libcuda.so.1"
    own.parent.mkdir(parents=True)
    own.write_text("built for this machine")
    options = {"GPUFRAC_ARCH": "aarch64", "CFLAGS": "-Werror -O0 -fno-sanitize=undefined"}
    run(sys.executable, "-m", "build", "--wheel", cwd=tmp_path, **options)

    (wheel,) = tmp_path.glob("dist/*-manylinux_2_28_aarch64.whl")
    libraries = libraries_in(wheel)
    assert libraries.keys() == libraries_in(sources["wheel"]).keys()
    assert {int.from_bytes(data[18:20], "little") for data in libraries.values()} == {ELF_AARCH64}
    assert newest_glibc(libraries) <= 28
    assert list(tmp_path.glob("jupyter_gpufrac/_native/*/*")) == [own]
    assert own.read_text() == "built for this machine"


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_the_demo_the_spawner_and_the_widget_work(sources, venv, machine, kind):
    pip = (venv / "bin/python", "-m", "pip", "--quiet")
    run(*pip, "uninstall", "--yes", "jupyter-gpufrac", cwd=venv)
    wanted = f"jupyter-gpufrac[hub] @ {sources[kind]}"
    # Optimising is most of the build, and the wheel and every other test have it.
    run(*pip, "install", "--no-compile", wanted, cwd=venv, CFLAGS="-O0")
    unset = ("GPUFRAC_SIM", "GPUFRAC_DRIVER_DIR", "LD_LIBRARY_PATH")
    machine.environment |= dict.fromkeys(unset) | {"PATH": os.defpath}
    said = machine.run(venv / "bin/python", "-c", SPAWNER)
    assert said.stdout.startswith(f"GPUFracSpawner {venv}/"), said.stderr
    demo = machine.run(venv / "bin/gpufrac", "demo")
    assert "The handoff held" in demo.stdout, demo.stderr

    up, log = machine.start(venv / "bin/gpufrac", "up", "--no-browser", "--port=0")
    (link,) = until(lambda: re.findall(r"http://\S+token=\w+", log.read_text()), "the link")
    with chromium() as browser:
        (page := browser.new_page()).goto(link)
        page.get_by_role("button", name="Start").click(no_wait_after=True)
        expect(page.get_by_text("| Idle")).to_be_visible()
        expect(Lab(page).item).to_contain_text("1004 MiB")
    up.send_signal(signal.SIGINT)
    assert up.wait(PATIENCE) == 0
