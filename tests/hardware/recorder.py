"""The pytest plugin that writes the results and measurements of one part to the report."""

import time
from pathlib import Path

import pytest

from .report import Report


def pytest_addoption(parser):
    parser.addoption("--gpu-report", type=Path)
    parser.addoption("--gpu-part")


def pytest_configure(config):
    report = Report(config.getoption("--gpu-report"))
    config.pluginmanager.register(Recorder(report, config.getoption("--gpu-part")))


class Recorder:
    def __init__(self, report, name):
        self.report, self.name, self.part = report, name, report.part(name)
        self.phases = []

    def pytest_collectreport(self, report):
        if report.passed:
            self.part["tests"].pop(report.nodeid, None)
        else:
            self.report.add_result(self.name, report.nodeid, report.outcome, 0, _message(report))

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        """A part that was cut short goes on where it stopped."""
        left = [item for item in items if item.nodeid in self.part["not_reached"]]
        items[:] = left or items
        self.part["not_reached"] = [item.nodeid for item in items]
        self.report.save()

    def pytest_runtest_logstart(self, nodeid):
        self.part["running"] = (nodeid, time.time())
        self.phases = []
        self.report.save()

    def pytest_runtest_logreport(self, report):
        self.phases.append(report)

    def pytest_runtest_logfinish(self, nodeid):
        last = self.phases[-1]
        for name, value in last.user_properties:
            if name == "measurement":
                subject, case, figures = value
                self.report.data["measurements"].setdefault(subject, {})[case] = figures
        telling = next((phase for phase in self.phases if not phase.passed), last)
        message = _message(telling)
        if telling.failed:
            message += f"\n{last.capstdout}"  # the logs of the test's processes
        seconds = sum(phase.duration for phase in self.phases)
        self.report.add_result(self.name, nodeid, telling.outcome, seconds, message)


def _message(report):
    if report.skipped and isinstance(report.longrepr, tuple):
        return report.longrepr[-1]
    return report.longreprtext
