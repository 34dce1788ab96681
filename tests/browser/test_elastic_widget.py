"""In Chromium: a server with no GPU takes a share, and a borrower is given its guarantee."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import Lab
from tests.support.jupyter import Hub
from tests.support.waiting import becomes

pytestmark = pytest.mark.thorough

PROFILES = [{"slug": "half", "gpu_guarantee": 0.5}, {"slug": "cpu"}]


@pytest.fixture(scope="module")
def broker(module_machine):
    return module_machine.broker(idle_after=600)


@pytest.fixture(scope="module")
def hub(module_machine, broker):
    return Hub(module_machine, PROFILES, lab=True)


@pytest.fixture
def open_lab(hub, broker, visit):
    student = visit("student")

    def start(**options):
        hub.spawn("student", options)
        student.page.goto(f"{hub.url}/user/student/lab")
        lab = Lab(student.page)
        expect(lab.state).to_be_visible()
        lab.command("Show GPU Share")
        return student, lab

    yield start
    student.context.close()
    hub.stop_server("student")
    becomes(broker.claims, [])


def test_a_server_with_no_gpu_takes_its_largest_share_in_the_panel(broker, open_lab):
    student, lab = open_lab(gpu_profile="cpu")
    lab.panel.get_by_role("slider", name="Guarantee").press("End")
    student.shoot("take-a-share")
    lab.button("Take a share").click()
    expect(lab.toasts.filter(has_text="has a GPU share now")).to_be_visible()
    expect(lab.button("Resize")).to_be_visible()
    assert [claim["guarantee"] for claim in broker.claims()] == [broker.usable // 2]


def test_a_borrower_sees_its_place_in_line_and_is_told_of_its_guarantee(broker, open_lab):
    broker.claim(1, key="filler")
    student, lab = open_lab(gpu_profile="half", gpu_borrow=True)
    expect(lab.panel).to_contain_text("in line")
    student.shoot("in-line")
    broker.client.release_claim("filler")
    expect(lab.toasts.filter(has_text="is now yours")).to_be_visible()
    expect(lab.panel).not_to_contain_text("in line")
