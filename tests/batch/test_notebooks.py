"""Notebooks as jobs."""

import json

import pytest

from tests.support.browser import write_notebook
from tests.support.waiting import until

CELLS = [
    "rate, label = 0.1, ''",
    "from tour_gpu import *\nprint(rate * 2, label, Gpu().memory()[1] // 2**20)",
]


@pytest.fixture(scope="module")
def broker(module_machine):
    return module_machine.broker()


def outputs(path):
    cells = json.loads(path.read_text())["cells"]
    return "".join(
        "".join(o.get("text", o.get("ename"))) for c in cells for o in c.get("outputs", ())
    )


def test_a_copy_runs_with_its_parameters_and_nothing_is_overwritten(module_machine, broker):
    notebook = module_machine.folder / "-my {best} run.ipynb"
    write_notebook(notebook, *CELLS, tags=["parameters"])
    # As an editor on Windows would save it.
    notebook.write_bytes(original := b"\xef\xbb\xbf" + notebook.read_bytes() + b"\r\n")
    (earlier := notebook.with_suffix(".out.ipynb")).write_text("an earlier result")
    job = broker.submit("100MiB", notebook.name, "-p", "rate", "-1.5", "-p", "label=$(id); a'b")
    assert job.wait() == 0, job.output
    assert outputs(notebook.with_suffix(".out-2.ipynb")) == "-3.0 $(id); a'b 100\n"
    assert "-3.0 $(id); a'b 100" in job.output
    assert (notebook.read_bytes(), earlier.read_text()) == (original, "an earlier result")


@pytest.mark.thorough
def test_a_sweep_runs_each_combination_and_a_rerun_takes_the_mended_notebook(
    module_machine, broker
):
    notebook = module_machine.folder / "grid.ipynb"
    write_notebook(notebook, CELLS[0], "print(1 / rate, repr(label))", tags=["parameters"])
    assert (
        "Did you mean 'rate'"
        in module_machine.gpufrac("submit", "--gpu=0.1", "grid.ipynb", "-p", "rat", "1").stderr
    )
    array = broker.submit(
        0.1, "grid.ipynb", "--sweep", "rate", "-1e-1", "0", "-r", "label", "--007"
    )
    assert array.wait() == 1
    results = module_machine.folder / "grid.out"
    assert outputs(results / "0_rate=-0.1.ipynb") == "-10.0 '--007'\n"
    write_notebook(notebook, CELLS[0], "print('mended', rate)", tags=["parameters"])
    again = module_machine.gpufrac("rerun", array.id).stdout.strip()
    assert module_machine.gpufrac("wait", again).returncode == 0
    assert outputs(results / "1_rate=0.ipynb") == "mended 0\n"
    assert outputs(results / "1_rate=0.earlier-1.ipynb") == "ZeroDivisionError"


@pytest.mark.thorough
@pytest.mark.parametrize("handles_it", [True, False])
def test_a_cancelled_notebook_gets_its_time_and_keeps_its_output(
    module_machine, broker, handles_it
):
    handler = "signal.signal(signal.SIGTERM, lambda *_: told.append(1))" if handles_it else ""
    cell = (
        f"import signal, time; told = []; {handler}\nprint('epoch 1')\n"
        "while not told: time.sleep(0.05)\ntime.sleep(2); print('saved')"
    )
    notebook = module_machine.folder / f"long-{handles_it}.ipynb"
    write_notebook(notebook, cell, "print('the next cell')")
    job = broker.submit(0.1, notebook.name)
    until(lambda: "epoch 1" in job.output)
    assert "is cancelled" in module_machine.gpufrac("cancel", job.id).stdout
    assert outputs(notebook.with_suffix(".out.ipynb")) == "epoch 1\n" + "saved\n" * handles_it


def test_one_that_fails_keeps_its_copy_and_fails_its_job(module_machine, broker):
    write_notebook(module_machine.folder / "broken.ipynb", "print('so far')", "1 / 0")
    ran = module_machine.gpufrac("run", "--gpu", "0.1", "broken.ipynb", "--output", "kept.ipynb")
    assert ran.returncode == 1
    assert outputs(module_machine.folder / "kept.ipynb") == "so far\nZeroDivisionError"


@pytest.mark.parametrize(
    ("content", "words", "says"),
    [
        (None, "--gpu 0.1 plain.ipynb -p rate 1", "No cell is tagged `parameters`"),
        (None, "--gpu 0.1 plain.ipynb -p rate", "Write -p NAME VALUE"),
        (None, "--gpu 0.1 plain.ipynb --kernel julia", "no kernel 'julia' here"),
        (None, "--gpu 0.1 plain.ipynb --epochs 5", "'--epochs' is not one of a notebook's options"),
        (None, "--gpu 80GiB --array 0-2 plain.ipynb", "more than the largest GPU"),
        (None, "--gpu 0.1 plain.ipynb --output plain.ipynb", "is not overwritten"),
        (None, "--gpu 80GiB plain.ipynb", "more than the largest GPU"),
        ("print(1)", "--gpu 0.1 plain.ipynb", "is not a notebook"),
        ('{"worksheets": []}', "--gpu 0.1 plain.ipynb", "not a notebook of format 4"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_copy(
    module_machine, broker, tmp_path, content, words, says
):
    write_notebook(tmp_path / "plain.ipynb", *CELLS)
    if content:
        (tmp_path / "plain.ipynb").write_text(content)
    ran = module_machine.gpufrac("submit", *words.split(), cwd=tmp_path)
    assert (ran.returncode, ran.stderr.count("\n"), says in ran.stderr) == (2, 1, True), ran.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["plain.ipynb"]
