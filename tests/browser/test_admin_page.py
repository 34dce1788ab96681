"""The admin's page, in Chromium. The tests share one hub, one broker and one administrator."""

import csv
import re
import socket
import sqlite3
import time
from contextlib import closing
from datetime import date, timedelta
from types import SimpleNamespace
from urllib.error import HTTPError

import pytest
from playwright.sync_api import expect

from jupyter_gpufrac.common.units import GiB
from jupyter_gpufrac.local.jupyter_api import call
from jupyter_gpufrac.local.stack import free_port
from tests.support.broker import JOB
from tests.support.browser import HOSTILE
from tests.support.jupyter import Hub
from tests.support.waiting import becomes

pytestmark = [pytest.mark.gpus("2x4GiB"), pytest.mark.thorough]

PROFILES = [{"slug": "small", "gpu_guarantee": 0.25}, {"slug": "two", "gpu_guarantee": 2}]
# A second service shows the same broker as two nodes of a cluster, beside a node that is down.
CONFIG = """
import hub_spawner
cluster = hub_spawner.admin_service({port}, nodes={nodes!r}, token_file={token!r})
c.JupyterHub.services.append(cluster | dict(name="cluster"))
c.JupyterHub.load_roles.append(dict(name="viewer", scopes=["access:services!service=gpufrac"], users=["viewer", "deputy"]))
c.JupyterHub.load_roles.append(dict(name="operator", scopes=["access:services", "admin:servers"], groups=["operators"]))
c.JupyterHub.load_groups = dict(operators=dict(users=["deputy"]))
c.Authenticator.allowed_users = ["viewer", "deputy"]
c.JupyterHub.template_paths = [{templates!r}]
"""
SITE_PAGE = """{% extends "templates/page.html" %}{% block footer %}Our own footer{% endblock %}"""
HOLD = "gpu = Gpu(); data = Array(gpu, {} * 2**30)"
COMPUTE = "while True: gpu.spin(0.01); gpu.wait()"
FORMULA = "=1+é"
# For each of the 14 days before today: guaranteed, used, lent, borrowed, idle and computing hours.
DAILY = {"trainer": (4, 6, 0, 2, 1, 5), "sleeper": (8, 1, 3, 0, 1, 0), FORMULA: (0, 2, 0, 2, 0, 2)}
DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 390, "height": 760}


@pytest.fixture(scope="module")
def broker(module_machine):
    (token := module_machine.folder / "token").write_text("the-admin-pages-token\n")
    started = module_machine.broker(
        idle_after=600, placement="pack", metrics_port=free_port(), admin_token_file=token
    )
    noons = [time.mktime((*days_ago(n).timetuple()[:3], 12, 0, 0, 0, 0, -1)) for n in range(1, 15)]
    with closing(sqlite3.connect(started.state_dir / "ledger.sqlite")) as ledger, ledger:
        for hour in (noon // 3600 for noon in noons):
            for user, hours in (DAILY | {HOSTILE: (0, 1, 0, 1, 0, 1)}).items():
                ledger.execute("INSERT INTO usage VALUES (?,?,?,?,?,?,?,?)", (hour, user, *hours))
            row = ("group", hour, "vision", "trainer", "", *DAILY["trainer"])
            ledger.execute("INSERT INTO usage_of VALUES (?,?,?,?,?,?,?,?,?,?,?)", row)
    return started


@pytest.fixture(scope="module")
def hub(module_machine, broker):
    (templates := module_machine.folder / "templates").mkdir()
    (templates / "page.html").write_text(SITE_PAGE)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        up = broker.settings["metrics_port"]
        ports = {"n1": up, "n2": up, "down": deaf.getsockname()[1]}
        config = CONFIG.format(
            port=free_port(),
            nodes={name: f"http://127.0.0.1:{port}" for name, port in ports.items()},
            token=str(broker.settings["admin_token_file"]),
            templates=str(templates),
        )
        started = Hub(module_machine, PROFILES, config, admin_page=True)
        started.page = f"{started.url}/services/gpufrac/"
        yield started


@pytest.fixture(scope="module")
def admin(visit):
    return visit("admin")


@pytest.fixture
def page(admin, hub):
    admin.page.set_viewport_size(DESKTOP)
    admin.page.goto(hub.page)
    return admin.page


@pytest.fixture
def people(module_machine, broker):
    """An idle server that lends to a job, a busy one, a small one, and a job that has to wait."""
    lender = broker.claim(0.6, user="analyst", idle_after=0, key="analyst")
    busy = broker.claim(0.5, 0.8, user="researcher", compute=0.5, key="researcher")
    small = broker.claim(0.25, user="student", key="student")
    programs = [claim.program() for claim in (lender, busy, small)]
    for program, size in zip(programs, (1.5, 2.2, 0.3), strict=True):
        program(HOLD.format(size))
    programs[1].begin(COMPUTE)
    (module_machine.folder / "fit.py").write_text(JOB)
    running, queued = broker.submit(0.8, "python", "fit.py"), broker.submit(1, "python", "train.py")
    running.working()
    yield SimpleNamespace(busy=busy, small=small, queued=queued, programs=programs)
    broker.client.batch("cancel", all=True)
    for program in programs:
        program.kill()
    for key in ("analyst", "researcher", "student"):
        broker.client.release_claim(key)
    becomes(lambda: broker.client.status()["claims"], [])


def days_ago(days):
    return date.today() - timedelta(days=days)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True).first


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def look(admin, name):
    """Check that the page fits a desktop and a phone, and keep pictures of both."""
    for device, size in {"phone": PHONE, "desktop": DESKTOP}.items():
        admin.page.set_viewport_size(size)
        height = admin.page.evaluate("document.documentElement.scrollHeight")
        admin.page.set_viewport_size(size | {"height": height})
        assert fits(admin.page)
        admin.shoot_both_themes(f"{name}-{device}")
    admin.page.set_viewport_size(DESKTOP)


