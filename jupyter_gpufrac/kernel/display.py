"""The magic's tables, as HTML in Jupyter's colours, with text for front ends that have none."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING

from ..clients.http import Json
from ..clients.job_wording import job_facts, job_table
from ..clients.wording import describe, facts
from ..common.text import printable

if TYPE_CHECKING:
    from ..clients.wire import Job, OwnClaim

_CELL = 'style="text-align: left; padding: 2px 12px 2px 0"'
_OWN = "var(--jp-brand-color1, #1976d2)"
_BURST = "var(--jp-warn-color1, #f57c00)"
_PARKED = "var(--jp-brand-color3, #bbdefb)"


def _table(rows: Iterable[Sequence[str]], head: Sequence[str] = ()) -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        texts = [escape(cell) for cell in cells]
        if "why" in head:  # only there are backticks gpufrac's own, and not the user's
            why = head.index("why")
            texts[why] = re.sub("`(.+?)`", r"<code>\1</code>", texts[why])
        inner = "".join(f"<{tag} {_CELL}>{text}</{tag}>" for text in texts)
        return f'<tr style="background: none">{inner}</tr>' if cells else ""

    # The classes keep MathJax from reading a command's dollar signs as a formula.
    body = line(head, "th") + "".join(line(row, "td") for row in rows)
    return f'<table class="tex2jax_ignore mathjax_ignore" style="margin: 4px 0">{body}</table>'


def _meter(claim: OwnClaim) -> str:
    whole = max(claim["limit"], claim["used"] + claim["parked"])
    own = min(claim["used"], claim["guarantee"])
    parts = ((own, _OWN), (claim["used"] - own, _BURST), (claim["parked"], _PARKED))
    fills = "".join(
        f'<div style="width: {n / whole:.1%}; background: {c}"></div>' for n, c in parts
    )
    left = claim["guarantee"] / whole
    mark = (
        f'<div title="guarantee" style="position: absolute; left: {left:.1%}; '
        'top: -3px; bottom: -3px; border-left: 2px solid"></div>'
    )
    return (
        '<div style="position: relative; display: flex; width: 280px; height: 12px; margin: 6px 0; '
        f'border: 1px solid var(--jp-border-color0, gray)">{fills}{mark}</div>'
    )


def of_claim(claim: OwnClaim) -> Json:
    """Return the display of a claim."""
    return {"text/plain": describe(claim), "text/html": _meter(claim) + _table(facts(claim))}


def _as_text(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]))]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n".join(lines)


def of_jobs(jobs: list[Job], expand: bool) -> Json:
    """Return the display of a list of jobs."""
    if not jobs:
        return {"text/plain": "No jobs. Begin a cell with `%%gpufrac submit --gpu 0.5` to run one."}
    head, typed = job_table(jobs, expand, with_users=False)
    rows = [[printable(cell)[:400] for cell in row] for row in typed]
    return {"text/plain": _as_text([head, *rows]), "text/html": _table(rows, head)}


def of_job(job: Job) -> Json:
    """Return the display of one job."""
    rows = [(printable(name), printable(value)[:1000]) for name, value in job_facts(job)]
    return {"text/plain": _as_text(rows), "text/html": _table(rows)}
