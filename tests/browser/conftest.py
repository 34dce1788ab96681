import pytest

from tests.support.browser import Visitor, chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def visit(request, browser, hub):
    return lambda user: Visitor(browser, hub, user, request.config.getoption("--screenshots"))