def downloaded(page, link):
    with page.expect_download() as download:
        page.get_by_role("link", name=link).click()
    lines = download.value.path().read_text(encoding="utf-8-sig").splitlines()
    return download.value.suggested_filename, list(csv.DictReader(lines))


def test_the_page_shows_who_holds_and_uses_what(people, broker, admin, page):
    expect(page.get_by_role("region", name="GPU 0")).to_contain_text(re.compile(r"lent [1-9]"))
    expect(page.get_by_role("region", name="GPU 1")).to_contain_text(re.compile(r"[1-9]\d*% busy"))
    researcher = page.locator("#claims tr", has_text="researcher")
    expect(researcher.locator("[data-label='GPU time'] > span")).to_contain_text(
        re.compile("[1-9]")
    )
    analyst = page.locator("#claims tr", has_text="analyst")
    expect(analyst).to_contain_text(re.compile(r"parked\s+idle since .*\d\d:\d\d"))
    expect(page.locator("#unused tbody th")).to_have_text(["analyst"])
    expect(page.locator("#unused [data-label='Used by others']")).to_contain_text("GiB")
    reason = broker.client.job(people.queued.id)["reason"].replace("`", "")
    expect(page.locator("#jobs tr", has_text="train.py")).to_contain_text(reason[:20])
    expect(page.locator("#timeline")).to_contain_text("analyst, server")
    parked = page.locator("#events tr", has_text="analyst").filter(has_text="parked").first
    expect(parked.locator("[data-label=Why]")).not_to_be_empty()
    expect(parked.locator("[data-label=For]")).not_to_be_empty()
    look(admin, "admin")


def test_actions_on_a_phone_show_whose_row_it_is_and_what_happened(people, admin, page):
    page.set_viewport_size(PHONE)
    said = page.locator("#said")
    button(page, "Park the server of researcher").click()
    expect(page.locator("#claims th", has_text="researcher")).to_be_in_viewport(ratio=1)
    expect(said).to_contain_text("The server is busy, so its memory returns")
    expect(said).to_be_in_viewport(ratio=1)
    admin.shoot_both_themes("admin-parked")
    button(page, "Park the server of student").click()
    expect(said).to_contain_text("of the server of student.")
    people.small.becomes("parked")
    button(page, f"Cancel job {people.queued.id}").click()
    people.queued.becomes("cancelled")

    page.keyboard.press("Escape")
    button(page, "Resize the server of student").press("Enter")
    expect(page.get_by_label("Guarantee", exact=True)).to_be_focused()
    for typed, refusal in {
        "": "at least one field",
        "10": "10 GiB or 10%",
        "9 GB": "more than",
    }.items():
        page.get_by_label("Guarantee", exact=True).fill(typed)
        page.keyboard.press("Enter")
        expect(page.locator("dialog [role=alert]")).to_contain_text(refusal)
    expect(page.locator("dialog [role=alert]")).to_be_in_viewport()
    admin.shoot_both_themes("admin-resize")
    page.get_by_label("Guarantee", exact=True).fill(" 0.75 GiB")
    page.keyboard.press("Enter")
    expect(said).to_contain_text("has a guarantee of 768 MiB")
    assert people.small["guarantee"] == 0.75 * GiB
    expect(button(page, "Resize the server of student")).to_be_focused()


