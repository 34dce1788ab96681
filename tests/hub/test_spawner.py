"""The spawner in a real hub. The tests share it, and each leaves no server running."""

import html
import re
import sys
from http.cookiejar import CookieJar
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import psutil
import pytest

from jupyter_gpufrac.local.stack import free_port
from tests.support.jupyter import IDENTITY, Hub, fill, pid_of
from tests.support.waiting import becomes, until

PROFILES = [
    {
        "slug": "small",
        "display_name": "<b>Quarter</b>",
        "gpu_guarantee": 0.25,
        "gpu_limit": 0.8,
        "compute_guarantee": "25%",
        "compute_limit": 0.5,
        "priority": 2,
        "default": True,
    },
    {"slug": "half", "gpu_guarantee": "50%", "idle_after": 0},
    {"slug": "big", "gpu_guarantee": "400MiB", "groups": ["staff"]},
    {"slug": "huge", "gpu_guarantee": "80GiB"},
    {"slug": "cpu", "display_name": "No GPU"},
]
BROKEN_SERVERS = """
c.JupyterHub.load_groups = {"staff": {"users": ["teacher"]}}
def break_some(spawner):
    spawner.cmd = {"no-command": ["/no/such/program"], "exits": ["false"]}.get(spawner.user.name, spawner.cmd)
    spawner.http_timeout = 1 if spawner.user.name == "exits" else 120
c.Spawner.pre_spawn_hook = break_some
"""


@pytest.fixture(scope="module")
def broker(module_machine):
    return module_machine.broker(idle_after=600)


@pytest.fixture(scope="module")
def shared_hub(module_machine, broker):
    return Hub(module_machine, PROFILES, BROKEN_SERVERS)


@pytest.fixture
def hub(shared_hub, broker):
    yield shared_hub
    for user in shared_hub.api("users"):
        for name in user["servers"]:
            shared_hub.stop_server(user["name"], name)
    broker.client.release_claim("filler")
    becomes(broker.claims, [])


class Browser:
    def __init__(self, hub, user):
        self._url = f"{hub.url}/hub"
        self._opener = build_opener(ProxyHandler({}), HTTPCookieProcessor(CookieJar()))
        self.post("login", username=user, password="any")

    def get(self, page):
        return self._opener.open(f"{self._url}/{page}").read().decode()

    def post(self, page, **fields):
        (xsrf, *_) = re.findall(r'xsrf_token: "([^"]+)"', self.get(page))
        body = urlencode({**fields, "_xsrf": xsrf}).encode()
        return self._opener.open(f"{self._url}/{page}", body).read().decode()

    def choices(self, page="spawn"):
        """By slug, whether it is "checked", "disabled" or neither."""
        return dict(
            re.findall(r'name="gpu_profile" value="(\w+)"\s*(checked|disabled|)', self.get(page))
        )


@pytest.mark.thorough
def test_the_form_shows_what_is_free_and_starts_what_is_chosen(hub, broker):
    broker.claim(0.6, key="filler")
    browser = Browser(hub, "newcomer")
    assert browser.choices() == {
        "small": "checked",
        "half": "",  # it can start as a borrower
        "huge": "disabled",
        "cpu": "",
    }
    page = browser.get("spawn")
    assert "Room for a guarantee of up to 201 MiB" in page
    assert html.escape("<b>Quarter</b>") in page
    broker.client.release_claim("filler")
    browser.post("spawn", gpu_profile="half")
    until(lambda: hub.servers("newcomer")[""]["ready"])
    (claim,) = broker.claims()
    assert (claim["user"], claim["guarantee"], claim["state"]) == (
        "newcomer",
        broker.usable // 2,
        "idle",
    )


@pytest.mark.thorough
def test_a_user_can_choose_never_to_burst_and_gets_the_profiles_compute(hub, broker):
    browser = Browser(hub, "student")
    assert "At least 25% of the GPU's compute time" in html.unescape(browser.get("spawn"))
    assert "true or false" in hub.refusal("student", {"gpu_burst": "perhaps"})[1]
    browser.post("spawn", gpu_profile="small", gpu_burst="false")
    until(lambda: hub.servers("student")[""]["ready"])
    (claim,) = broker.claims()
    assert claim["limit"] == claim["guarantee"] == broker.usable // 4
    assert (claim["compute"], claim["compute_limit"], claim["priority"]) == (0.25, 0.5, 2)
    assert broker.client.resize(claim["id"], limit="0.8")["limit"] == broker.usable * 4 // 5


@pytest.mark.parametrize(
    "saved", [{"gpu_profile": ["half"]}, {"gpu_profile": "gone", "gpu_burst": 7}]
)
def test_saved_options_that_make_no_sense_leave_the_default_selected(hub, saved):
    hub.refusal("careless", saved)
    assert Browser(hub, "careless").choices()["small"] == "checked"


def test_the_forms_updates_are_only_for_those_who_may_start_the_server(hub):
    hub.add_user("teacher")
    student, admin = Browser(hub, "student"), Browser(hub, "admin")
    assert "big" in admin.choices("gpufrac/form/teacher")
    assert "big" not in student.choices("gpufrac/form")
    for page in ("teacher", "nobody", "student/no-such-server"):
        with pytest.raises(HTTPError, match="404"):
            student.get(f"gpufrac/form/{page}")
    assert hub.servers("student") == hub.servers("teacher") == {}
    assert "Uncaught exception GET /hub/gpufrac" not in hub.log


