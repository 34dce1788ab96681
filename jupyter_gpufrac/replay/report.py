"""A replay's figures as rows for a table, and as one HTML file with plots."""

from collections.abc import Callable
from typing import Any

from jinja2 import Environment, PackageLoader

from ..clients.http import Json
from ..common.units import format_duration


def _percent(value: float) -> str:
    return f"{value:.1f}%"


def _seconds(value: float) -> str:
    return f"{value:.1f} s" if value < 120 else format_duration(value)


_FIGURES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "useful_percent": ("GPU time on useful work", _percent),
    "memory_running_percent": ("memory held by running work", _percent),
    "moving_percent": ("time spent moving memory", _percent),
    "kernels_killed": ("kernels killed", "{:,}".format),
    "guarantees_broken": ("guarantees broken", "{:,}".format),
    "notebooks_turned_away": ("notebooks left without a GPU", "{:,}".format),
    "cells": ("cells", "{:,}".format),
    "cell_wait_p50": ("wait added to a cell, p50", _seconds),
    "cell_wait_p99": ("wait added to a cell, p99", _seconds),
    "request_wait_p50": ("a request's wait, p50", _seconds),
    "request_wait_p99": ("a request's wait, p99", _seconds),
    "jobs_done": ("jobs done", "{:,}".format),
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
    for size in sorted(
        {size for groups in by_size for size in groups}, key=lambda s: (s[0] == "s", s)
    ):
        about = "several GPUs" if size == "several" else f"up {size} GPU"
        groups = (groups.get(size) for groups in by_size)
        cells = (
            f"{g['gpu_hours']:.0f} h, {g['slowdown']:.1f}x" if g and g["slowdown"] else ""
            for g in groups
        )
        found.append([f"jobs of {about}: work, slowdown", *cells])
    return found


def html(outcome: Json, names: list[str]) -> str:
    """Return the report as one HTML page."""
    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
    return templates.get_template("report.html").render(
        outcome=outcome,
        results=list(zip(names, outcome["results"].values(), strict=True)),
        rows=rows(outcome["results"]),
        duration=format_duration,
    )