def test_a_double_click_drains_once_and_the_keyboard_undoes_it(broker, page):
    button(page, "Drain GPU 1").hover()
    page.mouse.down(), page.mouse.up()
    expect(page.locator("#said")).to_contain_text("GPU 1 is drained")
    page.mouse.down(click_count=2), page.mouse.up(click_count=2)
    assert "GPU 1 is drained" in page.locator("#said").inner_text()
    assert broker.client.status()["gpus"][1]["drained"]
    expect(button(page, "Undrain GPU 1")).to_be_focused()
    page.keyboard.press("Enter")
    expect(button(page, "Drain GPU 1")).to_be_focused()
    assert not broker.client.status()["gpus"][1]["drained"]


def test_a_named_server_is_shown_with_all_its_gpus_and_keeps_its_history(hub, page):
    hub.spawn("author", {"gpu_profile": "two"}, name="thesis")
    row = page.locator("#claims tr", has_text="author")
    expect(row.locator("th")).to_have_text("author server thesis")
    expect(row.locator("[data-label=GPU]")).to_have_text("0, 1")
    hub.kernel("author", "thesis").run("from tour_gpu import *; " + HOLD.format(0.1))
    bands = page.locator("#timeline > span:has-text('author') + .lane .on")
    expect(bands).to_have_count(1)
    hub.stop_server("author", "thesis")
    expect(row).to_have_count(0)
    expect(page.locator("#events tr", has_text="author").first).to_contain_text("left the GPU")
    expect(bands).to_have_count(1)


def test_a_queued_array_is_one_row_with_its_reason(module_machine, broker, page):
    for gpu in "01":
        broker.client.drain(gpu)
    submitted = module_machine.gpufrac("submit", "--gpu", "1", "--array", "1-3", "true")
    assert submitted.returncode == 0, submitted.stderr
    expect(page.locator("#jobs tbody tr")).to_have_text([re.compile(r"3 jobs[\s\S]*drained")])
    page.get_by_role("button", name="Cancel the queued jobs").click()
    expect(page.get_by_text("No job is running or queued")).to_be_visible()
    for gpu in "01":
        broker.client.drain(gpu, False)


def test_strays_and_refusals_are_shown_and_names_stay_text(module_machine, broker, admin, page):
    hostile = broker.claim(0.1, user=HOSTILE, key="hostile")
    programs = [hostile.program(), module_machine.program()]
    for program in programs:
        program("gpu = Gpu()")
    job = broker.submit(1, "sh", "-c", "sleep 600", HOSTILE)
    expect(page.locator("#strays [data-label=Command]")).to_contain_text("puppet.py")
    expect(page.locator("#strays tbody th")).not_to_have_text("unknown")
    look(admin, "admin-strays")
    page.set_viewport_size(PHONE)
    button(page, f"Park the server of {HOSTILE}").click()
    expect(page.locator("#said .alert-danger")).to_contain_text("has escaped the gate")
    expect(page.locator("#said")).to_be_in_viewport(ratio=1)
    programs[1].kill()
    expect(page.locator("#strays")).to_have_count(0)
    button(page, f"Park the server of {HOSTILE}").press("Enter")
    expect(page.locator("#said")).to_contain_text("The memory returns when")
    for part in ("#claims", "#jobs", "#timeline", "#events", "#unused", "#said"):
        expect(page.locator(part)).to_contain_text(HOSTILE)
    assert admin.is_unharmed()
    broker.client.cancel(job.id), broker.client.release_claim("hostile")
    programs[0].kill()
    becomes(lambda: broker.client.status()["claims"], [])