@pytest.mark.thorough
def test_a_profile_is_only_for_its_groups_on_the_form_and_by_rest(hub, broker):
    assert "big" in Browser(hub, "teacher").choices()
    for choice in ("big", "nothing", ["small"]):
        status, message = hub.refusal("student", {"gpu_profile": choice})
        assert status == 400
        assert "Choose one of: small, half, huge, cpu" in message
    assert broker.claims() == []
    hub.spawn("teacher", {"gpu_profile": "big"})
    assert [claim["guarantee"] for claim in broker.claims()] == [400 * 2**20]


def test_a_share_that_cannot_be_had_is_refused_with_what_is_free(hub, broker):
    broker.claim(0.6, key="filler")
    assert (
        "201 MiB (40% of a GPU). Choose a smaller"
        in hub.refusal("student", {"gpu_profile": "half"})[1]
    )
    assert "more than the largest GPU" in hub.refusal("student", {"gpu_profile": "huge"})[1]
    assert len(broker.claims()) == 1


@pytest.mark.thorough
def test_with_the_broker_away_only_a_profile_with_no_gpu_starts_and_it_sees_none(hub, broker):
    broker.kill()
    try:
        assert "broker is not answering" in hub.refusal("student", {"gpu_profile": "small"})[1]
        assert "broker is not answering" in Browser(hub, "student").get("spawn")
        hub.spawn("student", {"gpu_profile": "cpu"})
    finally:
        broker.start()
    assert hub.kernel("student").run("import os; os.environ['CUDA_VISIBLE_DEVICES']") == "''"


@pytest.mark.thorough
def test_a_profile_with_no_gpu_cannot_unhide_one(hub, broker):
    hub.spawn("student", {"gpu_profile": "cpu"})
    kernel = hub.kernel("student")
    source = "import os, ctypes; os.environ['CUDA_VISIBLE_DEVICES'] = '0'"
    assert kernel.run(f"{source}; ctypes.CDLL('libcuda.so.1').cuInit(0)") == "100"
    assert "has no GPU share" in kernel.run("%gpufrac")
    assert broker.claims() == []


@pytest.mark.thorough
def test_each_named_server_has_a_claim_until_it_stops_or_crashes(hub, broker):
    hub.spawn("fresh")  # with no options, the default profile
    hub.spawn("fresh", {"gpu_profile": "half"}, name="second")
    assert [claim["limit"] for claim in broker.claims()] == [
        broker.usable * 4 // 5,
        broker.usable // 2,
    ]
    hub.stop_server("fresh", "second")
    becomes(lambda: [claim["guarantee"] for claim in broker.claims()], [broker.usable // 4])
    psutil.Process(pid_of(hub.kernel("fresh"))).parent().kill()
    becomes(broker.claims, [])
    becomes(lambda: hub.servers("fresh"), {})


@pytest.mark.parametrize("user", ["no-command", "exits"])
@pytest.mark.thorough
def test_a_failed_start_releases_its_claim(hub, broker, user):
    assert hub.refusal(user, {"gpu_profile": "half"})[0] == 500
    assert f"of {user!r}: 50% guaranteed" in broker.log
    becomes(broker.claims, [])


@pytest.mark.thorough
def test_a_claim_lasts_through_a_hub_restart_and_is_released_after_it(hub, broker):
    hub.spawn("student", {"gpu_profile": "half"})
    kernel = hub.kernel("student")
    identity, (claim,) = fill(kernel, 2**26), broker.claims()
    broker.client.move("park", claim["id"])
    hub.stop()
    hub.start()
    until(lambda: hub.servers("student")[""]["ready"] and hub.routes("student"))
    kernel.connect()
    assert kernel.run(IDENTITY) == identity
    assert [kept["id"] for kept in broker.claims()] == [claim["id"]]
    hub.stop_server("student")
    browser = Browser(hub, "student")
    assert browser.choices()["half"] == browser.choices("spawn/student/new")["half"] == "checked"


@pytest.mark.parametrize(
    "spawner", ["'gpufrac'", "type('Mine', (hub_spawner.GPUFracMixin, LocalProcessSpawner), {})"]
)
@pytest.mark.thorough
def test_a_hub_with_a_misspelt_profile_key_does_not_start(machine, spawner):
    (machine.folder / "jupyterhub_config.py").write_text(f"""if True:
        import hub_spawner
        from jupyterhub.spawner import LocalProcessSpawner
        c.JupyterHub.spawner_class = {spawner}
        c.JupyterHub.bind_url = "http://127.0.0.1:{free_port()}"
        c.GPUFracMixin.gpu_profiles = [{{"slug": "small", "gpu_garantee": 0.25}}]
    """)
    ran = machine.run(sys.executable, "-m", "jupyterhub")
    assert "Starting proxy" not in ran.stderr
    assert ran.returncode == 1
    assert "Traceback" not in ran.stderr
    assert (
        "profile 1: 'gpu_garantee' is not a profile key. Did you mean 'gpu_guarantee'?"
        in ran.stderr
    )
