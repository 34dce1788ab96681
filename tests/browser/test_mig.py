"""The form, the widget and the admin's page on a card in MIG mode."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import Lab, write_notebook
from tests.support.jupyter import Hub

pytestmark = [pytest.mark.thorough, pytest.mark.gpus("a100-40gb:mig,a100-40gb")]
PROFILES = [
    {"slug": "walled", "display_name": "Isolated", "gpu_guarantee": 0.4, "isolated": True},
    {"slug": "whole", "display_name": "All of one", "mig_profile": "7g.40gb"},
    {"slug": "plain", "display_name": "Shared", "gpu_guarantee": 0.25},
]
HOLDS = "from tour_gpu import *; import time; gpu = Gpu(); print('on', flush=True); time.sleep(600)"


@pytest.fixture(scope="module")
def broker(module_machine):
    module_machine.program().load("mig.py")("make(1, 0)")
    return module_machine.broker(idle_after=1)


@pytest.fixture(scope="module")
def hub(module_machine, broker):
    return Hub(module_machine, PROFILES, admin_page=True, lab=True)


def test_a_user_is_told_of_the_rounding_the_loan_and_that_nothing_parks(
    module_machine, broker, hub, visit
):
    user = visit("student")
    user.page.goto(f"{hub.url}/hub/spawn")
    expect(user.page.get_by_text("Yours alone: 19.5 GiB")).to_be_visible()
    expect(user.page.get_by_text("rounded up from 40%")).to_be_visible()
    expect(user.page.get_by_text("no room for a MIG instance of 7g.40gb")).to_be_visible()
    user.shoot("form-mig")
    write_notebook(
        module_machine.folder / "own.ipynb", "from tour_gpu import *\nGpu().memory()[1] >> 20"
    )
    hub.spawn("student", {"gpu_profile": "walled"})
    user.page.goto(f"{hub.url}/user/student/lab/tree/own.ipynb")
    expect(user.page.get_by_text("| Idle")).to_be_visible()
    broker.submit("2g.10gb", "python", "-c", HOLDS, options=["--restartable"])
    broker.submit(0.5, "python", "-c", HOLDS, options=["--isolated", "--restartable"])
    expect((lab := Lab(user.page)).state).to_have_text("lent")
    admin = visit("admin")
    admin.page.goto(f"{hub.url}/services/gpufrac/")
    expect(admin.page.get_by_role("listitem")).to_have_text(
        ["1g.5gb · free · the admin's", "2g.10gb · borrowed", "3g.20gb · lent"]
    )
    admin.shoot_both_themes("admin-mig")
    expect(lab.run(0)).to_contain_text("19968")
    lab.item.click()
    expect(lab.panel).to_contain_text("cannot be parked")
    expect(lab.button("Park")).to_have_count(0)
    user.shoot("widget-mig")
