"""The manual cannot drift from the code."""

import re
import runpy

from tests.support.docs import INDEXES, PAGES, REPOSITORY


def named_in(page):
    return set(re.findall(r"`(\w+)`", PAGES[page].read_text()))


def test_the_generated_files_are_what_the_code_says(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "docs")
    files = runpy.run_path(str(REPOSITORY / "docs/generate.py"))["files"]()
    stale = [name for name, text in files.items() if (REPOSITORY / name).read_text() != text]
    assert stale == [], "run: python docs/generate.py"


def test_every_link_leads_somewhere_and_every_page_is_in_an_index():
    def anchors(path):
        titles = re.findall("^#+ (.*)", path.read_text(), re.M)
        return {"", *(re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles)}

    broken = [
        f"{path.name}: {file}#{anchor}"
        for path in {*PAGES.values(), *INDEXES, *REPOSITORY.glob("*.md")}
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text())
        if not (target := path.parent / (file or path.name)).exists()
        or (anchor and anchor not in anchors(target))
    ]
    assert broken == []
    linked = re.findall(r"\(([\w-]+\.md)\)", "".join(path.read_text() for path in INDEXES))
    assert PAGES.keys() - {"README.md", *linked} == set()


def test_every_page_that_the_code_points_to_is_there():
    folders = ("jupyter_gpufrac", "hub_spawner", "benchmarks")
    texts = (p.read_text() for folder in folders for p in REPOSITORY.glob(f"{folder}/**/*.py"))
    named = {name for text in texts for name in re.findall(r"docs/[\w/-]+\.md", text)}
    assert {name for name in named if not (REPOSITORY / name).exists()} == set()


def test_every_metric_is_in_the_manual(machine):
    broker = machine.broker()
    broker.claim(0.5).program().fill(2**20)
    metrics = re.findall(r"# TYPE gpufrac_(\w+)", broker.client.send("GET", "/metrics").decode())
    assert {name for name in metrics if not name.endswith("_created")} <= named_in("monitoring.md")
