"""The widget in Chromium, under a real hub. The tests share one page, and each leaves it active."""

import re
from urllib.error import HTTPError

import pytest
import websocket
from playwright.sync_api import expect

from jupyter_gpufrac.local.jupyter_api import call
from tests.support.browser import HOSTILE, Lab, write_notebook
from tests.support.jupyter import TOKEN, Hub
from tests.support.waiting import becomes, until

pytestmark = pytest.mark.gpus("1x4GiB")

PROFILE = {"slug": "half", "gpu_guarantee": 0.5, "gpu_limit": 0.8, "max_keep": 600}
CELLS = [
    "from tour_gpu import Array, Gpu\n\ngpu = Gpu()\ndata = Array(gpu, 1.4 * 2**30)\nprint('filled')",
    "print('word', data[7])",
    "%gpufrac",
    "more = Array(gpu, 1.5 * 2**30)\nprint('more')",
    "more.free()\nprint('freed')",
    "while True:\n    gpu.spin(0.02), gpu.wait()",
]
FILL, USE, MAGIC, MORE, FREE, SPIN = range(6)
DIRTY = re.compile("jp-mod-dirty")
PARKED = re.compile("parked|lent")
# It touches little of what it holds, so the test needs little RAM.
JOB = """from tour_gpu import *
gpu = Gpu()
data = Array(gpu, 0.9 * gpu.memory()[0])
print("\\x1b[1mepoch 1\\x1b[0m: <b>loss</b> 0.42", flush=True)
while True:
    gpu.spin(0.05), gpu.wait()
"""


@pytest.fixture(scope="module")
def broker(module_machine):
    return module_machine.broker(idle_after=3, max_wait=600)


@pytest.fixture(scope="module")
def hub(module_machine, broker):
    return Hub(module_machine, [PROFILE], lab=True)


@pytest.fixture(scope="module")
def student(module_machine, hub, visit):
    write_notebook(module_machine.folder / "analysis.ipynb", *CELLS)
    (module_machine.folder / "fit.py").write_text(JOB)
    hub.spawn("student")
    settings = (
        f"{hub.url}/user/student/lab/api/settings/@jupyterlab/apputils-extension:notification"
    )
    call(settings, TOKEN, "PUT", {"raw": '{"fetchNews": "false"}'})
    visitor = visit("student")
    visitor.page.goto(f"{hub.url}/user/student/lab/tree/analysis.ipynb")
    expect(visitor.page.get_by_text("| Idle")).to_be_visible()
    visitor.page.get_by_role("tab", name="File Browser").click()
    expect(Lab(visitor.page).run(FILL)).to_contain_text("filled")
    return visitor


@pytest.fixture
def lab(student, broker):
    lab = Lab(student.page)
    yield lab
    for job in broker.claims("job"):
        broker.client.cancel(job["id"])
    becomes(lambda: broker.claims("job"), [])
    broker.client.move("resume", broker.claims()[0]["id"])
    assert student.is_unharmed()


def submit(hub, command, name=None, **more):
    """From a second kernel of the student's, so that the job is theirs."""
    kernel = hub.kernel("student")
    options = {"gpu": 0.8, "name": name, **more}
    kernel.run(f"import jupyter_gpufrac; jupyter_gpufrac.submit({command!r}, **{options})")
    kernel.shut_down()


