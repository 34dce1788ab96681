"""`%gpufrac` and the Python API, in one real kernel."""

import json

import pytest

from jupyter_gpufrac.common.units import parse_duration
from jupyter_gpufrac.errors import BadInput
from jupyter_gpufrac.local.jupyter_api import CellError, call
from tests.support.browser import HOSTILE
from tests.support.jupyter import TOKEN, Server, fill
from tests.support.waiting import becomes

MiB = 2**20


@pytest.fixture(scope="module")
def broker(module_machine):
    return module_machine.broker(idle_after=0.5)


@pytest.fixture(scope="module")
def server(module_machine, broker):
    return Server(module_machine, "--GPUFrac.gpu_guarantee=0.5")


@pytest.fixture(scope="module")
def kernel(server):
    started = server.kernel()
    fill(started, 150 * MiB)
    started.run("import jupyter_gpufrac as gpufrac")
    return started


def messages(kernel, request):
    """The type and content of each answer to the request, until the kernel is idle.

    A kernel may send one printed line in several pieces, so they are joined as JupyterLab does.
    """
    found = {}
    while not (
        found.get("status", {}).get("execution_state") == "idle"
        and any(k.endswith("_reply") for k in found)
    ):
        message = json.loads(kernel.socket.recv())
        if message["parent_header"].get("msg_id") == request:
            kind, content = message["header"]["msg_type"], message["content"]
            if kind == "stream" and kind in found:
                content["text"] = found[kind]["text"] + content["text"]
            found[kind] = content
    return found


def last_job(broker):
    return broker.client.status()["jobs"][-1]["id"]


@pytest.mark.thorough
def test_a_cell_runs_as_a_job_with_its_text_as_typed(broker, kernel):
    cell = "from tour_gpu import *\nname = 'x'\nprint(f'{name} $name', Gpu().memory()[1] // 2**20, 'data' in dir())"
    assert "(cell: from tour_gpu import *) is queued" in kernel.run(
        f"%%gpufrac submit --gpu 100MiB\n{cell}"
    )
    job = last_job(broker)
    assert kernel.run(f"gpufrac.wait({job})['state']") == "'done'"
    assert kernel.run("%gpufrac logs") == f"x $name 100 False\n[Job {job} is done.]"


def test_a_cell_with_ipythons_own_syntax_runs_too_and_one_with_a_mistake_does_not(broker, kernel):
    kernel.run("%%gpufrac submit --gpu 0.1\n!echo from a shell\nraise SystemExit(3)")
    job = last_job(broker)
    assert (
        kernel.run(f"gpufrac.wait({job})['state'], gpufrac.logs({job}).split()[:3]")
        == "('failed', ['from', 'a', 'shell'])"
    )
    assert "not valid Python" in kernel.run("%%gpufrac submit --gpu 0.1\nprint(")
    assert last_job(broker) == job


def test_jobs_are_listed_as_text_and_cancelled(broker, kernel):
    name = f"{HOSTILE} \x1b[2J $a$"
    kernel.run(f"gpufrac.submit(['sleep', 600], gpu=0.1, name={name!r})")
    shown = messages(kernel, kernel.begin("%gpufrac jobs"))["display_data"]["data"]
    assert "&lt;img src=x" in shown["text/html"]
    assert "<img" not in shown["text/html"]
    assert f"{HOSTILE} \\x1b[2J" in shown["text/plain"]
    assert (
        kernel.run(f"%gpufrac cancel {last_job(broker)}") == f"Job {last_job(broker)} is cancelled."
    )


@pytest.mark.thorough
def test_kept_memory_is_not_lent_until_that_ends_and_the_profile_caps_it(broker, kernel):
    assert kernel.run("%gpufrac keep 3 hours").endswith(
        "lent for 2 h, the most that your profile allows."
    )
    assert kernel.run("%gpufrac keep 30m").endswith("will not be lent for 30 min.")
    job = broker.submit(0.8, "true")
    becomes(lambda: broker.claims()[0]["state"], "idle")
    broker.kill()
    broker.start()
    becomes(lambda: broker.claims()[0]["state"], "idle")
    broker.let_it_plan()
    assert job.state == "queued"
    kernel.run("%gpufrac keep 1s")
    job.becomes("done")
    kernel.run("gpufrac.keep(60)")
    becomes(lambda: broker.claims()[0]["parked"], 0)
    assert (
        kernel.run(
            "gpufrac.keep('off')['kept_until'], gpufrac.park()['state'], gpufrac.resume()['state']"
        )
        == "(None, 'parked', 'active')"
    )


