"""Chromium, and the pages that people use."""

import json
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from .waiting import PATIENCE, until

HOSTILE = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=1000 * PATIENCE)

# Each word that the status bar shows, in order.
RECORD_STATES = """() => {
    window.states = [];
    const note = () => {
        const word = document.querySelector('.gpufrac-state')?.textContent;
        if (word && word !== states.at(-1)) states.push(word);
    };
    new MutationObserver(note).observe(document.getElementById('jp-main-statusbar'), {subtree: true, characterData: true, childList: true});
    note();
}"""
# One step towards a command, and whether it ran. Nothing comes between the look and the click.
CHOOSE = """(input, label) => {
    const item = document.querySelector('.lm-CommandPalette-item.lm-mod-active');
    if (!input.checkVisibility()) return false;
    if (input.value === label && item?.textContent.includes(label)) {
        item.click();
        return !input.checkVisibility();
    }
    input.value = label;
    input.dispatchEvent(new Event('input', {bubbles: true}));
    return false;
}"""


@contextmanager
def chromium():
    found = (shutil.which(name) for name in ("chromium", "chromium-browser", "google-chrome"))
    if not (path := next(filter(None, found), None)):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


class Visitor:
    """Logged in to the hub. Any script that a name smuggles in is noted."""

    def __init__(self, browser, hub, user, screenshots):
        self.hub, self.user, self._screenshots, self.troubles = hub, user, screenshots, []
        self.context = browser.new_context(viewport={"width": 1280, "height": 760})
        self.context.set_default_timeout(1000 * PATIENCE)
        self.page = self.context.new_page()
        self.page.on("dialog", self._answer)
        self.page.goto(f"{hub.url}/hub/login?next=/hub/home")
        self.page.fill("[name=username]", user)
        self.page.fill("[name=password]", "any")
        self.page.press("[name=password]", "Enter")
        self.page.wait_for_url(re.compile("/hub/home$"))

    def _answer(self, dialog):
        if dialog.type == "alert":
            self.troubles.append(dialog.message)
        dialog.accept()

    def is_unharmed(self):
        return not self.troubles and not self.page.locator("img[src=x]").count()

    def shoot(self, name, page=None):
        if self._screenshots:
            path = Path(self._screenshots) / f"{name}.png"
            (page or self.page).screenshot(path=path, animations="disabled")

    def shoot_both_themes(self, name):
        """For the hub's pages, which follow the system's."""
        for scheme in ("dark", "light") if self._screenshots else ():
            self.page.emulate_media(color_scheme=scheme)
            expect(self.page.locator("html")).to_have_attribute("data-bs-theme", scheme)
            self.shoot(f"{name}-{scheme}")


def write_notebook(path, *cells, tags=()):
    code = {"cell_type": "code", "outputs": [], "execution_count": None}
    notebook = {
        "nbformat": 4,
        "nbformat_minor": 4,
        "metadata": {
            "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}
        },
        "cells": [
            {**code, "source": source, "metadata": {"tags": list(tags) if not i else []}}
            for i, source in enumerate(cells)
        ],
    }
    path.write_text(json.dumps(notebook))


class Lab:
    def __init__(self, page):
        self.page = page
        self.item, self.state = page.locator(".gpufrac-status"), page.locator(".gpufrac-state")
        self.panel = page.get_by_role("region", name="GPU share")
        self.toasts = page.locator(".jp-toast-message")

    def cell(self, index):
        return self.page.locator(".jp-NotebookPanel:visible .jp-CodeCell").nth(index)

    def run(self, index):
        self.cell(index).locator(".jp-InputPrompt").click()
        self.page.keyboard.press("Control+Enter")
        return self.cell(index).locator(".jp-OutputArea")

    def command(self, label):
        """Any command closes the palette, and JupyterLab runs one when its sessions change."""
        search = self.page.locator(".lm-CommandPalette-input")

        def chosen():
            if not search.is_visible():
                self.page.keyboard.press("Control+Shift+C")
            self.let_it_draw()
            return search.evaluate(CHOOSE, label)

        until(chosen, f"the command {label!r}")

    def let_it_draw(self, frames=1):
        for _ in range(frames):
            self.page.evaluate("new Promise(requestAnimationFrame)")

    def button(self, name):
        return self.panel.get_by_role("button", name=name, exact=True)

    def record_states(self):
        self.page.evaluate(RECORD_STATES)

    @property
    def states(self):
        return self.page.evaluate("states")
