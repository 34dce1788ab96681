"""Through a real hub: starting as a borrower, taking a share later, growing, and a booking."""

import pytest

from jupyter_gpufrac.local.jupyter_api import call
from tests.support.jupyter import IDENTITY, TOKEN, Hub, fill
from tests.support.waiting import becomes, until

from .test_spawner import Browser

pytestmark = pytest.mark.thorough

PROFILES = [
    {"slug": "quarter", "gpu_guarantee": 0.25},
    {"slug": "half", "gpu_guarantee": 0.5},
    {"slug": "whole", "gpu_guarantee": 1, "groups": ["staff"]},
    {"slug": "borrow", "gpu_guarantee": 0, "gpu_limit": 0.5},
    {"slug": "cpu"},
]
MiB = 2**20


@pytest.fixture(scope="module")
def broker(module_machine):
    return module_machine.broker(idle_after=600)


@pytest.fixture(scope="module")
def shared_hub(module_machine, broker):
    return Hub(module_machine, PROFILES)


@pytest.fixture
def hub(shared_hub, broker):
    yield shared_hub
    for user in shared_hub.api("users"):
        for name in user["servers"]:
            shared_hub.stop_server(user["name"], name)
    broker.client.release_claim("filler")
    becomes(broker.claims, [])


def claim_of(broker, user):
    return broker.client.claim(user)


def test_on_a_full_node_people_start_as_borrowers_by_form_and_by_rest(hub, broker):
    broker.claim(1, key="filler")
    assert hub.refusal("second", {"gpu_profile": "quarter"})[0] == 503
    browser = Browser(hub, "first")
    assert "You can start at once and borrow" in browser.get("spawn")
    browser.post("spawn", gpu_profile="quarter", gpu_borrow="quarter")
    until(lambda: hub.servers("first")[""]["ready"])
    hub.spawn("second", {"gpu_profile": "half", "gpu_borrow": True})
    kernel = hub.kernel("second")
    identity = fill(kernel, 200 * MiB)
    assert "number 2 in line for 251 MiB" in kernel.run("%gpufrac")
    broker.client.release_claim("filler")
    until(
        lambda: claim_of(broker, "first")["guarantee"] and claim_of(broker, "second")["guarantee"]
    )
    assert kernel.run(IDENTITY).endswith(identity)


def test_a_server_with_no_gpu_takes_a_share_and_grows_to_its_users_largest_profile(hub, broker):
    hub.spawn("student", {"gpu_profile": "cpu"})
    kernel, other = hub.kernel("student"), hub.kernel("student")
    kernel.run("kept = 42")
    broker.restart()
    assert "that your profiles allow" in kernel.run("%gpufrac resize 1")
    assert broker.claims() == []
    assert "This kernel can use the GPU now" in kernel.run("%gpufrac resize 0.25")
    identity = fill(kernel, 100 * MiB)
    until(lambda: claim_of(broker, "student")["processes"][0]["kernel"])
    assert "251 MiB" in kernel.run("%gpufrac resize 0.5")
    assert kernel.run(f"more = Array(gpu, 100 * 2**20); assert kept == 42; {IDENTITY}") == identity
    call(f"{other.url}/restart", TOKEN, "POST")
    other.connect()
    fill(other, MiB)
    assert len(claim_of(broker, "student")["processes"]) == 2


def test_an_admin_gives_a_share_to_a_user_by_name(hub, broker, module_machine):
    hub.spawn("student", {"gpu_profile": "cpu"})
    assert "376 MiB" in module_machine.gpufrac("resize", "student", "--gpu", "0.75").stdout
    until(lambda: "now has a GPU share" in hub.log)
    fill(hub.kernel("student"), 300 * MiB)


def test_a_booking_appears_on_its_users_form_with_no_edit_of_the_config(hub, broker):
    booking = broker.client.book(user="visitor", size=1, start="now", seconds=600)
    assert "your-booking" not in Browser(hub, "student").get("spawn")
    assert hub.refusal("student", {"gpu_profile": "your-booking"})[0] == 400
    assert "Your booking" in Browser(hub, "visitor").get("spawn")
    hub.spawn("visitor", {"gpu_profile": "your-booking"})
    assert claim_of(broker, "visitor")["guarantee"] == broker.usable
    broker.client.cancel_booking(booking["id"])
    becomes(lambda: claim_of(broker, "visitor")["guarantee"], 0)
