"""The manual cannot drift from the code."""

import re
import runpy

import pytest

from jupyter_gpufrac.broker.api import ROUTES
from tests.support.docs import PAGES, REPOSITORY


def named_in(page):
    return set(re.findall(r"`(\w+)`", PAGES[page].read_text()))


def test_the_reference_is_what_the_code_says():
    written = runpy.run_path(str(REPOSITORY / "docs/generate.py"))["page"]()
    assert PAGES["reference.md"].read_text() == written, "run: python docs/generate.py"


def test_every_link_leads_somewhere_and_every_page_is_in_the_readme():
    def anchors(path):
        titles = re.findall("^#+ (.*)", path.read_text(), re.M)
        return {"", *(re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles)}

    broken = [
        f"{name}: {file}#{anchor}"
        for name, path in PAGES.items()
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text())
        if not (target := path.parent / (file or name)).exists()
        or (anchor and anchor not in anchors(target))
    ]
    assert broken == []
    linked = re.findall(r"\(docs/([\w-]+\.md)", PAGES["README.md"].read_text())
    assert PAGES.keys() - {"README.md", *linked} == set()


def test_every_page_that_the_code_points_to_is_there():
    folders = ("jupyter_gpufrac", "hub_spawner", "benchmarks")
    texts = (p.read_text() for folder in folders for p in REPOSITORY.glob(f"{folder}/**/*.py"))
    assert {name for text in texts for name in re.findall(r"docs/([\w-]+\.md)", text)} <= {*PAGES}


def test_the_public_routes_are_those_in_the_manual():
    listed = re.findall(r"^\| `(?:GET|POST) (/[^?`]*)", PAGES["routes.md"].read_text(), re.M)
    assert {route.replace("([^/]+)", "ID") for route in ROUTES} == set(listed)


@pytest.mark.gpus("1x512MiB,1xa100-40gb:mig")
def test_every_json_key_and_metric_is_in_the_manual(machine):
    def keys(value):
        if isinstance(value, dict):
            return {*value, *keys([v for k, v in value.items() if k != "memory_split"])}
        return {key for each in value for key in keys(each)} if isinstance(value, list) else set()

    broker = machine.broker()
    (claim := broker.claim(0.5)).program().fill(2**20)
    broker.claim(0.1, isolated=True), broker.let_it_plan()
    found = keys([broker.client.status(), broker.client.claim(claim.id)])
    assert found - named_in("json.md") == set()
    metrics = re.findall(r"# TYPE gpufrac_(\w+)", broker.client.send("GET", "/metrics").decode())
    assert {name for name in metrics if not name.endswith("_created")} <= named_in("monitoring.md")
