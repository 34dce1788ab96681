"""Notebooks as jobs."""

import json

import pytest

from tests.support.browser import write_notebook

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
