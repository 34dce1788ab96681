"""Every command and config in the manual is run: here, or by the test that has what it needs."""

import re
import shlex

import pytest
from traitlets.config import Configurable
from traitlets.config.loader import PyFileConfigLoader

from jupyter_gpufrac.broker.config import Broker
from jupyter_gpufrac.cli.commands import build_parser
from jupyter_gpufrac.local.hub_checks import of_the_hub
from tests.support.browser import write_notebook
from tests.support.docs import BLOCKS, REPOSITORY, block, example
from tests.support.jupyter import Server
from tests.support.waiting import until

NOT_RUN = {
    block("README.md", "gpufrac up"): "tests/packages does the same, in steps",
    block("README.md", "pytest"): "it is this suite",
    block("frameworks.md", "pytest"): "it is a suite that .ci/run runs",
    block("contributing.md", "sphinx-build"): "it needs the network, and .ci/run does the same",
    **{
        each: "it needs a GPU or the network, or takes half an hour"
        for each in BLOCKS
        if each.page == "hardware.md"
    },
    block("mig.md", "nvidia-smi"): "it needs a GPU",
    block("reset-gpu.md", "fuser"): "it needs NVIDIA's device files",
    block("reset-gpu.md", "--gpu-reset"): "it needs a GPU",
    block("pytorch.md", "vllm serve"): "vLLM needs a GPU and a model",
    block("kubernetes.md", "docker build"): "it needs Docker and a registry",
}
ELSEWHERE = {
    block(*found)
    for path in REPOSITORY.glob("tests/**/*.py")
    for found in re.findall(r'example\(\s*"([\w-]+\.md)",\s*"([^"]+)"', path.read_text())
}
REST = [b for b in BLOCKS if b.language not in ("", "text") and b not in {*NOT_RUN, *ELSEWHERE}]
CONFIGS = [each for each in BLOCKS if re.search(r"^c\.\w+\.", each.text, re.M)]
COMMANDS = [each for each in REST if each.language == "sh"]
FILES = {
    "train.py": "print('trained')",
    "eval.py": "print('evaluated')",
    "bin/torchrun": "#!/bin/sh\necho $@",
    "my_jobs.csv": "submit,duration,gpu\n0,60,0.5\n30,60,0.25\n",
    "philly.csv": "num_gpu,submit_min,duration_min\n1,0,5\n1,2,5\n",
    "openb_node_list_gpu_node.csv": "sn,cpu_milli,memory_mib,gpu,model\nn,64000,262144,2,V100\n",
    "openb_pod_list_default.csv": "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\np,1000,1024,1,500,\n",
}


def name_of(each):
    return f"{each.page} {' '.join(each.text.split()[:3])}"


@pytest.fixture
def folder(machine):
    """With what the examples take their reader to have."""
    (machine.folder / "bin").mkdir()
    for name, text in FILES.items():
        (machine.folder / name).write_text(text)
    (machine.folder / "bin/torchrun").chmod(0o755)
    write_notebook(
        machine.folder / "train.ipynb", "rate = epochs = 0", "print(rate)", tags=["parameters"]
    )
    path = f"{machine.folder}/bin:{machine.environment['PATH']}"
    machine.environment |= {"HOME": str(machine.folder), "PATH": path}
    return machine.folder


def has_seen_use(machine):
    until(lambda: re.search(r'"used": (?!0.0,)', machine.gpufrac("usage", "--json").stdout))


def all_jobs_end_well(broker):
    jobs = broker.client.status()["jobs"]
    return all(broker.client.await_job(job, "ended")["state"] == "done" for job in jobs)


def test_no_block_is_left_untried():
    assert set(REST) - {*CONFIGS, *COMMANDS} == set()


@pytest.mark.parametrize("each", NOT_RUN, ids=name_of)
def test_what_cannot_be_run_names_real_commands_and_files(each):
    commands = re.findall(r"(?:^|venv/bin/)gpufrac (.*)", each.text, re.M)
    parsed = [build_parser().parse_args(shlex.split(line, comments=True)) for line in commands]
    files = re.findall(r"\b(?:deploy|tests)/\S+", each.text)
    assert all((REPOSITORY / name).exists() for name in files)
    assert parsed or files or "pip install" in each.text or "nvidia" in each.text


