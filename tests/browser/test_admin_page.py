"""The admin's page, in Chromium."""

import re
from urllib.error import HTTPError

import pytest
from playwright.sync_api import expect

from jupyter_gpufrac.local.jupyter_api import call
from tests.support.browser import HOSTILE
from tests.support.jupyter import Hub
from tests.support.waiting import becomes

pytestmark = [pytest.mark.gpus("2x4GiB"), pytest.mark.thorough]

PROFILES = [{"slug": "small", "gpu_guarantee": 0.25}]
ROLES = """
c.JupyterHub.load_roles.append({"name": "viewer", "scopes": ["access:services!service=gpufrac"], "users": ["viewer"]})
c.Authenticator.allowed_users = {"viewer"}
"""
HOLD = "gpu = Gpu(); data = Array(gpu, {} * 2**30)"


@pytest.fixture(scope="module")
def broker(module_machine):
    return module_machine.broker(idle_after=600, placement="pack")


@pytest.fixture(scope="module")
def hub(module_machine, broker):
    started = Hub(module_machine, PROFILES, ROLES, admin_page=True)
    started.page = f"{started.url}/services/gpufrac/"
    return started


def test_the_admin_sees_who_holds_what_and_can_act(module_machine, hub, broker, visit):
    lender = broker.claim(0.6, user="analyst", idle_after=0)
    lender.program()(HOLD.format(1.5))
    busy = broker.claim(0.5, 0.8, user="researcher", compute=0.5)
    busy.program()(HOLD.format(2.2))
    broker.claim(0.25, user="student").program()(HOLD.format(0.3))
    running, queued = broker.submit(0.8, "sleep", "600"), broker.submit(1, "python", "train.py")
    running.becomes("running")
    admin = visit("admin")
    page = admin.page
    page.goto(hub.page)
    expect(page.get_by_role("region", name="GPU 0")).to_contain_text(re.compile(r"lent [1-9]"))
    expect(page.locator("#claims tr", has_text="analyst")).to_contain_text("parked")
    expect(page.locator("#jobs tr", has_text="train.py")).to_contain_text("queued")
    expect(page.locator("#timeline")).to_contain_text("analyst, server")
    page.set_viewport_size({"width": 1280, "height": 1000})
    admin.shoot_both_themes("admin")

    page.get_by_role("button", name=f"Cancel job {queued.id}").click()
    queued.becomes("cancelled")
    page.get_by_role("button", name="Park the server of researcher").click()
    busy.becomes("parked")
    page.get_by_role("button", name="Drain GPU 1").press("Enter")
    expect(page.get_by_role("button", name="Undrain GPU 1")).to_be_focused()
    page.keyboard.press("Enter")
    becomes(lambda: broker.client.status()["gpus"][1]["drained"], False)

    hostile = broker.claim(0.1, user=HOSTILE)
    hostile.program()("Gpu()")
    hostile.park()
    module_machine.gpufrac("submit", "--gpu", "1", "sh", "-c", "sleep 600", HOSTILE)
    for part in ("#claims", "#jobs", "#timeline", "#events"):
        expect(page.locator(part)).to_contain_text(HOSTILE)
    assert admin.is_unharmed()

    broker.kill()
    expect(page.locator("main")).to_contain_text("No broker answers")
    broker.start()
    expect(page.locator("#claims")).to_be_visible()
    # A request that another site has the browser make brings the cookie, but not the token.
    assert page.request.post(f"{hub.page}drain/0").status == 403
    admin.context.close()


def test_a_viewer_cannot_act_and_others_cannot_look(hub, broker, visit):
    viewer = visit("viewer")
    viewer.page.goto(hub.page)
    expect(viewer.page.get_by_role("region", name="GPU 0")).to_be_visible()
    expect(viewer.page.locator("main button")).to_have_count(0)
    assert visit("student").page.goto(hub.page).status == 403
    tokens = {
        user: hub.api(f"users/{user}/tokens", "POST", {})["token"] for user in ("viewer", "student")
    }
    for token, method, route in [
        (tokens["viewer"], "POST", "drain/0"),
        *(
            (token, *asked)
            for token in (tokens["student"], "")
            for asked in (("GET", ""), ("POST", "drain/0"))
        ),
    ]:
        with pytest.raises(HTTPError, match="403"):
            call(hub.page + route, token, method)
    assert not broker.client.status()["gpus"][0]["drained"]
