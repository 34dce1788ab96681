"""Cells and calls as jobs, from a kernel whose environment has neither gpufrac nor cloudpickle."""

import json
import site
import subprocess
import sys
from pathlib import Path

import pytest

from jupyter_gpufrac.local.jupyter_api import CellError
from tests.support.browser import write_notebook
from tests.support.jupyter import Server, fill
from tests.support.waiting import becomes, until

pytestmark = pytest.mark.thorough
MiB = 2**20
LEFT_OUT = ("cloudpickle", "papermill", "jupyter_gpufrac", "_jupyter_gpufrac", "_editable")


@pytest.fixture(scope="module")
def broker(module_machine):
    return module_machine.broker(idle_after=600)


@pytest.fixture(scope="module")
def python(module_machine):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", module_machine.folder / "env"])
    (packages,) = module_machine.folder.glob("env/lib/*/site-packages")
    for each in Path(site.getsitepackages()[0]).iterdir():
        if not each.name.startswith(LEFT_OUT):
            (packages / each.name).symlink_to(each)
    return module_machine.folder / "env/bin/python"


@pytest.fixture(scope="module")
def kernel(module_machine, broker, python):
    (folder := module_machine.folder / "data/kernels/own").mkdir(parents=True)
    argv = [str(python), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {"argv": argv, "display_name": "own", "language": "python"}
    (folder / "kernel.json").write_text(json.dumps(spec))
    started = Server(module_machine, "--GPUFrac.gpu_guarantee=0.5", lab=False).kernel("own")
    started.run("import jupyter_gpufrac as gpufrac, concurrent.futures as futures, threading")
    return started


@pytest.fixture
def pickles(module_machine):
    return lambda: list(module_machine.folder.glob("cache/gpufrac-*/*/*"))


@pytest.fixture
def outcome(broker, kernel):
    def run(cell):
        assert "is queued" in (said := kernel.run(cell)), said
        job = broker.client.await_job(broker.client.status()["jobs"][-1], "ended")
        return job["exit_code"], broker.client.logs(job["id"]).decode()

    return run


def test_calls_take_the_notebooks_functions_and_variables(kernel, python, pickles):
    kernel.run("scale = 3\nclass Point:\n  def __init__(self, x): self.x = x")
    kernel.run("def work(x, add=0):\n  import sys\n  return Point(x * scale + add), sys.executable")
    assert kernel.run(
        "with gpufrac.Executor(gpu=0.1, max_workers=2) as pool:\n"
        "  one, many = pool.submit(work, 1, add=1), pool.map(work, range(3))\n"
        "[(isinstance(p, Point), p.x) for p, _ in (one.result(), *many)], one.result()[1]"
    ).replace("\n", "") == repr(([(True, 4), (True, 0), (True, 3), (True, 6)], str(python)))
    assert "4 done" in kernel.run("%gpufrac jobs")
    assert pickles() == []


def test_an_exception_comes_back_with_its_traceback(kernel, pickles):
    kernel.run("def fail(x):\n  return 1 / x  # the culprit\npool = gpufrac.Executor(0.1)")
    said = kernel.run("e = pool.submit(fail, 0).exception(); print(repr(e), e.__cause__)")
    assert said.startswith("ZeroDivisionError(")
    assert "1 / x  # the culprit" in said
    with pytest.raises(
        CellError, match=r"(?s)gave no result, and is failed \(exit 9\).*last words"
    ):
        kernel.run("import os; pool.submit(lambda: print('last words') or os._exit(9)).result()")
    with pytest.raises(CellError, match="result cannot be sent back"):
        kernel.run("pool.submit(threading.Lock).result()")
    assert pickles() == []


@pytest.mark.parametrize(
    "waiting",
    ["call.result()", "futures.wait([call])", "pool.shutdown()", "gpufrac.wait(call.job_id)"],
)
def test_a_waiting_kernel_lends_its_memory_to_its_own_call(broker, kernel, waiting):
    kernel.run("if 'data' in dir(): data.free()")
    identity = fill(kernel, 200 * MiB)
    kernel.run(
        "def large():\n  import tour_gpu as t\n  return t.Array(t.Gpu(), 400 * 2**20).length\n"
        "pool = gpufrac.Executor(0.9); call = pool.submit(large)"
    )
    broker.let_it_plan()
    assert kernel.run("call.running(), call.done()") == "(False, False)"
    assert kernel.run(f"{waiting}; call.result() > 0") == "True"
    assert kernel.run("os.getpid(), data.checksum()") == identity


def test_calls_outlast_the_broker_and_can_be_cancelled(module_machine, broker, kernel, pickles):
    kernel.run(
        "def slow():\n  import os, time\n  while not os.path.exists('go'): time.sleep(0.05)\n"
        "pool = gpufrac.Executor(0.1, max_workers=1); one, two = pool.submit(slow), pool.submit(slow)"
    )
    becomes(lambda: kernel.run("one.running()"), "True")
    modes = {path.stat().st_mode & 0o077 for f in pickles() for path in (f, *f.glob("*.pickle"))}
    assert modes == {0}
    assert kernel.run("one.cancel(), two.cancel()") == "(False, True)"
    broker.kill()
    (module_machine.folder / "go").touch()
    broker.start()
    assert kernel.run("len(futures.wait([one, two]).done), one.result()") == "(2, None)"
    assert [job["state"] for job in broker.client.own_jobs()[-2:]] == ["done", "cancelled"]
    becomes(pickles, [])


def test_what_cannot_be_pickled_is_refused_by_name(broker, kernel, pickles):
    before = broker.client.own_jobs()
    kernel.run("lock = threading.Lock(); fine = 1\ndef uses(): return fine, lock")
    with pytest.raises(CellError, match="lock, which uses uses, cannot be pickled"):
        kernel.run("gpufrac.Executor(0.1).submit(uses)")
    with pytest.raises(CellError, match=r"argument guard \(its item 'a'\) cannot be pickled"):
        kernel.run("gpufrac.Executor(0.1).submit(dict, guard={'a': lock})")
    assert "lock cannot be pickled" in kernel.run("%%gpufrac submit --gpu 0.1 --with fine,lock\n1")
    assert "no variable 'lokc'" in kernel.run("%%gpufrac submit --gpu 0.1 --with lokc\n1")
    assert (broker.client.own_jobs(), pickles()) == (before, [])


def test_a_cell_takes_variables_and_they_are_deleted_afterwards(kernel, outcome, pickles):
    kernel.run("rates = [0.1, 0.2]\ndef twice(x): return 2 * x")
    cell = "import os; print(twice(rates[int(os.environ['GPUFRAC_ARRAY_INDEX'])]))"
    options = "--gpu 0.1 --array 0-1%1 --with rates, twice"
    assert outcome(f"%%gpufrac submit {options}\n{cell}") == (0, "0.4\n")
    assert pickles() == []


@pytest.mark.parametrize("guard", ["if True:", "if __name__ == '__main__':"])
def test_a_cell_has_source_for_inspect_tracebacks_and_spawned_workers(outcome, guard):
    exit_code, output = outcome(
        "%%gpufrac submit --gpu 0.1\nimport inspect, multiprocessing, tour_gpu\nSTEP = 2\n"
        "class Model: pass\ndef step(x): return x * STEP\n"
        f"{guard}\n  with multiprocessing.get_context('spawn').Pool(1) as pool:\n"
        "    print(pool.map(step, [1, 2]), inspect.getsource(Model))\n  raise KeyError('here')"
    )
    assert (exit_code, output.splitlines()[0]) == (1, "[2, 4] class Model: pass")
    assert "raise KeyError('here')" in output


@pytest.mark.parametrize(
    ("line", "exit_code"),
    [("!python -c 'exit({code})'", 3), ("said = !exit $code", 3), ("%run broken.py", 1)],
)
def test_a_cell_fails_with_its_command(module_machine, outcome, line, exit_code):
    (module_machine.folder / "broken.py").write_text("1 / 0")
    ended = outcome(f"%%gpufrac submit --gpu 0.1\ncode = 3\n{line}\nprint('went on')")
    assert (ended[0], "went on" in ended[1]) == (exit_code, False), ended


@pytest.mark.parametrize("form", ["%gpufrac submit --gpu 0.1 ", "%%gpufrac submit --gpu 0.1\n!"])
def test_every_job_runs_the_kernels_python(outcome, python, form):
    assert outcome(f"{form}python -c 'import sys; print(sys.executable)'") == (0, f"{python}\n")


def test_arguments_arrive_as_from_a_shell(kernel, outcome):
    kernel.run("tag = 'mine'; import os; os.environ['DATA'] = '/my data'")
    line = (
        """printf [%s] --tag run#2 {tag} $tag "$DATA" '{"a":{"b":1}}' '' tour_gp*.py # a remark"""
    )
    printed = """[--tag][run#2][mine][mine][/my data][{"a":{"b":1}}][][tour_gpu.py]"""
    assert outcome(f"%gpufrac submit --gpu 0.1 {line}") == (0, printed)
    assert "sh -c" in kernel.run("%gpufrac submit --gpu 0.1 echo a > b")


def test_logs_show_the_last_state_of_a_progress_bar(kernel, outcome):
    outcome("%%gpufrac submit --gpu 0.1\nfor n in range(200001): print(end=f'\\rstep {n}')")
    assert "step 200000\n" in kernel.run("%gpufrac logs")


def test_a_notebook_is_swept_from_python_with_the_servers_papermill(module_machine, kernel):
    write_notebook(
        module_machine.folder / "n.ipynb", "a = b = 0", "print([a, b])", tags=["parameters"]
    )
    kernel.run(
        "jobs = gpufrac.submit('n.ipynb', gpu=0.1, parameters={'a': '007'}, sweep={'b': [[1], None]})"
    )
    logs = kernel.run("print(*map(gpufrac.logs, gpufrac.wait(jobs)))")
    assert ("['007', [1]]" in logs, "['007', None]" in logs) == (True, True), logs


def test_python_and_the_magic_wait_resize_and_cancel(broker, kernel):
    kernel.run("first = gpufrac.submit(['sleep', 600], gpu=0.1, name='nap#1')")
    kernel.run("then = gpufrac.submit(['true'], gpu=0.1, array=range(2), after=first)")
    assert kernel.run("[job['share'] for job in gpufrac.resize(0.2, job=then)]") == "['0.2', '0.2']"
    assert "2 queued jobs" in kernel.run("%gpufrac resize --job {then[0]['array']} --priority -1")
    late = "try: gpufrac.wait(first, timeout=0.1)\nexcept TimeoutError as error: print(error)"
    assert "The jobs go on" in kernel.run(late)
    waiting = kernel.begin("%gpufrac wait nap#1")
    until(lambda: "<progress" in kernel.socket.recv())
    broker.client.batch("cancel", all=True)
    assert "is cancelled" in kernel.output(waiting)
    assert kernel.run("gpufrac.wait(gpufrac.rerun(then[0]))[0]['state']") == "'done'"
    assert kernel.run("gpufrac.wait(all=True), gpufrac.wait([])") == "([], [])"
