"""The spawn form, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import HOSTILE
from tests.support.jupyter import Hub
from tests.support.waiting import until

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
    half.check()
    broker.client.release_claim("first"), broker.client.release_claim("second")
    expect(page.locator("label", has=whole)).to_contain_text("Available now")
    expect(half).to_be_checked()
    page.get_by_role("button", name="Start").click()
    expect(page.locator("#progress-log")).to_contain_text("1.96 GiB is yours on a GPU (Simulated")
    until(lambda: hub.servers("student")[""]["ready"])
    student.context.close()
    hub.stop_server("student")


def test_a_profiles_name_stays_text(hub, visit):
    tester = visit("tester")
    tester.page.goto(f"{hub.url}/hub/spawn")
    expect(tester.page.locator("label").filter(has_text=HOSTILE)).to_be_visible()
    assert tester.is_unharmed()
    tester.context.close()