def test_usage_over_a_chosen_period(admin, page):
    page.get_by_role("link", name="Usage").click()
    page.get_by_role("link", name="Last week").click()
    trainer = page.locator("#usage tr", has_text="trainer")
    expect(trainer.locator("[data-label=Used]")).to_have_text("42.00")
    expect(page.locator("#legend > span")).to_have_text(["trainer", FORMULA, HOSTILE, "sleeper"])
    expect(page.locator("#chart .series-1")).to_have_count(7)
    expect(page.locator("#unused tbody tr")).to_have_text(
        [re.compile(r"sleeper[\s\S]*49.00 \(88%")]
    )
    look(admin, "admin-usage")
    assert admin.is_unharmed()
    _, rows = downloaded(page, "Download totals")
    assert {row["user"]: float(row["used"]) for row in rows} == {
        "trainer": 42,
        "sleeper": 7,
        f"'{FORMULA}": 14,
        HOSTILE: 7,
    }

    page.get_by_label("First day").fill(str(days_ago(3)))
    page.get_by_label("Last day").fill(str(days_ago(2)))
    page.get_by_label("For each").select_option("group")
    button(page, "Show").press("Enter")
    expect(page.locator("#usage tbody th")).to_have_text(["vision"])
    name, rows = downloaded(page, "Download each day")
    assert name == f"gpu-hours-by-group-{days_ago(3)}-to-{days_ago(2)}.csv"
    assert [(row["period"], row["group"], float(row["used"])) for row in rows] == [
        (str(days_ago(n)), "vision", 6) for n in (3, 2)
    ]
    page.get_by_label("First day").fill(str(days_ago(1)))
    button(page, "Show").click()
    expect(page.locator("#problem")).to_contain_text("is after the last day")


def test_a_booking_is_made_and_cancelled(broker, admin, page):
    page.get_by_role("link", name="Bookings").click()
    button(page, "New booking").press("Enter")
    page.get_by_label("For", exact=True).select_option("group")
    page.get_by_label("Name").fill("class of 2027")
    page.get_by_label("Length").fill("2 hours")
    page.get_by_label("Repeat every week").check()
    refusal = page.locator("dialog [role=alert]")
    button(page, "Book").click()
    expect(refusal).to_contain_text("Give an amount")
    page.get_by_label("Amount").fill("1")
    page.get_by_label("Start").fill("someday")
    page.keyboard.press("Enter")
    expect(refusal).to_contain_text("'someday' is not a time")
    look(admin, "admin-book")
    page.get_by_label("Start").fill("Monday 2 pm")
    page.keyboard.press("Enter")
    expect(page.locator("#said")).to_contain_text(
        "Booked 1 GPU for the group class of 2027, from Mon"
    )
    (booking,) = broker.client.bookings()
    assert (booking["group"], booking["weekly"]) == ("class of 2027", True)
    assert (booking["end"] - booking["start"], "14:00" in booking["when"]) == (7200, True)
    look(admin, "admin-bookings")
    page.get_by_role("button", name="Cancel the booking").click()
    expect(page.get_by_text("Nothing is booked")).to_be_visible()
    assert broker.client.bookings() == []


def test_a_booking_can_take_a_guarantee_that_is_in_its_way(hub, broker, page):
    hub.spawn("holder", {"gpu_profile": "small"})
    page.get_by_role("link", name="Bookings").click()
    button(page, "New booking").click()
    for label, typed in {"Name": "teacher", "Amount": "2", "Length": "1h"}.items():
        page.get_by_label(label).fill(typed)
    page.keyboard.press("Enter")
    option = "Take guarantees that are in the way"
    expect(page.locator("dialog [role=alert]")).to_contain_text(f'Tick "{option}"')
    page.get_by_label(option).check()
    button(page, "Book").click()
    expect(page.locator("#bookings")).to_contain_text("on now")
    page.get_by_role("link", name="Now").click()
    expect(page.locator("#claims tr", has_text="holder")).to_contain_text("none, borrows")
    broker.client.cancel_booking(broker.client.bookings()[0]["id"])
    hub.stop_server("holder")


