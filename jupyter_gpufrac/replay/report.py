"""A replay's figures as rows for a table, and as one HTML file with plots."""

from collections.abc import Callable
from itertools import combinations
from typing import Any

from jinja2 import Environment, PackageLoader

from ..clients.http import Json
from ..common.units import format_duration
from .baselines import REGIMES
from .workload import counted

DAY = 86400


def _percent(value: float) -> str:
    return f"{value:.1f}%"


def _seconds(value: float) -> str:
    return f"{value:.1f} s" if value < 120 else format_duration(value)


def _hours(value: float) -> str:
    return f"{value:.1f} h" if value < 10 else f"{value:,.0f} h"


_FIGURES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "useful_percent": ("GPU time spent on useful work", _percent),
    "memory_running_percent": ("GPU memory used by running work", _percent),
    "moving_percent": ("Time spent parking and resuming", _percent),
    "kernels_killed": ("Kernels killed", "{:,}".format),
    "guarantees_broken": ("Guarantees broken", "{:,}".format),
    "notebooks_turned_away": ("Notebooks left without a GPU", "{:,}".format),
    "cells": ("Cells run", "{:,}".format),
    "cell_wait_p50": ("Wait before a cell, median", _seconds),
    "cell_wait_p99": ("Wait before a cell, 99th percentile", _seconds),
    "request_wait_p50": ("Wait of a request, median", _seconds),
    "request_wait_p99": ("Wait of a request, 99th percentile", _seconds),
    "jobs_done": ("Jobs finished", "{:,}".format),
}
_JOB_SIZES = {
    "to 0.4": "up to 40% of a GPU",
    "to 0.6": "40% to 60% of a GPU",
    "to 0.8": "60% to 80% of a GPU",
    "to 1": "80% to 100% of a GPU",
    "several": "several GPUs",
}


def rows(results: dict[str, Json]) -> list[list[str]]:
    """Return a row for each figure, with a cell for each regime."""
    every = results.values()
    found = [
        [name, *("" if figures[key] is None else show(figures[key]) for figures in every)]
        for key, (name, show) in _FIGURES.items()
        if any(figures[key] is not None for figures in every)
    ]
    by_size = [{group["size"]: group for group in figures["jobs_by_size"]} for figures in every]
    for size, about in _JOB_SIZES.items():
        if not any(size in groups for groups in by_size):
            continue
        groups = (groups.get(size) for groups in by_size)
        cells = (
            f"{_hours(g['gpu_hours'])}, {g['slowdown']:.1f}x" if g and g["slowdown"] else ""
            for g in groups
        )
        found.append([f"Jobs of {about}: GPU time, slowdown", *cells])
    return found


def heading(outcome: Json) -> str:
    """Say how long a replay was, and on how many GPUs."""
    return f"{_length(outcome['seconds'])} on {counted(outcome['gpus'], 'GPU')}"


def _length(seconds: float) -> str:
    return f"{round(seconds / DAY, 1):g} days" if seconds >= 2 * DAY else format_duration(seconds)


def _ticks(seconds: float) -> list[tuple[float, str]]:
    """Return up to five round times for the chart's axis, each with its position in percent."""
    units = ((DAY, "d"), (3600, "h"), (60, "min"), (1, "s"))
    unit, name = next((each for each in units if seconds >= 2 * each[0]), units[-1])
    step = next(n for n in (1, 2, 3, 5, 10, 15, 30, 50, 100) if seconds / (n * unit) < 5)
    counts = range(0, int(seconds / unit) + 1, step)
    return [(100 * count * unit / seconds, f"{count} {name}") for count in counts]


def _same_lines(results: dict[str, Json]) -> dict[str, str]:
    """Return, for each regime whose line matches an earlier one, the name of that one."""
    same: dict[str, str] = {}
    for earlier, later in combinations(results, 2):
        pairs = zip(results[earlier]["timeline"], results[later]["timeline"], strict=True)
        if all(abs(one - other) < 0.05 for one, other in pairs):
            same.setdefault(later, REGIMES[earlier].name)
    return same


def html(outcome: Json) -> str:
    """Return the report as one HTML page."""
    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
    templates.filters["counted"] = counted
    return templates.get_template("report.html").render(
        heading=heading(outcome),
        notes=outcome["notes"],
        results=outcome["results"],
        regimes=REGIMES,
        same_lines=_same_lines(outcome["results"]),
        ticks=_ticks(outcome["seconds"]),
        rows=rows(outcome["results"]),
    )