def test_it_follows_a_real_handoff(module_machine, hub, student, lab):
    lab.run(USE)
    expect(lab.state).to_have_text("active")
    lab.record_states()
    expect(lab.item).to_contain_text("1.44 GiB / 3.14 GiB")
    expect(lab.run(MAGIC).locator("table")).to_contain_text("1.96 GiB (50%)")
    submit(hub, ["python", "fit.py"])
    expect(lab.state).to_have_text("lent")

    lab.item.focus()
    lab.page.keyboard.press("Enter")
    expect(lab.panel).to_be_focused()
    expect(lab.panel.get_by_role("list", name="Kernels")).to_contain_text(
        "analysis.ipynb1.44 GiB · parked"
    )
    expect(lab.panel).to_contain_text("of your guarantee is lent")
    expect(lab.panel).to_contain_text("Parked memory still counts against your limit.")
    lab.button("Logs of job 1").click()
    expect(lab.panel.get_by_role("log")).to_have_text("epoch 1: <b>loss</b> 0.42")
    student.shoot("widget-light")
    lab.command("JupyterLab Dark")
    expect(lab.page.locator("body")).to_have_attribute("data-jp-theme-light", "false")
    expect(lab.page.locator("#jupyterlab-splash")).to_have_count(0)
    student.shoot("widget-dark")

    slow_restore = module_machine.fault("in-Restore", "hang")
    lab.run(USE)
    expect(lab.state).to_have_text("resuming")
    slow_restore.lift()
    until(lambda: "active" in lab.states[lab.states.index("resuming") :])
    assert re.match(
        r"active,(idle,|active,)*(parking,)?(parked,|lent,)+(waiting for room,)?resuming,active",
        ",".join(lab.states),
    )
    lab.button("Cancel job 1").click()
    lab.page.get_by_role("button", name="Cancel the job").click()
    expect(lab.panel.get_by_role("list", name="Jobs")).to_contain_text("cancelled")


@pytest.mark.thorough
def test_its_buttons_and_commands_park_resume_and_keep(lab):
    lab.command("Show GPU Share")
    lab.button("Park").click()
    expect(lab.state).to_have_text("parked")
    lab.button("Resume analysis.ipynb").click()
    expect(lab.state).to_have_text(re.compile("active|idle"))
    lab.button("Keep 10 min").click()
    expect(lab.state).to_have_text("idle, kept")
    lab.command("Stop Keeping GPU Memory")
    expect(lab.state).to_have_text("idle")
    expect(lab.panel).to_contain_text(re.compile(r"Idle since\d+:\d\d"))


