"""Turns the wire types and the routes into OpenAPI, two pages of the manual, and TypeScript."""

import json
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

from jupyter_gpufrac import __version__
from jupyter_gpufrac.broker.api.routes import PUBLIC, Route
from jupyter_gpufrac.clients import wire
from jupyter_gpufrac.clients.states import STATES, WAITS
from jupyter_gpufrac.common.share_fields import Kind

Schema = dict[str, Any]
WRITTEN_BY = "Written by docs/generate.py. Change the code, and run that."
_SIMPLE = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}
_FIELD_TYPES = {Kind.FLAG: "boolean", Kind.SECONDS: "number"}
_TS_TYPES = {"integer": "number"}

ROUTES_INTRODUCTION = """\
# The REST API

The broker takes HTTP requests on its Unix socket, and answers in JSON. This page lists its public
routes, and [openapi.json](openapi.json) describes them in OpenAPI 3.1. The broker's other routes
are for gpufrac's own programs, and may change.

```sh
curl --unix-socket /run/gpufrac/broker.sock http://gpufrac/status
curl --unix-socket "$GPUFRAC_SOCKET" -H "Authorization: Bearer $GPUFRAC_CLAIM" \\
    -d '{"seconds": 1800}' http://gpufrac/claims/own/keep
```

## Authentication

You do not need to log in, because Linux tells the broker which account is calling. Users see only
their own claims and jobs, and administrators see everything.

Inside a notebook server or a job, also send the secret in `GPUFRAC_CLAIM` as a bearer token, as the
second example does. You can then write `own` as the id of that claim.

A few routes can also be called over TCP, with
[the administrator's token](../how-to/monitoring.md#several-nodes) as the bearer token. Each of them
says so below.

## Requests and answers

Send a request's body as a JSON object. Write amounts and fractions as text, in
[the same way as for commands](reference.md#how-to-write-values). A GPU's id is its number or its
UUID.

A request that succeeds gets status 200, and [JSON keys](json.md) describes the answers. A request
that fails gets one of these statuses, and an object whose `message` gives the reason.

| Status | Meaning |
| --- | --- |
| 400 | The request is not valid. |
| 403 | You are not allowed to do this. |
| 404 | There is no such thing, or it belongs to someone else. |
| 409 | This cannot be done at the moment. |
| 429 | You have reached [a limit](../explanation/safety.md#limits). |
| 500 | The broker has failed, for example because its disk is full. |
"""
# The sections of that page, each with the first words of its routes' paths.
ROUTE_SECTIONS = {
    "The node and its GPUs": ("status", "gpus", "disable"),
    "Claims": ("claims", "watch"),
    "Jobs": ("jobs",),
    "Bookings": ("bookings",),
    "History and metrics": ("events", "usage", "metrics"),
}
JSON_INTRODUCTION = """\
# JSON keys

This page describes the objects that [the REST API](routes.md) and the Python functions return.
Sizes are in bytes, lengths of time are in seconds, and dates are in seconds since 1970. Later
releases may add keys.

| Command | What it prints |
| --- | --- |
| `gpufrac status --json` | A [Status](#status) |
| `gpufrac jobs --json` | A list of [Job](#job) |
| `gpufrac reserve --json` | A list of [Booking](#booking) |
| `gpufrac usage --json` | A list of [UsageRow](#usagerow) |
| `gpufrac replay --json` | The keys in [the guide to replays](../how-to/replay.md#json) |

`gpufrac doctor --json` prints an object with `ok` and a list of `checks`. Each check has a `check`,
a `result` (`ok`, `warn`, `fail` or `skip`), a `detail` and a `remedy`. The object's other keys are
for bug reports, and may change.
"""


