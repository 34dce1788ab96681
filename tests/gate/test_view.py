"""What a process under a claim sees, and how it finds the gate."""

import os
import shutil
import sys

import pytest

from jupyter_gpufrac import simulator
from jupyter_gpufrac.common import environment
from tests.support.native import cc

pytestmark = pytest.mark.gpus("2x512MiB")

UUID = "'GPU-' + str(__import__('uuid').UUID(bytes=check(cuda.cuDeviceGetUuid(0)).bytes))"


@pytest.fixture(scope="module")
def claim(module_machine):
    broker = module_machine.broker()
    broker.claim(0.8)
    return broker.claim(0.25, 0.5)


@pytest.mark.parametrize("mask", [None, "0", "1", "7", "0,1", "1, 0"])
def test_only_the_claims_gpu_is_seen_as_number_0(module_machine, claim, mask):
    program = claim.program(CUDA_VISIBLE_DEVICES=mask)
    assert program("check(cuda.cuInit(0)); check(cuda.cuDeviceGetCount())") == 1
    assert (
        program(UUID)
        == claim["gpu"]
        == module_machine.observer("pynvml.nvmlDeviceGetUUID(card(1))")
    )


def test_another_gpu_cannot_be_named(module_machine, claim):
    other = module_machine.observer("pynvml.nvmlDeviceGetUUID(card(0))")
    program = claim.program(CUDA_VISIBLE_DEVICES=other)
    program("Gpu()")
    assert program(UUID) == claim["gpu"] != other
    program = claim.program(CUDA_VISIBLE_DEVICES="mine")
    assert program("code_of(cuda.cuInit(0))") == 100
    assert "hides your GPU, which is number 0 here" in program.stderr


CHILDS_MASK = "os.popen('echo ${CUDA_VISIBLE_DEVICES-unset}').read().strip()"


def test_the_mask_is_a_plain_number_for_a_program_and_its_children(claim):
    program = claim.program()
    assert program("os.environ['CUDA_VISIBLE_DEVICES']") == "0"
    assert program(f"Gpu(); {CHILDS_MASK}") == "0"


@pytest.mark.parametrize("mask", ["3", "0,1", None])
def test_a_users_own_mask_survives_cuinit(claim, mask):
    assert claim.program(CUDA_VISIBLE_DEVICES=mask)(f"Gpu(); {CHILDS_MASK}") == (mask or "unset")


def test_a_share_of_two_gpus_numbers_them_and_a_mask_chooses_among_them(machine):
    claim = machine.broker().claim(2)
    assert claim.program()("os.environ['CUDA_VISIBLE_DEVICES']") == "0,1"
    second = claim.environment["CUDA_VISIBLE_DEVICES"].split(",")[1]
    assert claim.program(CUDA_VISIBLE_DEVICES="1")(f"cuda.cuInit(0); {UUID}") == second


def test_claims_get_the_folder_in_which_the_broker_found_the_driver(machine):
    machine.environment["GPUFRAC_DRIVER_DIR"] = None  # which leaves it on the broker's search path
    claim = machine.broker().claim(0.5)
    del machine.environment["LD_LIBRARY_PATH"]
    program = claim.program()
    assert program("Gpu().memory()[1], card_memory().total") == [claim["limit"]] * 2


@pytest.mark.parametrize("mask", ["", "-1"])
def test_a_user_can_hide_their_gpu(claim, mask):
    program = claim.program(CUDA_VISIBLE_DEVICES=mask)
    assert (program("code_of(cuda.cuInit(0))"), program.stderr) == (100, "")


@pytest.mark.parametrize(
    "scrubbed",
    [
        {"LD_PRELOAD": None},
        {"LD_LIBRARY_PATH": None},
        {"LD_LIBRARY_PATH": str(simulator.DRIVER_DIR)},
    ],
    ids=["no preload", "no search path", "the driver first on the search path"],
)
@pytest.mark.parametrize("name", ["libcuda.so.1", "libcuda.so"])
def test_either_variable_alone_brings_in_the_gate(module_machine, claim, scrubbed, name):
    variables = {
        k: v for k, v in (module_machine.variables(claim.environment) | scrubbed).items() if v
    }
    source = f"""if True:
        import ctypes
        cuda, total = ctypes.CDLL({name!r}), ctypes.c_size_t()
        print(cuda.cuInit(0), cuda.cuDeviceTotalMem_v2(ctypes.byref(total), 0), total.value)
    """
    if name == "libcuda.so" and "LD_LIBRARY_PATH" in scrubbed:
        variables["LD_LIBRARY_PATH"] = str(simulator.DRIVER_DIR)  # or no file has that name
    command = (
        "env",
        "-i",
        *(f"{k}={v}" for k, v in variables.items()),
        sys.executable,
        "-c",
        source,
    )
    assert module_machine.run(*command).stdout.split() == ["0", "0", str(claim["limit"])]


