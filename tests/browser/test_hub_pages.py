"""The spawn form, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import HOSTILE
from tests.support.jupyter import Hub

pytestmark = [pytest.mark.gpus("2x4GiB"), pytest.mark.thorough]

PROFILES = [
    {
        "slug": "small",
        "display_name": "Quarter GPU",
        "description": "For coursework and trying things out.",
        "gpu_guarantee": 0.25,
        "gpu_limit": 0.8,
    },
    {"slug": "half", "display_name": "Half GPU", "gpu_guarantee": 0.5, "compute_guarantee": 0.5},
    {"slug": "whole", "display_name": "Whole GPU", "gpu_guarantee": 1, "default": True},
    {"slug": "cpu", "display_name": "No GPU"},
    {"slug": HOSTILE, "description": HOSTILE, "groups": ["hostile"]},
]
ROLES = """
c.JupyterHub.load_groups = {"hostile": {"users": ["tester"]}}
c.Authenticator.allowed_users = {"tester"}
"""


@pytest.fixture(scope="module")
def broker(module_machine):
    return module_machine.broker(idle_after=600, placement="pack")


@pytest.fixture(scope="module")
def hub(module_machine, broker):
    return Hub(module_machine, PROFILES, ROLES)


def test_the_form_follows_what_is_free_and_shows_the_spawns_progress(hub, broker, visit):
    student = visit("student")
    page = student.page
    page.goto(f"{hub.url}/hub/spawn")
    whole, half = (page.get_by_role("radio", name=f"{name} GPU") for name in ("Whole", "Half"))
    expect(whole).to_be_checked()
    broker.claim(0.7, key="first"), broker.claim(0.4, key="second")
    expect(page.locator("label", has=whole)).to_contain_text("start at once and borrow")
    half.check()
    student.shoot_both_themes("form")
    for gpu in "01":
        broker.client.drain(gpu)
    expect(whole).to_be_disabled()
    expect(half).not_to_be_checked()
    for gpu in "01":
        broker.client.drain(gpu, drained=False)
    expect(half).to_be_checked()
    broker.client.release_claim("first"), broker.client.release_claim("second")
    expect(page.locator("label", has=whole)).to_contain_text("Available now")
    expect(half).to_be_checked()
    page.get_by_role("button", name="Start").click()
    expect(page.locator("#progress-log")).to_contain_text("1.96 GiB is yours on a GPU (Simulated")
    # The page now goes to the server by itself. Leaving or closing it on the way can fail or hang.
    page.wait_for_url(re.compile("/user/student/lab"))
    hub.stop_server("student")
    (page := student.context.new_page()).goto(f"{hub.url}/hub/spawn")
    expect(page.get_by_role("radio", name="Half GPU")).to_be_checked()
    student.context.close()


@pytest.fixture
def page(hub, visit, request):
    """The form of a new user, on a phone."""
    visitor = visit(request.node.name[5:25].replace("_", ""))
    visitor.page.set_viewport_size({"width": 390, "height": 844})
    visitor.page.goto(f"{hub.url}/hub/spawn")
    visitor.page.visitor = visitor
    yield visitor.page
    visitor.context.close()


def test_an_update_keeps_the_keyboards_place_and_fills_the_bars(broker, page):
    page.get_by_role("radio", name="Whole GPU").focus()
    page.keyboard.press("ArrowUp")
    page.keyboard.press("Tab")
    page.keyboard.press("Space")
    broker.claim(0.7, key="first").program().fill(2**30)
    broker.claim(0.4, key="second")
    expect(page.get_by_text("start at once and borrow")).to_be_visible()
    expect(page.locator(".gpufrac-bar").first).to_have_accessible_name(re.compile("^In use: 1"))
    expect(page.get_by_role("radio", name="Half GPU")).to_be_checked()
    expect(page.get_by_role("checkbox")).to_be_checked()
    expect(page.get_by_role("checkbox")).to_be_focused()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    broker.client.release_claim("first"), broker.client.release_claim("second")


def test_an_outage_keeps_the_choice_and_its_banners_go_when_it_is_over(broker, page):
    half, banners = page.get_by_role("radio", name="Half GPU"), page.locator(".alert:visible")
    half.check()
    broker.kill()
    try:
        expect(banners).to_contain_text("broker is not answering")
        expect(half).to_be_checked()
        page.get_by_role("button", name="Start").click()
        expect(page.locator(".spawn-error-msg")).to_contain_text("broker is not answering")
        expect(banners).to_have_count(1)
        page.visitor.shoot("form-outage")
    finally:
        broker.start()
    expect(banners).to_have_count(0)
    expect(half).to_be_checked()
    expect(page.locator("label", has=half)).to_contain_text("Always yours: 1.96 GiB (50% of a GPU)")


def test_an_open_form_starts_no_server_when_gpufrac_is_disabled(hub, broker, page):
    half = page.get_by_role("radio", name="Half GPU")
    half.check()
    broker.client.disable()
    try:
        expect(page.get_by_text("GPU sharing is turned off")).to_be_visible()
        page.visitor.shoot("form-disabled")
        assert hub.servers(page.visitor.user) == {}
    finally:
        broker.client.disable(False)
    expect(half).to_be_checked()


def test_a_profiles_name_stays_text(hub, visit):
    tester = visit("tester")
    tester.page.goto(f"{hub.url}/hub/spawn")
    expect(tester.page.locator("label").filter(has_text=HOSTILE)).to_be_visible()
    assert tester.is_unharmed()
    tester.context.close()