def test_a_cluster_adds_up_its_nodes_and_acts_on_one(hub, broker, admin, page):
    page.goto(f"{hub.url}/services/cluster/")
    expect(page.locator("#nodes tbody tr")).to_contain_text(["n1", "n2", "does not answer"])
    look(admin, "admin-cluster")
    page.get_by_role("link", name="Usage").click()
    page.get_by_role("link", name="Last week").click()
    expect(page.locator("#usage tr:has-text('trainer') [data-label=Used]")).to_have_text("84.00")
    expect(page.get_by_text("The node down is missing")).to_be_visible()
    assert downloaded(page, "Download totals")[0].endswith("-incomplete.csv")

    page.get_by_role("link", name="Bookings").click()
    page.get_by_role("link", name="n2").click()
    button(page, "New booking").click()
    for label, typed in {"Name": HOSTILE, "Amount": "50%", "Length": "3d"}.items():
        page.get_by_label(label).fill(typed)
    page.keyboard.press("Enter")
    expect(page.locator("#bookings")).to_contain_text("3 days")
    page.get_by_role("link", name="Nodes").click()
    expect(page.locator("#bookings-2")).to_contain_text(HOSTILE)
    assert admin.is_unharmed()
    broker.client.cancel_booking(broker.client.bookings()[0]["id"])

    claim = broker.claim(0.25, user="remote", key="remote")
    page.goto(f"{hub.url}/services/cluster/?node=n1")
    button(page, "Resize the server of remote").click()
    page.keyboard.type("1GiB\n")
    becomes(lambda: claim["guarantee"], GiB)
    broker.client.release_claim("remote")


def test_the_hubs_menu_leads_to_the_page_and_back(hub, page):
    page.get_by_role("link", name="Admin", exact=True).click()
    page.get_by_role("link", name="Home", exact=True).click()
    expect(page.locator("body")).to_contain_text("Our own footer")
    page.get_by_role("button", name="Services").click()
    expect(page.locator(".dropdown-item")).to_have_text(["GPUs", "cluster"])
    page.get_by_role("link", name="GPUs").click()
    expect(page).to_have_url(hub.page)
    page.goto(f"{hub.page.rstrip('/')}?events=all")
    expect(page).to_have_url(f"{hub.page}?events=all")
    expect(page.get_by_role("region", name="GPU 0")).to_be_visible()
    # A request that another site has the browser make brings the cookie, but not the token.
    assert page.request.post(f"{hub.page}drain/0").status == 403


def test_a_demoted_admin_cannot_act(hub, visit):
    deputy = visit("deputy")
    page = deputy.page
    page.goto(hub.page)
    token = page.locator("body").get_attribute("data-xsrf")

    def undrain():
        return page.request.post(f"{hub.page}undrain/0", headers={"X-XSRFToken": token})

    assert undrain().ok
    hub.api("groups/operators/users", "DELETE", {"users": ["deputy"]})
    refused = undrain()
    assert (refused.status, "admin:servers" in refused.json()["message"]) == (403, True)
    expect(page.locator("main button")).to_have_count(0)
    expect(page.get_by_role("region", name="GPU 0")).to_be_visible()
    deputy.context.close()


def test_a_logout_clears_every_open_page(hub, visit):
    viewer = visit("viewer")
    pages = [viewer.context.new_page() for _ in range(2)]
    for page, route in zip(pages, ("", "usage"), strict=True):
        page.goto(hub.page + route)
        expect(page.locator("main h2").first).to_be_visible()
    viewer.page.goto(f"{hub.url}/hub/logout")
    for page in pages:
        expect(page.locator("main")).to_have_text(
            re.compile("^\\s*You have logged out.*again\\s*$")
        )
    viewer.context.close()


def test_the_page_says_how_to_start_the_broker_and_recovers(broker, page):
    broker.kill()
    expect(page.locator("#problem code")).to_have_text("sudo systemctl start gpufrac")
    page.get_by_role("link", name="Bookings").click()
    expect(page.locator("#problem")).to_contain_text("broker does not answer")
    broker.start()
    button(page, "New booking").click()
    expect(page.get_by_role("dialog")).to_be_visible()


def test_a_viewer_cannot_act_and_others_cannot_look(hub, broker, visit):
    viewer = visit("viewer")
    viewer.page.goto(hub.page)
    expect(viewer.page.get_by_role("region", name="GPU 0")).to_be_visible()
    expect(viewer.page.locator("main button")).to_have_count(0)
    viewer.context.close()
    student = visit("student")
    assert student.page.goto(hub.page).status == 403
    student.context.close()
    tokens = {
        user: hub.api(f"users/{user}/tokens", "POST", {})["token"] for user in ("viewer", "student")
    }
    for token, method, route in [
        (tokens["viewer"], "POST", "drain/0"),
        *(
            (token, *asked)
            for token in (tokens["student"], "")
            for asked in (
                ("GET", ""),
                ("GET", "usage.csv"),
                ("GET", "bookings"),
                ("POST", "drain/0"),
            )
        ),
    ]:
        with pytest.raises(HTTPError, match="403"):
            call(hub.page + route, token, method)
    assert not broker.client.status()["gpus"][0]["drained"]