@pytest.mark.parametrize(
    "cell",
    [
        "%gpufrac prak",
        "%gpufrac keep",
        "%gpufrac cancel",
        "%gpufrac park now",
        "%gpufrac logs '1",
        "%gpufrac submit --gpu 0.1",
        "%%gpufrac submit\n1",
        "%%gpufrac\n1",
    ],
)
def test_a_mistyped_magic_prints_its_usage(kernel, cell):
    cause, usage = kernel.run(cell).split("\n\n")
    assert (cause.count("\n"), usage) == (0, kernel.run("%gpufrac help"))


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("%gpufrac re", {"resume", "resize"}),
        ("%%gpufrac ", {"submit"}),
        ("%gpufrac keep ", {"30m", "off"}),
        ("%gpufrac resize --li", {"--limit"}),
    ],
)
def test_tab_completes(kernel, typed, offered):
    request = kernel.send("complete_request", {"code": typed, "cursor_pos": len(typed)})
    reply = messages(kernel, request)["complete_reply"]
    assert offered <= {
        (typed[: reply["cursor_start"]] + match).split()[-1] for match in reply["matches"]
    }


def test_running_out_of_gpu_memory_is_followed_by_one_line_of_advice(broker, kernel):
    def advice(cell):
        return messages(kernel, kernel.begin(cell)).get("stream", {}).get("text", "")

    said = advice("Array(gpu, 200 * 2**20)")
    assert said.startswith(
        "gpufrac: Your GPU memory limit is 251 MiB, and you are using 155 MiB. Free some"
    )
    assert said.count("\n") == 1
    kernel.run("gpufrac.resize(0.4)")
    assert "run `%gpufrac resize --limit 251MiB`" in advice("Array(gpu, 80 * 2**20)")
    kernel.run("%gpufrac resize --limit 251MiB")
    assert kernel.run("gpufrac.resize('251MiB')['limit']") == str(broker.usable // 2)  # as shown
    assert advice("raise MemoryError('out of memory')") == advice("1 / 0") == ""


def test_a_server_in_line_for_a_guarantee_is_advised_to_wait_for_it(machine):
    broker = machine.broker(idle_after=600)
    for _ in range(2):
        broker.claim(0.5).program().fill(0.4 * broker.usable)
    kernel = Server(machine, added=broker.claim(0.5, borrow=True).environment, lab=False).kernel()
    fill(kernel, MiB)
    said = messages(kernel, kernel.begin(f"Array(gpu, {broker.usable // 4})"))["stream"]["text"]
    assert "With no guarantee you can only borrow" in said
    assert "You are in line for a guarantee." in said


def test_a_long_resume_shows_its_progress_though_the_kernel_is_frozen(broker, kernel):
    def shown(text):
        while text not in json.dumps((message := json.loads(kernel.socket.recv()))["content"]):
            pass
        return message["parent_header"]["msg_id"] == cell

    kernel.run("import ctypes\n%gpufrac park")
    broker.helper.suspend()
    try:
        cell = kernel.begin("ctypes.PyDLL('libcuda.so.1').cuCtxSynchronize(); time.sleep(600)")
        assert shown("Bringing 155 MiB back to the GPU: about")
        call(f"{kernel.url}/interrupt", TOKEN, "POST")
        assert shown("Your interrupt takes effect after that.")
    finally:
        broker.helper.resume()
    with pytest.raises(CellError, match="KeyboardInterrupt"):
        kernel.output(cell)


def test_the_api_raises_one_kind_of_error(kernel):
    with pytest.raises(CellError, match="25 whole GPUs"):
        kernel.run("gpufrac.submit(['true'], gpu=25)")
    assert kernel.run(
        "try: gpufrac.logs(999)\nexcept gpufrac.GPUFracError as error: print(error)"
    ).startswith("You have no job")


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [
        ("30m", 1800),
        ("30 min", 1800),
        ("1h30m", 5400),
        ("1.5 Hours", 5400),
        ("90s", 90),
        ("2d", 172800),
        ("off", 0),
    ],
)
def test_lengths_of_time_as_people_type_them(typed, seconds):
    assert parse_duration(typed) == seconds


@pytest.mark.parametrize("typed", ["30", "", "-5m", "1,5h", "nanh", "5ms", "1 month"])
def test_unclear_lengths_of_time_are_refused(typed):
    with pytest.raises(BadInput):
        parse_duration(typed)
