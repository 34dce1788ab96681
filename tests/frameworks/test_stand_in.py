"""The stand-ins themselves, and the script that runs a command over them."""

import subprocess
from pathlib import Path

import pytest

from tests.support.docs import example

CHECKOUT = Path(__file__).parents[2]


def with_frameworks(folder, *words):
    command = [CHECKOUT / "tests/with-frameworks", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_a_command_runs_in_any_folder_with_the_gpus_asked_for_and_this_checkout(tmp_path):
    (tmp_path / "look.py").write_text(
        "import jupyter_gpufrac, torch\n"
        "print(torch.cuda.device_count(), torch.cuda.get_device_name(2), jupyter_gpufrac.__file__)\n"
        "raise SystemExit(7)"
    )
    ran = with_frameworks(tmp_path, "--gpus", "3x1GiB", "python", "look.py")
    expected = f"3 Simulated GPU 1 GiB {CHECKOUT}/jupyter_gpufrac/__init__.py\n"
    assert (ran.returncode, ran.stdout) == (7, expected), ran.stderr


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "Give a command"),
        (["--gpus"], "--gpus needs a value"),
        (["--gpu", "1", "true"], "no option --gpu"),
        (["--gpus", "many", "true"], "'many' is not a GPU"),
    ],
)
def test_a_wrong_command_line_is_explained(tmp_path, words, complaint):
    ran = with_frameworks(tmp_path, *words)
    assert ran.returncode != 0
    assert complaint in ran.stderr


@pytest.mark.parametrize(
    ("library", "function", "not_supported"),
    [
        ("libcudart.so.13", "cudaCreateTextureObject", 801),
        ("libcublas.so.13", "cublasZtrsm_v2", 15),
        ("libcublasLt.so.13", "cublasLtMatrixTransform", 15),
        ("libcudnn.so.9", "cudnnRNNForward", 3000),
    ],
)
def test_a_function_that_is_not_implemented_says_so_and_fails(
    machine, library, function, not_supported
):
    program = machine.program()
    assert program(f"ctypes.CDLL({library!r}).{function}()") == not_supported
    assert f"{library} does not implement {function}." in program.stderr


def test_the_driver_is_untouched_until_it_is_needed_and_tidied_up_at_exit(machine):
    calls = ["cuInit", "cuLibraryLoadData", "cuLibraryUnload", "cuDevicePrimaryCtxRelease_v2"]
    watched = [machine.fault(call, "delay 0") for call in calls]
    program = machine.program()
    program("import torch")
    assert [call.hits for call in watched] == [0, 0, 0, 0]
    program("torch.ones(8, device='cuda').shape")
    assert [call.hits > 0 for call in watched] == [True, True, False, False]
    program.process.stdin.close()
    assert program.process.wait() == 0
    _, loaded, unloaded, released = (call.hits for call in watched)
    assert (unloaded, released) == (loaded, 1)


def test_ballast_notices_a_restore_that_changes_it(machine):
    claim = machine.broker().claim(0.5)
    program = claim.program()
    assert program("from ballast import Ballast; data = Ballast(2**24); data.intact()")
    machine.fault("restored-bytes", "")
    claim.park()
    assert not program("data.intact()")


def test_the_example_in_the_manual_prints_what_it_says():
    command = example("frameworks.md", "--gpus 2x4GiB")
    ran = subprocess.run(["bash", "-ec", command], cwd=CHECKOUT, capture_output=True, text=True)
    assert ran.stdout == "Simulated GPU 4 GiB [0, 1, 2]\n", ran.stderr
    assert ran.stdout in command
