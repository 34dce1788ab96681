"""Turns the wire types and the routes into OpenAPI, two pages of the manual, and TypeScript."""

import json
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
# The broker's routes

The broker speaks HTTP and JSON on its unix socket. The routes here are public, and
[openapi.json](openapi.json) describes them for tools. Any others are for the spawner, the server
extension and the gate, and may change.

```sh
curl --unix-socket /run/gpufrac/broker.sock http://gpufrac/status
curl --unix-socket "$GPUFRAC_SOCKET" -H "Authorization: Bearer $GPUFRAC_CLAIM" \\
    -d '{"seconds": 1800}' http://gpufrac/claims/own/keep
```

A caller is known by its uid. A process under a claim also sends the secret in `GPUFRAC_CLAIM`, and
may then call that claim `own`. Users see only what is theirs, and administrators see everything.
A GPU's id is its index or its UUID.

An error is `{"message": "…"}`, with status 400 for bad input, 403 for what you may not do, 404 for
what is not yours to see, 409 for what cannot be had now, and 429 past a [limit](../explanation/safety.md#limits).
Amounts and fractions are sent as text, as people type them.
[JSON keys](json.md) describes the answers.
"""
JSON_INTRODUCTION = """\
# JSON keys

These objects are the answers of [the broker's routes](routes.md) and of the Python functions.
`gpufrac status --json` prints a [Status](#status). `jobs --json`, `reserve --json` and
`usage --json` print lists of [Job](#job), [Booking](#booking) and [UsageRow](#usagerow).
Sizes are bytes, lengths of time are seconds, and moments are seconds since 1970.
Later releases may add keys.

`gpufrac doctor --json` has `ok` and `checks`. Each check has a `check`, a `result` (`ok`, `warn`,
`fail` or `skip`), a `detail` and a `remedy`. Its other keys are for bug reports, and may change.
[Replays](../how-to/replay.md#json) lists the keys of `gpufrac replay --json`.
"""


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
    operation = {
        "summary": route.summary,
        "parameters": parameters,
        "responses": {
            "200": {"description": "It has been done.", **answer},
            "default": {"description": "It has failed.", **_json_content(schemas.of(wire.Error))},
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
            "description": WRITTEN_BY,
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


def _objects(schemas: Schemas, page: str = "") -> Iterator[str]:
    for name, schema in sorted(schemas.items()):
        base, keys = _own_keys(schemas, name)
        more = f" It has the keys of [{base}](#{base.lower()}), and these." if base else ""
        yield f"## {name}\n\n{schema['description']}{more}\n"
        rows = [(f"`{k}`", _in_words(each, page), each["description"]) for k, each in keys.items()]
        if rows:
            yield table(["key", "type", "meaning"], rows)


def json_page() -> str:
    schemas = Schemas()
    for route in PUBLIC:
        if route.answer is not bytes:
            schemas.of(route.answer)
    waits = table(
        ["`for`", "the process waits for"], ((f"`{k}`", each.awaited) for k, each in WAITS.items())
    )
    parts = [JSON_INTRODUCTION, *_objects(schemas), "## Causes of a wait\n", waits]
    return f"<!-- {WRITTEN_BY} -->\n" + "\n".join(parts)


def _route_section(route: Route, schemas: Schemas) -> Iterator[str]:
    answer = "bytes" if route.answer is bytes else _in_words(Schemas().of(route.answer), "json.md")
    yield f"### `{route.method} {route.path}`\n\n{route.summary} It answers with {answer}.\n"
    rows = [(f"`?{name}=`", "string", about) for name, about in route.query.items()]
    if route.body:
        body = schemas.body_of(route)
        for key, each in body["properties"].items():
            needed = ", required" if key in body["required"] else ""
            kind = _in_words(each).removesuffix(" or null")
            rows.append((f"`{key}`", kind + needed, each["description"]))
    if rows:
        yield table(["takes", "type", "meaning"], rows)


def routes_page() -> str:
    nested = Schemas()
    sections = [part for route in PUBLIC for part in _route_section(route, nested)]
    parts = [ROUTES_INTRODUCTION, "## Routes\n", *sections, *_objects(nested)]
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


def typescript() -> str:
    """Return the widget's types, and its words for states and waits."""
    schemas = Schemas()
    schemas.of(wire.WidgetState)
    schemas.of(wire.KernelProcess)
    parts = [f"// {WRITTEN_BY}\n"]
    for name, schema in sorted(schemas.items()):
        lines = [f"/** {schema['description']} */", f"export interface I{name} {{"]
        for key, each in schema["properties"].items():
            optional = "" if key in schema["required"] else "?"
            lines += [
                f"  /** {each['description']} */",
                f"  {key}{optional}: {_in_typescript(each)};",
            ]
        parts.append("\n".join([*lines, "}\n"]))
    tables = {
        "STATES": {state: words._asdict() for state, words in STATES.items()},
        "WAITS": {cause: words.label for cause, words in WAITS.items()},
    }
    for name, value in tables.items():
        parts.append(f"export const {name} = {json.dumps(value, indent=2)};\n")
    return "\n".join(parts)