def test_a_binary_with_an_rpath_to_the_driver_is_gated(module_machine, claim, tmp_path):
    source = """
        #include <stdio.h>
        int cuInit(unsigned), cuDeviceTotalMem_v2(size_t *, int);
        int main(void) { size_t total = 0; cuInit(0); cuDeviceTotalMem_v2(&total, 0); printf("%zu", total); }
    """
    driver = (
        f"-L{simulator.DRIVER_DIR}",
        "-l:libcuda.so.1",
        f"-Wl,--disable-new-dtags,-rpath,{simulator.DRIVER_DIR}",
    )
    cc("-", "-o", tmp_path / "total", *driver, source=source)
    assert module_machine.run(tmp_path / "total", added=claim.environment).stdout == str(
        claim["limit"]
    )


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("unshare"), reason="needs root")
def test_the_driver_is_found_through_the_loaders_cache(module_machine, claim, tmp_path):
    """That is where a real one is found. The cache is swapped in a mount namespace of its own."""
    if module_machine.run("unshare", "--mount", "true").returncode:
        pytest.skip("needs mount namespaces")
    module_machine.run(
        "/sbin/ldconfig", "-X", "-C", tmp_path / "cache", simulator.DRIVER_DIR, check=True
    )
    swap = f'mount --bind {tmp_path}/cache /etc/ld.so.cache && LD_LIBRARY_PATH= exec "$@"'
    added = claim.environment | {"GPUFRAC_DRIVER_DIR": None}
    program = module_machine.program(added, prefix=("unshare", "--mount", "sh", "-c", swap, "sh"))
    assert program("Gpu().memory()[1]") == claim["limit"]


def test_a_program_that_never_uses_cuda_does_not_load_the_driver(module_machine, claim):
    maps = module_machine.run("cat", "/proc/self/maps", added=claim.environment).stdout
    assert claim.environment["LD_PRELOAD"].partition(":")[0] in maps
    assert str(simulator.DRIVER_DIR) not in maps


def test_a_wrong_secret_gets_no_gpu_and_a_reason(claim):
    program = claim.program(GPUFRAC_CLAIM="0" * 32)
    assert program("code_of(cuda.cuInit(0))") == 100
    assert "share of this process has ended" in program.stderr


def test_the_drivers_own_libcuda_so_first_on_the_search_path_does_not_escape(
    module_machine, claim, tmp_path
):
    """NVIDIA's is a symbolic link, and conda puts its own folders first."""
    for name in ("libcuda.so", "libcuda.so.1"):
        (tmp_path / name).symlink_to(simulator.DRIVER_DIR / "libcuda.so.1")
    program = module_machine.program(claim.environment, ("env", f"LD_LIBRARY_PATH={tmp_path}"))
    assert program("""
        driver, total = ctypes.CDLL("libcuda.so"), ctypes.c_size_t()
        driver.cuInit(0), driver.cuDeviceTotalMem_v2(ctypes.byref(total), 0), total.value
    """) == [0, 0, claim["limit"]]


def test_no_name_but_the_drivers_is_taken_over(module_machine, claim, tmp_path):
    """Replacing dlsym broke RTLD_NEXT for HAMi-core, and matching by prefix caught cuDNN."""
    library = """
        #include <dlfcn.h>
        int cudnnCreate(void) { return 42; }
        int getpid(void) { return -((int (*)(void))dlsym(RTLD_NEXT, "getpid"))(); }
    """
    cc("-", "-shared", "-fPIC", "-o", tmp_path / "other.so", "-ldl", source=library)
    source = "import ctypes; own = ctypes.CDLL(None); print(own.cudnnCreate(), own.getpid() < 0)"
    added = environment.extend({"LD_PRELOAD": str(tmp_path / "other.so")}, claim.environment)
    assert module_machine.run(sys.executable, "-c", source, added=added).stdout == "42 True\n"


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({}, ["false", "1.0", "true"]),
        ({"TF_FORCE_GPU_ALLOW_GROWTH": "false"}, ["false", "1.0", "false"]),
        ({"XLA_PYTHON_CLIENT_MEM_FRACTION": ".5"}, ["false", ".5", "true"]),
        ({"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}, ["true", "", "true"]),
        (
            {"XLA_CLIENT_MEM_FRACTION": ".5"},
            ["false", "", "true"],
        ),  # JAX refuses both names at once
    ],
)
def test_frameworks_grow_on_demand_unless_the_user_has_chosen(module_machine, claim, own, expected):
    names = (
        "$XLA_PYTHON_CLIENT_PREALLOCATE,$XLA_PYTHON_CLIENT_MEM_FRACTION,$TF_FORCE_GPU_ALLOW_GROWTH"
    )
    ran = module_machine.gpufrac("run", "--gpu", "0.1", "sh", "-c", f"echo {names}", added=own)
    assert ran.stdout.strip().split(",") == expected