@pytest.mark.thorough
def test_the_share_is_resized_with_sliders_that_show_what_can_be_had(broker, student, lab):
    guarantee, keys = lab.panel.get_by_role("slider", name="Guarantee"), lab.page.keyboard
    lab.command("Resize GPU Share")
    expect(guarantee).to_be_focused()
    keys.press("Escape")
    expect(guarantee).to_have_count(0)
    expect(lab.button("Resize")).to_be_focused()

    keys.press("Enter")
    expect(guarantee).to_be_focused()
    for _ in range(5):
        keys.press("ArrowLeft")
    expect(guarantee).to_have_attribute("aria-valuetext", re.compile(r"\(25%\)"))
    keys.press("Enter")
    becomes(lambda: broker.claims()[0]["guarantee"], broker.usable // 4)
    expect(lab.button("Resize")).to_be_focused()

    broker.claim(0.6, key="neighbour")
    keys.press("Enter")
    for size, shown in (("0.3", r"\(30%\)"), ("0.25", r"\(25%\)")):
        broker.client.resize(broker.claims()[0]["id"], size=size)
        expect(guarantee).to_have_attribute("aria-valuetext", re.compile(shown))
    expect(lab.panel).to_contain_text("You can have up to 1.57 GiB now.")
    guarantee.press("End")
    expect(guarantee).to_have_attribute("aria-valuetext", "1.96 GiB (50%)")
    expect(lab.panel).to_contain_text("Only 1.57 GiB is available on this GPU now")
    lab.button("Apply").click()
    expect(lab.panel.get_by_role("alert")).to_contain_text("1.57 GiB")
    expect(lab.button("Apply")).to_be_in_viewport()
    student.shoot("resize")
    broker.client.release_claim("neighbour")

    # An answer that comes late leaves the focus where the user has since put it.
    held = []
    lab.page.route(re.compile("gpufrac/api/resize"), lambda route: held.append(route), times=1)
    lab.button("Apply").click()
    (editor := lab.cell(USE).locator(".cm-content")).click()
    until(lambda: lab.page.title() and held)[0].continue_()
    expect(guarantee).to_have_count(0)
    lab.let_it_draw(frames=4)
    expect(editor).to_be_focused()
    assert broker.claims()[0]["guarantee"] == broker.usable // 2


@pytest.mark.thorough
def test_resize_opens_a_new_form_though_the_closed_one_is_still_drawn(lab):
    guarantee = lab.panel.get_by_role("slider", name="Guarantee")
    lab.command("Resize GPU Share")
    guarantee.press("ArrowLeft")
    expect(guarantee).to_have_attribute("aria-valuetext", re.compile(r"\(45%\)"))
    # On a busy computer, the next key press can come before the panel is drawn again.
    guarantee.evaluate("""slider => {
        slider.dispatchEvent(new KeyboardEvent('keydown', {key: 'Escape', bubbles: true}));
        document.activeElement.click();
    }""")
    expect(guarantee).to_have_attribute("aria-valuetext", re.compile(r"\(50%\)"))
    expect(guarantee).to_be_focused()
    guarantee.press("Escape")
    expect(guarantee).to_have_count(0)


@pytest.mark.thorough
def test_a_late_answer_to_one_resize_form_leaves_the_next_open(lab):
    guarantee, route = lab.panel.get_by_role("slider", name="Guarantee"), re.compile("api/resize")
    lab.command("Resize GPU Share")
    expect(guarantee).to_be_focused()
    held = []
    lab.page.route(route, lambda request: held.append(request), times=1)
    lab.button("Apply").click()
    lab.button("Cancel").click()
    expect(guarantee).to_have_count(0)
    lab.button("Resize").click()
    expect(guarantee).to_be_focused()
    with lab.page.expect_request_finished(lambda request: route.search(request.url)):
        until(lambda: lab.page.title() and held)[0].continue_()
    lab.let_it_draw(frames=4)
    expect(guarantee).to_be_focused()
    guarantee.press("Escape")
    expect(guarantee).to_have_count(0)


@pytest.mark.thorough
def test_a_long_wait_is_shown_and_so_is_an_interrupt(broker, student, lab):
    expect(lab.run(MORE)).to_contain_text("more")
    expect(lab.toasts).to_contain_text(
        ["You are using 2.94 GiB of your GPU memory limit of 3.14 GiB"]
    )
    owner = broker.claim(0.5, key="owner", idle_after=600).program()
    owner("gpu = Gpu(); data = Array(gpu, 1.5 * 2**30)")
    output = lab.run(USE)
    expect(lab.state).to_have_text("waiting for a turn")
    expect(output).to_contain_text(re.compile(r"This cell has waited \d+ s for its turn"))
    lab.page.get_by_role("button", name="Interrupt the kernel").click()
    expect(output).to_contain_text("KeyboardInterrupt")
    expect(lab.state).to_have_text(PARKED)

    output = lab.run(FREE)  # a free must not fail, so this wait goes on
    expect(output).to_contain_text(re.compile(r"This cell has waited \d+ s for its turn"))
    lab.page.get_by_role("button", name="Interrupt the kernel").click()
    expect(output).to_contain_text("Your interrupt takes effect after that.")
    expect(lab.toasts.filter(has_text="is waiting for a turn. Your interrupt")).to_be_visible()
    student.shoot("waiting")
    owner.kill()
    broker.client.release_claim("owner")
    expect(output).to_contain_text(
        re.compile(r"Waited [\d.]+ s for the GPU.*KeyboardInterrupt", re.S)
    )
    expect(lab.toasts.filter(has_text="is waiting")).to_have_count(0)
    assert broker.claims()[0]["used"] < 2 * 2**30


@pytest.mark.thorough
def test_it_tells_when_the_guarantee_goes_and_comes_back(broker, student, lab):
    booking = broker.client.book(
        user="visitor", size=1, start="now", seconds=600, make_borrowers=True
    )
    expect(lab.toasts.filter(has_text="has gone to someone else")).to_be_visible()
    expect(lab.run(USE)).to_contain_text("word")
    lab.command("Show GPU Share")
    expect(lab.panel).to_contain_text("number 1 in line for 1.96 GiB")
    student.shoot("borrowing")
    broker.client.cancel_booking(booking["id"])
    expect(lab.toasts.filter(has_text="is now yours")).to_be_visible()
    expect(lab.toasts.filter(has_text="has gone to someone else")).to_have_count(0)


@pytest.mark.thorough
def test_names_stay_text(module_machine, hub, lab):
    submit(hub, ["true"], HOSTILE)
    (session,) = call(sessions := f"{hub.url}/user/student/api/sessions", TOKEN)
    lab.command("Show GPU Share")
    call(f"{sessions}/{session['id']}", TOKEN, "PATCH", {"name": f"{HOSTILE}.ipynb"})
    for listing in ("Jobs", "Kernels"):
        expect(lab.panel.get_by_role("list", name=listing)).to_contain_text(HOSTILE)
    call(f"{sessions}/{session['id']}", TOKEN, "PATCH", {"name": "analysis.ipynb"})


@pytest.mark.thorough
def test_a_notebook_runs_as_a_job_from_its_toolbar_and_as_a_sweep_from_its_menu(
    module_machine, broker, student, lab
):
    page, form = lab.page, lab.page.get_by_role("dialog")
    cells = (
        "rate = 0.1  # how fast\nlabel = 'plain'\nlayers = [64,\n  64]",
        "print(1 / rate, label)",
    )
    write_notebook(module_machine.folder / "grid.ipynb", *cells, tags=["parameters"])
    page.get_by_role("tab", name="File Browser").click()
    page.get_by_role("button", name="Refresh the file browser").click()
    page.locator(".jp-DirListing-item", has_text="grid.ipynb").click(button="right")
    page.get_by_role("menuitem", name="Run as GPU job").click()
    form.get_by_label("GPU share").fill("")
    page.keyboard.press("Enter")
    expect(form.get_by_role("alert")).to_contain_text("The GPU share is empty.")
    form.get_by_label("GPU share").fill("25")
    form.get_by_label("rate", exact=True).fill("0, 0.5")
    form.get_by_label("Sweep over rate").check()
    form.get_by_label("label", exact=True).fill(HOSTILE)
    page.keyboard.press("Enter")
    expect(form.get_by_role("alert")).to_contain_text("25 whole GPUs")
    student.shoot("job-form")
    form.get_by_label("GPU share").fill("0.1")
    form.get_by_role("button", name="Submit").click()
    expect(lab.toasts.filter(has_text="(grid.ipynb) has ended")).to_have_text(
        [re.compile("1 done, 1 failed")]
    )
    array = broker.client.status()["jobs"][-1]["array"]
    lab.button(f"Jobs of array {array}").click()
    expect(lab.panel).to_contain_text(f"label='{HOSTILE}', rate=0.5")
    lab.button(f"Open the output of job {array}_1").click()
    opened = page.locator(".jp-NotebookPanel").nth(1)
    expect(opened).to_contain_text(f"2.0 {HOSTILE}")
    student.shoot("job-rows")
    page.locator(".jp-toast-button", has_text="Show jobs").last.click()

    opened.get_by_role("button", name="Run as GPU job").click()
    expect(form.get_by_label("GPU share")).to_have_value("0.1")
    expect(form.get_by_label("GPU share")).to_be_focused()
    page.keyboard.press("Escape")
    expect(form).to_have_count(0)
    page.keyboard.press("Control+s")
    expect(tab := page.locator(".lm-DockPanel-tabBar .lm-mod-current")).not_to_have_class(DIRTY)
    tab.locator(".lm-TabBar-tabCloseIcon").click()
    expect(page.locator(".jp-NotebookPanel")).to_have_count(1)
    page.get_by_role("tab", name="File Browser").click()


@pytest.mark.thorough
def test_a_job_that_runs_out_of_time_says_so(hub, lab):
    submit(hub, ["sleep", "600"], "too slow", gpu=0.1, time="1s")
    expect(lab.toasts.filter(has_text="(too slow) has ended: timed out after 1 s")).to_be_visible()


@pytest.mark.thorough
def test_shift_enter_runs_the_cell_after_a_click_on_the_status_bar_or_the_panel(broker, lab):
    for clicked in (lab.item, lab.button("Keep 10 min")):
        count = (prompt := lab.cell(MAGIC).locator(".jp-InputPrompt")).inner_text()
        prompt.click()
        clicked.click()
        expect(lab.panel).to_be_visible()
        lab.page.keyboard.press("Shift+Enter")
        expect(prompt).not_to_have_text(count)
        expect(prompt).to_have_text(re.compile(r"\d"))
        assert not broker.claims()[0]["parked"]
    lab.button("Stop keeping").press("Enter")
    lab.button("Keep 10 min").press("Escape")
    expect(lab.page.locator(".jp-Notebook:focus-within")).to_have_count(1)


@pytest.mark.thorough
def test_a_double_click_on_park_does_not_resume_again(broker, lab):
    lab.command("Show GPU Share")
    lab.button("Park analysis.ipynb").click()
    lab.button("Resume analysis.ipynb").hover()
    sent = []
    lab.page.on("request", note := lambda request: sent.append(request.url))
    lab.page.mouse.down(click_count=2), lab.page.mouse.up(click_count=2)
    lab.let_it_draw(frames=4)
    lab.page.remove_listener("request", note)
    assert not [url for url in sent if "gpufrac/api" in url]
    expect(lab.state).to_have_text("parked")


@pytest.mark.thorough
def test_it_shows_gpu_time_and_how_many_others_are_busy(broker, student, lab):
    other = broker.claim(0.25, key="neighbour", user="neighbour").program()
    other.begin("gpu = Gpu()\nwhile True: gpu.spin(0.02), gpu.wait()")
    lab.run(SPIN)
    lab.item.click()
    expect(lab.panel).to_contain_text("You are sharing the GPU with 1 busy other,")
    expect(lab.item).to_contain_text(re.compile(r"\d+%, sharing with 1"))
    expect(lab.panel).not_to_contain_text("neighbour")
    student.shoot("sharing")
    lab.page.get_by_role("button", name="Interrupt the kernel").click()
    other.kill()
    broker.client.release_claim("neighbour")


@pytest.mark.thorough
def test_it_tells_of_a_drained_gpu_for_as_long_as_that_lasts(module_machine, broker, student, lab):
    assert module_machine.gpufrac("drain", "0").returncode == 0
    notice = until(lambda: broker.claims()[0]["notice"])
    expect(toast := lab.toasts.filter(has_text=notice[:100])).to_be_visible()
    lab.item.click()
    expect(lab.panel).to_contain_text(notice)
    student.shoot("drained")
    assert module_machine.gpufrac("drain", "--undo", "0").returncode == 0
    expect(toast).to_have_count(0)
    expect(lab.panel).not_to_contain_text(notice)


@pytest.mark.thorough
def test_the_status_item_fits_in_a_narrow_window(student, lab):
    usual = lab.page.viewport_size
    # On a phone, JupyterLab draws notifications over its status bar.
    lab.page.get_by_title("Hide notification").evaluate_all("all => all.forEach(b => b.click())")
    for width in (600, 390):
        lab.page.set_viewport_size({**usual, "width": width})
        lab.command("Show Right Sidebar")  # the status bar is laid out only after such a change
        expect(lab.page.locator("#jp-main-statusbar").get_by_text("analysis.ipynb")).to_be_hidden()
        expect(lab.item).to_be_in_viewport(ratio=1)
        lab.item.click()
        expect(lab.button("Resize")).to_be_in_viewport(ratio=1)
        student.shoot(f"width-{width}")
    lab.page.set_viewport_size(usual)


@pytest.mark.thorough
def test_notebook_7_shows_the_share_and_tells_notebooks_of_one_name_apart(
    module_machine, hub, student, lab
):
    (module_machine.folder / "old").mkdir()
    cell = "import sys; sys.path.append('..'); import tour_gpu; tour_gpu.Gpu(); print('began')"
    write_notebook(module_machine.folder / "old/analysis.ipynb", cell)
    with student.context.new_page() as page:
        page.goto(f"{hub.url}/user/student/notebooks/old/analysis.ipynb")
        expect(page.locator(".jp-Notebook-ExecutionIndicator[data-status=idle]")).to_be_visible()
        classic = Lab(page)

        def is_sent():
            """The indicator can say idle before there is a kernel, and a cell is then not run."""
            classic.run(0)
            classic.let_it_draw(frames=4)
            return re.search(r"[*\d]", classic.cell(0).locator(".jp-InputPrompt").inner_text())

        until(is_sent)
        expect(classic.cell(0).locator(".jp-OutputArea")).to_contain_text("began")
        classic.item.click()
        expect(classic.button("Park analysis.ipynb")).to_be_visible()
        expect(classic.button("Park old/analysis.ipynb")).to_be_visible()
        student.shoot("notebook-7", page)
        page.locator(".jp-SidePanel-collapse:visible").click()
        page.set_viewport_size({"width": 390, "height": 760})
        expect(classic.item).to_be_in_viewport(ratio=0.99)
        submit(hub, ["true"], "seen here too", gpu=0.1)
        expect(classic.toasts.filter(has_text="(seen here too) has ended")).to_be_visible()
        student.shoot("notebook-7-narrow", page)
    for session in call(sessions := f"{hub.url}/user/student/api/sessions", TOKEN):
        if session["path"].startswith("old/"):
            call(f"{sessions}/{session['id']}", TOKEN, "DELETE")


def test_it_says_when_the_broker_is_away_and_comes_back(broker, lab):
    broker.kill()
    expect(lab.state).to_have_text("broker away")
    broker.start()
    expect(lab.state).to_have_text(re.compile("active|idle"))


@pytest.mark.thorough
def test_typing_resumes_into_free_room_and_pauses_a_job_only_if_set_to(hub, broker, student, lab):
    def type_in(clicks=False):
        # The widget tells of one keystroke a second, by the page's clock.
        lab.page.wait_for_function("() => Date.now() - (window.typedAt ?? 0) > 1000")
        editor = lab.cell(USE).locator(".cm-content")
        editor.focus()
        with lab.page.expect_response(re.compile("gpufrac/api/(typing|resume)")):
            editor.click() if clicks else lab.page.keyboard.type(" ")
        lab.page.evaluate("window.typedAt = Date.now()")

    assert broker.submit(0.9, "true").wait() == 0
    expect(lab.state).to_have_text("parked")
    type_in(clicks=True)
    becomes(lambda: broker.claims()[0]["parked"], 0)

    submit(hub, ["sleep", "600"])
    expect(lab.state).to_have_text(PARKED)
    type_in()
    broker.let_it_plan()
    assert broker.claims()[0]["state"] == "parked"

    lab.command("Settings Editor")
    lab.page.get_by_role("main").get_by_role("tab", name="GPU Share").click()
    lab.page.locator("select", has_text="Does nothing").select_option(
        label="Resumes it, and pauses borrowers if need be"
    )
    settings = f"{hub.url}/user/student/lab/api/settings/jupyter-gpufrac:plugin"
    until(lambda: lab.page.title() and call(settings, TOKEN)["settings"].get("typing") == "always")
    student.shoot("settings")
    lab.page.locator(".lm-DockPanel-tabBar").get_by_text("analysis.ipynb").click()
    type_in()
    becomes(lambda: broker.claims()[0]["parked"], 0)


@pytest.mark.parametrize("who", ["nobody", "another user"])
def test_its_routes_are_for_the_owner_alone(hub, student, who):
    hub.add_user("other")
    token = "" if who == "nobody" else hub.api("users/other/tokens", "POST", {})["token"]
    base = f"{hub.url}/user/student/gpufrac/api"
    posts = [
        "park",
        "resume",
        "typing",
        "keep",
        "resize",
        "jobs/1/cancel",
        "jobs/1/rerun",
        "notebook",
    ]
    for method, route in [
        ("GET", "jobs/1/logs"),
        ("GET", "jobs/1"),
        ("GET", "notebook"),
        ("GET", "room"),
        *(("POST", route) for route in posts),
    ]:
        with pytest.raises(HTTPError, match="403"):
            call(f"{base}/{route}", token, method)
    with pytest.raises(websocket.WebSocketBadStatusException, match="403"):
        websocket.create_connection(
            f"{base.replace('http', 'ws', 1)}/updates",
            header={"Authorization": f"token {token}"},
            http_no_proxy=["127.0.0.1"],
        )
