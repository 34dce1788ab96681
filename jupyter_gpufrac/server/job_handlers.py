"""The widget's routes for jobs. They act only for the server's user, even in an admin's account."""

import ast
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from jupyter_core.utils import ensure_async
from jupyter_server.auth.decorator import authorized
from jupyter_server.utils import to_os_path
from tornado import web

from ..batch import pickles
from ..batch.notebooks import read_notebook
from ..batch.parameters import defaults_of, value_of
from ..batch.submission import queue, request_for
from ..clients.http import Client, Json
from ..common import environment
from ..errors import BadInput
from .handlers import Api

LOG_TAIL = 16_000
_LITERAL_ERRORS = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


class Jobs(Api):
    """Lists the jobs of an array."""

    @web.authenticated
    @authorized
    async def get(self, array: str) -> None:
        jobs = await self.ask(Client().batch, "find", jobs=[array], own=True)
        self.write(json.dumps([{**job, "command": []} for job in jobs]))


class Logs(Api):
    """Serves the end of a job's output."""

    @web.authenticated
    @authorized
    async def get(self, job: str) -> None:
        await self.ask(Client().batch, "find", jobs=[job], own=True)
        text, _ = await self.ask(Client().end_of_log, job, LOG_TAIL)
        self.write(json.dumps({"text": text}))


class Cancel(Api):
    """Cancels a job or an array."""

    @web.authenticated
    @authorized
    async def post(self, job: str) -> None:
        await self.ask(Client().batch, "cancel", jobs=[job], own=True)
        await self.ask(pickles.tidy, Client())
        self.write("{}")


class Rerun(Api):
    """Repeats a job, or the failures of an array."""

    @web.authenticated
    @authorized(action="execute", resource="kernels")  # type: ignore[untyped-decorator]
    async def post(self, job: str) -> None:
        secrets = environment.secrets_in(os.environ)
        await self.ask(Client().batch, "rerun", jobs=[job], secrets=secrets)
        self.write("{}")


def _value(text: str, default: str) -> object:
    """The form shows values as Python has them. Text that is not quoted is still taken as text."""
    is_text = default.startswith(("'", '"')) and not text.startswith(("'", '"'))
    with suppress(*_LITERAL_ERRORS):
        value = ast.literal_eval(text)
        return text if is_text and value is not None else value
    return text if is_text else value_of(text)


def _values(text: str, default: str) -> list[object]:
    with suppress(*_LITERAL_ERRORS):
        listed: Any = ast.parse(f"[{text}]", mode="eval").body
        parts = (ast.get_source_segment(f"[{text}]", each) or "" for each in listed.elts)
        return [_value(part, default) for part in parts]
    return [_value(part.strip(), default) for part in text.split(",") if part.strip()]


def _submit(path: Path, form: Json) -> Json:
    defaults = defaults_of(read_notebook(path)) or {}
    typed = {key: form.get(key) or {} for key in ("parameters", "sweep")}
    if not all(isinstance(each, dict) for each in typed.values()):
        raise BadInput("The request's parameters and sweep must be objects.")
    if not form.get("gpu"):
        raise BadInput("The GPU share is empty. Enter a part of one GPU, such as 0.25.")
    options = {key: form.get(key) or None for key in ("gpu", "time", "at_once")}
    options["name"] = form.get("name") or form["path"]
    for key, read in (("parameters", _value), ("sweep", _values)):
        options[key] = {
            name: read(str(text).strip(), defaults.get(name, ""))
            for name, text in typed[key].items()
        }
    jobs = queue(Client(), [path], request_for(options))
    return {"id": jobs[0]["array"] or jobs[0]["id"], "count": len(jobs)}


class Notebook(Api):
    """Tells the form a notebook's parameters, and submits it."""

    async def _find(self, path: str) -> Path:
        manager: Any = self.contents_manager
        if not path.lower().endswith(".ipynb") or not await ensure_async(manager.file_exists(path)):
            raise web.HTTPError(404, "That notebook is not there. Save it first.")
        return Path(to_os_path(path, manager.root_dir))  # type: ignore[arg-type]

    @web.authenticated
    @authorized(action="read", resource="contents")  # type: ignore[untyped-decorator]
    async def get(self) -> None:
        notebook = await self.ask(read_notebook, await self._find(self.get_argument("path")))
        defaults = defaults_of(notebook)
        self.write(json.dumps({"parameters": None if defaults is None else [*defaults.items()]}))

    @web.authenticated
    @authorized(action="execute", resource="kernels")  # type: ignore[untyped-decorator]
    async def post(self) -> None:
        form = self.json_object()
        path = await self._find(str(form.get("path")))
        self.write(json.dumps(await self.ask(_submit, path, form)))


ROUTES = [
    (r"/gpufrac/api/jobs/(\d+)", Jobs),
    (r"/gpufrac/api/jobs/(\d+)/logs", Logs),
    (r"/gpufrac/api/jobs/(\d+)/cancel", Cancel),
    (r"/gpufrac/api/jobs/(\d+)/rerun", Rerun),
    ("/gpufrac/api/notebook", Notebook),
]
