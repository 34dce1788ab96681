"""The HTML report, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium


@pytest.mark.thorough
def test_the_report_fits_a_phone_and_its_legend_works_by_keyboard(machine):
    machine.gpufrac("replay", "--gpus", "1x40GiB", "--for", "30m", "--html", "report.html")
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 390, "height": 844})
        page.goto((machine.folder / "report.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        # With no jobs and no culling, three of the lines coincide.
        expect(page.get_by_role("checkbox", name="(the same as gpufrac)")).to_have_count(2)
        widths = page.locator("polyline").evaluate_all(
            "lines => lines.map(line => parseFloat(getComputedStyle(line).strokeWidth))"
        )
        assert widths == sorted(set(widths), reverse=True)
        page.keyboard.press("Tab")
        page.keyboard.press("Space")
        expect(page.locator("polyline.gpufrac")).to_be_hidden()
        expect(page.locator("polyline.fixed")).to_be_visible()