def wrapped(paragraph: str) -> str:
    """Return a paragraph in lines of at most 100 columns."""
    return textwrap.fill(paragraph, 100, break_long_words=False, break_on_hyphens=False) + "\n"


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table."""

    def one_line(text: object) -> str:
        return " ".join(str(text).split()).replace("|", r"\|")

    cells = [columns, ["---"] * len(columns), *rows]
    return "".join(f"| {' | '.join(map(one_line, row))} |\n" for row in cells)


class Schemas(dict[str, Schema]):
    """JSON schemas by name. Describing a type adds every object that it refers to."""

    def __init__(self) -> None:
        self.types: dict[str, type] = {}

    def of(self, kind: Any) -> Schema:
        origin, inner = get_origin(kind), get_args(kind)
        if is_typeddict(kind):
            if kind.__name__ not in self.types:
                self.types[kind.__name__] = kind
                self[kind.__name__] = self.object_for(kind)
            return {"$ref": f"#/components/schemas/{kind.__name__}"}
        if origin in (Union, UnionType):
            return {"anyOf": [self.of(each) for each in inner]}
        if origin is Literal:
            return {"enum": list(inner)}
        if origin is list:
            return {"type": "array", "items": self.of(inner[0])}
        if origin is tuple:
            return {"type": "array", "prefixItems": [self.of(each) for each in inner]}
        if origin is dict:
            return {"type": "object", "additionalProperties": self.of(inner[1])}
        return {"type": _SIMPLE[kind]}

    def object_for(self, kind: Any) -> Schema:
        properties = {}
        for key, annotated in get_type_hints(kind, include_extras=True).items():
            inner, description = get_args(annotated)
            properties[key] = self.of(inner) | {"description": description}
        required = [key for key in properties if key in kind.__required_keys__]
        about = {"type": "object", "description": kind.__doc__}
        return about | {"properties": properties, "required": required}

    def body_of(self, route: Route) -> Schema:
        """A request may leave out whatever may be null."""
        body = self.object_for(route.body)
        own = body["properties"]
        body["required"] = [key for key in own if {"type": "null"} not in own[key].get("anyOf", ())]
        body["properties"] = {
            field.name: {"type": _FIELD_TYPES.get(field.kind, "string"), "description": field.help}
            for field in route.share
        } | own
        return body


def _json_content(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}


def _operation(route: Route, schemas: Schemas) -> Schema:
    text = {"schema": {"type": "string"}}
    parameters: list[Schema] = [
        {"name": name, "in": "query", "description": about, **text}
        for name, about in route.query.items()
    ]
    if "{id}" in route.path:
        parameters.insert(0, {"name": "id", "in": "path", "required": True, **text})
    answer = {} if route.answer is bytes else _json_content(schemas.of(route.answer))
    error = _json_content(schemas.of(wire.Error))
    operation = {
        "summary": route.summary,
        "parameters": parameters,
        "responses": {
            "200": {"description": "The request succeeded.", **answer},
            "default": {"description": "The request failed.", **error},
        },
    }
    if route.body:
        return operation | {"requestBody": _json_content(schemas.body_of(route))}
    return operation


def openapi(routes: Iterable[Route] = PUBLIC) -> Schema:
    """Return the OpenAPI description of these routes."""
    schemas = Schemas()
    paths: Schema = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "The gpufrac broker",
            "version": __version__,
            "description": "The public routes of the broker, which listens on a Unix socket.",
        },
        "paths": paths,
        "components": {"schemas": dict(sorted(schemas.items()))},
    }


def _name_in(schema: Schema) -> str:
    return str(schema["$ref"].rpartition("/")[2])


def _in_words(schema: Schema, page: str = "") -> str:
    if "$ref" in schema:
        return f"[{_name_in(schema)}]({page}#{_name_in(schema).lower()})"
    if "anyOf" in schema:
        return " or ".join(_in_words(each, page) for each in schema["anyOf"])
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    if "items" in schema:
        return f"list of {_in_words(schema['items'], page)}"
    return str(schema["type"])


def _own_keys(schemas: Schemas, name: str) -> tuple[str, Schema]:
    """Return the largest other object whose keys this one begins with, and the rest of its keys."""
    keys = schemas[name]["properties"]
    bases = [
        other
        for other, schema in schemas.items()
        if other != name and schema["properties"] and schema["properties"].items() <= keys.items()
    ]
    base = max(bases, key=lambda other: len(schemas[other]["properties"]), default="")
    inherited = schemas[base]["properties"] if base else {}
    return base, {key: schema for key, schema in keys.items() if key not in inherited}


def _objects(schemas: Schemas, level: str = "##") -> Iterator[str]:
    for name, schema in sorted(schemas.items()):
        base, keys = _own_keys(schemas, name)
        more = f" It also has all the keys of [{base}](#{base.lower()})." if base else ""
        yield f"{level} {name}\n"
        yield wrapped(schema["description"] + more)
        rows = [(f"`{k}`", _in_words(each), each["description"]) for k, each in keys.items()]
        if rows:
            yield table(["Key", "Type", "Meaning"], rows)


def json_page() -> str:
    schemas = Schemas()
    for route in PUBLIC:
        if route.answer is not bytes:
            schemas.of(route.answer)
    waits = table(
        ["`for`", "What the process waits for"],
        ((f"`{k}`", each.awaited) for k, each in WAITS.items()),
    )
    parts = [JSON_INTRODUCTION, *_objects(schemas), "## Causes of a wait\n", waits]
    return f"<!-- {WRITTEN_BY} -->\n" + "\n".join(parts)


def _route_section(route: Route, schemas: Schemas) -> Iterator[str]:
    yield f"### `{route.method} {route.path}`\n"
    yield wrapped(route.summary + (" This also works over TCP." if route.over_tcp else ""))
    if route.query:
        rows = [(f"`{name}`", about) for name, about in route.query.items()]
        yield table(["Query parameter", "Meaning"], rows)
    if route.body:
        body = schemas.body_of(route)
        keys = []
        for key, each in body["properties"].items():
            needed = ", required" if key in body["required"] else ""
            kind = _in_words(each).removesuffix(" or null")
            keys.append((f"`{key}`", kind + needed, each["description"]))
        yield table(["Key in the body", "Type", "Meaning"], keys)
    if route.answer is bytes:
        yield "**Answer:** text, not JSON.\n"
    else:
        yield f"**Answer:** {_in_words(Schemas().of(route.answer), 'json.md')}\n"


def routes_page() -> str:
    nested = Schemas()
    sections = {title: [f"## {title}\n"] for title in ROUTE_SECTIONS}
    titles = {word: title for title, words in ROUTE_SECTIONS.items() for word in words}
    for route in PUBLIC:
        sections[titles[route.path.split("/")[1]]] += _route_section(route, nested)
    parts = [ROUTES_INTRODUCTION, *(part for section in sections.values() for part in section)]
    if nested:
        parts += ["## Objects in requests\n", *_objects(nested, "###")]
    return f"<!-- {WRITTEN_BY} -->\n" + "\n".join(parts)


def _in_typescript(schema: Schema) -> str:
    if "$ref" in schema:
        return f"I{_name_in(schema)}"
    if "anyOf" in schema:
        return " | ".join(map(_in_typescript, schema["anyOf"]))
    if "enum" in schema:
        return " | ".join(f"'{value}'" for value in schema["enum"])
    if "items" in schema:
        return f"{_in_typescript(schema['items'])}[]"
    if "prefixItems" in schema:
        return f"[{', '.join(map(_in_typescript, schema['prefixItems']))}]"
    if "additionalProperties" in schema:
        return f"Record<string, {_in_typescript(schema['additionalProperties'])}>"
    return _TS_TYPES.get(schema["type"], str(schema["type"]))


def _translated(text: str) -> str:
    """The tools that collect texts for translators find only those that are written in the call."""
    return f"trans.__({json.dumps(text)})"


def typescript() -> str:
    """Return the widget's types, and its words for states and waits."""
    schemas = Schemas()
    schemas.of(wire.WidgetState)
    schemas.of(wire.KernelProcess)
    schemas.of(wire.Room)
    parts = [f"// {WRITTEN_BY}\nimport {{ trans }} from './translation';\n"]
    for name, schema in sorted(schemas.items()):
        lines = [f"/** {schema['description']} */", f"export interface I{name} {{"]
        for key, each in schema["properties"].items():
            optional = "" if key in schema["required"] else "?"
            lines += [
                f"  /** {each['description']} */",
                f"  {key}{optional}: {_in_typescript(each)};",
            ]
        parts.append("\n".join([*lines, "}\n"]))
    states = {
        state: f"{{ label: {_translated(words.label)}, meaning: {_translated(words.meaning)} }}"
        for state, words in STATES.items()
    }
    waits = {cause: _translated(words.label) for cause, words in WAITS.items()}
    # These are functions, because the translator is not there until JupyterLab has started.
    for name, entries in (("stateWords", states), ("waitWords", waits)):
        body = ",\n".join(f"  {key}: {value}" for key, value in entries.items())
        parts.append(f"export const {name} = () => ({{\n{body}\n}});\n")
    return "\n".join(parts)