@pytest.mark.parametrize("each", CONFIGS, ids=name_of)
def test_a_config_is_accepted(each, tmp_path):
    (token := tmp_path / "token").write_text("a-token-for-the-manual")
    text, path = each.text.replace("/etc/gpufrac/token", str(token)), tmp_path / "config.py"
    if "c.Broker." in text:
        path.write_text(text)
        assert Broker().read([f"--config={path}"])
        return
    path.write_text(f'c.JupyterHub.spawner_class = "gpufrac"\n{text}')
    found = {finding.check: finding for finding in of_the_hub(path, 40 * 2**30)}
    assert found["hub"].result == "ok", found["hub"].detail

    def kinds(base):
        return [base, *(kind for below in base.__subclasses__() for kind in kinds(below))]

    known = {(k.__name__, name) for k in kinds(Configurable) for name in k.class_trait_names()}
    config = PyFileConfigLoader(str(path)).load_config()
    assert {(section, name) for section in config for name in config[section]} <= known


@pytest.mark.thorough
@pytest.mark.gpus("3xa100-40gb,1xa100-40gb:mig")
@pytest.mark.parametrize("each", COMMANDS, ids=name_of)
def test_commands_work(each, machine, folder):
    broker = machine.broker()
    text = each.text.replace("/run/gpufrac/broker.sock", machine.socket)
    text = text.replace("/var/lib/gpufrac", str(broker.state_dir)).replace(".csv.gz", ".csv")
    text, claim = text.replace("curl ", "curl --fail "), broker.claim(0.1)
    if "replay" in text:  # of a ledger that has seen some use
        claim.program().fill(2**20)
        has_seen_use(machine)
    ran = machine.run("bash", "-ec", text, added=claim.environment, input="")
    assert ran.returncode == 0, ran.stderr
    assert all_jobs_end_well(broker)


@pytest.mark.thorough
def test_the_python_example_runs_its_notebooks(machine, folder):
    code, claim = example("python.md", "import jupyter_gpufrac"), machine.broker().claim(0.1)
    ran = machine.run("python", "-c", code, added=claim.environment)
    assert re.findall("^(?:done|failed)", ran.stdout, re.M) == ["done", "done"], ran.stderr


@pytest.mark.thorough
def test_watching_first_needs_only_its_four_commands(machine, folder):
    start, *rest = example("rollout.md", "mode=observe").splitlines()
    machine.start("bash", "-c", start)
    machine.program().fill(2**27)
    has_seen_use(machine)
    ran = machine.run("bash", "-ec", "\n".join(rest))
    assert ran.returncode == 0, ran.stderr
    assert "LAST WORK" in ran.stdout


@pytest.mark.thorough
def test_jupyterlab_without_a_hub_takes_its_share(machine):
    broker = machine.broker()
    Server(machine, *example("admins.md", "jupyter lab").split()[2:])
    assert [claim["guarantee"] for claim in broker.claims()] == [broker.usable // 2]


@pytest.mark.thorough
def test_the_executor_example_gets_its_results(machine, folder):
    code, claim = example("python.md", "import Executor"), machine.broker().claim(0.1)
    ran = machine.run("python", "-c", code, added=claim.environment)
    assert ran.stdout == "[10.0, 5.0]\n", ran.stderr


@pytest.mark.thorough
@pytest.mark.gpus("4x256MiB")
def test_the_class_example_books_its_pool(machine):
    config = machine.folder / "class.py"
    config.write_text(example("classes.md", "c.Broker.pools"))
    machine.broker(**PyFileConfigLoader(str(config)).load_config().Broker)
    ran = machine.run("bash", "-ec", example("classes.md", "gpufrac reserve"))
    assert ran.returncode == 0, ran.stderr
    assert "class, overcommit 4, booked for students" in machine.gpufrac("status").stdout


@pytest.mark.thorough
@pytest.mark.gpus("2x1GiB")
def test_a_gpu_stays_drained_through_a_reset_until_it_has_been_checked(machine):
    def run(steps):
        ran = machine.run("bash", "-ec", steps)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    broker = machine.broker()
    assert "GPU 1 is empty" in run(example("reset-gpu.md", "--wait"))
    broker.kill()
    run(example("reset-gpu.md", "gpufrac doctor", {"systemctl start gpufrac": ""}))
    broker.start()
    assert "(drained)" in run("gpufrac status")
    run(example("reset-gpu.md", "gpufrac clear"))
    assert "(drained)" not in run("gpufrac status")
