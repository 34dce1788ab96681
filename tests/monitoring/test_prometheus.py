"""A real Prometheus scrapes a broker, and runs every query of deploy/."""

import json
import re
import shutil
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode

import pytest

from jupyter_gpufrac.local.jupyter_api import call
from jupyter_gpufrac.local.stack import free_port
from tests.support.docs import example
from tests.support.jupyter import answers
from tests.support.waiting import becomes, until

DEPLOY = Path(__file__).parents[2] / "deploy"
USER = 'a"} 1\n\x1b[2J\\ =1+1'
VARIABLES = {"$instance": ".*", "$__range": "5m", "$__rate_interval": "5m"}


@pytest.fixture(scope="module")
def broker(module_machine):
    started = module_machine.broker(metrics_port=(port := free_port()), metrics_token="scraper")
    started.metrics = f"127.0.0.1:{port}"
    return started


@pytest.fixture(scope="module")
def ask(request, module_machine, broker):
    if not (program := shutil.which("prometheus", path=request.config.getoption("--prometheus"))):
        pytest.skip("needs prometheus on PATH, or --prometheus")
    own = {"…": "scraper", "127.0.0.1:9466": broker.metrics, "[prom": f"[{DEPLOY}/prom"}
    config = example("monitoring.md", "scrape_configs", own)
    config += "global: {scrape_interval: 200ms, evaluation_interval: 200ms}\n"
    (module_machine.folder / "prometheus.yml").write_text(config)
    address = f"127.0.0.1:{free_port()}"
    module_machine.start(Path(program).absolute(), f"--web.listen-address={address}")
    until(lambda: answers(f"http://{address}/api/v1/rules", ""), "Prometheus")
    return lambda route, **query: call(f"http://{address}/api/v1/{route}?{urlencode(query)}", "")[
        "data"
    ]


def values(ask, query):
    return [float(series["value"][1]) for series in ask("query", query=query)["result"]]


@pytest.fixture(scope="module")
def handoff(module_machine, broker, ask):
    becomes(lambda: values(ask, "up"), [1])
    program = broker.claim(0.5, user=USER).program()
    program.fill("180 * 2**20")
    broker.train().working()
    until(lambda: values(ask, "gpufrac_lent_seconds_total > 0"))
    program.begin("while True: gpu.spin(0.01); gpu.wait()")
    broker.submit(1, "true")
    module_machine.program()("Gpu()")
    becomes(
        lambda: values(
            ask, 'gpufrac_jobs{state="paused"} + on () gpufrac_strays{reason="escaped"}'
        ),
        [2],
    )
    becomes(lambda: values(ask, "gpufrac_resume_wait_seconds_count"), [1])


@pytest.mark.thorough
def test_a_handoff_shows_in_the_metrics(broker, ask, handoff):
    assert values(ask, 'gpufrac_handoffs_total{direction="park"}') == [2]
    assert values(ask, 'gpufrac_handoff_seconds_count{direction="resume"}') == [1]
    assert values(ask, "sum(gpufrac_gpu_memory_bytes)") == [broker.usable]
    (series,) = ask(
        "query", query='gpufrac_user_memory_bytes{kind="notebook", measure="guarantee"}'
    )["result"]
    assert series["metric"]["user"] == 'a"} 1\\n\\x1b[2J\\ =1+1'
    assert float(series["value"][1]) == broker.usable // 2


def test_every_query_of_the_dashboard_gives_a_number(ask, handoff):
    panels = json.loads((DEPLOY / "grafana-dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    assert len(queries) > 10
    for query in queries:
        found = values(ask, re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], query))
        assert any(value >= 0 for value in found), query


def test_a_scrape_needs_the_token(broker):
    with pytest.raises(HTTPError, match="403"):
        call(f"http://{broker.metrics}/metrics", "wrong")


def test_every_alert_is_about_series_that_exist_and_they_notice_trouble(broker, ask, handoff):
    def rules():
        return ask("rules")["groups"][0]["rules"]

    def raised():
        return {rule["name"] for rule in rules() if rule["state"] != "inactive"}

    becomes(raised, {"GPUFracStrays"})
    for rule in rules():
        assert rule["health"] == "ok"
        assert values(ask, re.sub(r"(>|==) [\d.]+", "> -1", rule["query"])), rule["name"]
    broker.kill()
    until(lambda: "GPUFracBrokerDown" in raised())
