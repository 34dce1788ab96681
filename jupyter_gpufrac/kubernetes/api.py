"""The API server, as plain JSON."""

import asyncio
import json
import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from kubernetes_asyncio import client, config

from ..errors import GPUFracError, Unavailable

Json = dict[str, Any]  # one of Kubernetes's objects

PATIENCE, WATCH_FOR, RETRY_AFTER = 10, 300, 1.0


class ApiError(Unavailable):
    """The API server has refused a request. `status` is 0 if there was no answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Api:
    """Calls the API server with plain JSON."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    @asynccontextmanager
    async def _open(
        self, method: str, path: str, body: Json | None, query: Json, timeout: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            response = await self._connection.call_api(
                *(path, method),
                query_params=list(query.items()),
                header_params={"Content-Type": kind, "Accept": "application/json"},
                body=body,
                auth_settings=["BearerToken"],
                _preload_content=False,
                _request_timeout=timeout,
            )
            async with response:
                if response.status >= 400:
                    said = await response.text()
                    said = json.loads(said).get("message") if said.startswith("{") else said.strip()
                    raise ApiError(response.status, f"The API server said: {said}")
                yield response
        except (aiohttp.ClientError, asyncio.TimeoutError, OSError, ValueError) as error:
            cause = str(error) or "it took too long"
            raise ApiError(0, f"The API server does not answer: {cause}") from None

    async def call(self, method: str, path: str, body: Json | None = None, **query: str) -> Json:
        async with self._open(method, path, body, query, PATIENCE) as response:
            return dict(await response.json())

    async def call_if_there(self, method: str, path: str, body: Json | None = None) -> Json | None:
        try:
            return await self.call(method, path, body)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def events(self, path: str, version: str, **query: str) -> AsyncIterator[Json]:
        query |= {"watch": "true", "resourceVersion": version, "allowWatchBookmarks": "true"}
        query["timeoutSeconds"] = str(WATCH_FOR)
        async with self._open("GET", path, None, query, WATCH_FOR + PATIENCE) as response:
            rest = b""
            async for piece in response.content.iter_any():
                *lines, rest = (rest + piece).split(b"\n")
                for line in lines:
                    yield json.loads(line)


@asynccontextmanager
async def connect() -> AsyncIterator[Api]:
    """Connect by KUBECONFIG if that is set, and otherwise as the pod's service account."""
    settings = client.Configuration()
    try:
        if path := os.environ.get("KUBECONFIG"):
            await config.load_kube_config(path, client_configuration=settings)
        else:
            config.load_incluster_config(client_configuration=settings)
    except (config.ConfigException, OSError) as error:
        raise GPUFracError(
            f"No Kubernetes cluster is configured ({error}). Set KUBECONFIG."
        ) from None
    async with client.ApiClient(settings) as connection:
        yield Api(connection)


Key = tuple[str, str]  # a namespace and a name


class Mirror:
    """All the objects of one kind, kept up to date through expired watches and restarts."""

    def __init__(self, path: str, changed: Callable[[Key, Json | None], None], **query: str):
        """`changed` is given the object as it was."""
        self._path = path
        self._changed = changed
        self._query = query
        self.objects: dict[Key, Json] = {}
        self.listed, self._trouble = asyncio.Event(), ""

    def _put(self, key: Key, fresh: Json | None) -> None:
        before = self.objects.pop(key, None)
        if fresh:
            fresh["metadata"].pop("managedFields", None)
            self.objects[key] = fresh
        if fresh != before:
            self._changed(key, before)

    async def _follow(self, api: Api) -> None:
        found = await api.call("GET", self._path, None, **self._query)
        fresh = {key_of(each): each for each in found["items"]}
        for key in fresh.keys() | self.objects.keys():
            self._put(key, fresh.get(key))
        self.listed.set()
        self._trouble = ""
        version = found["metadata"]["resourceVersion"]
        while True:
            async for event in api.events(self._path, version, **self._query):
                if event["type"] == "ERROR":  # as when that version has been compacted away
                    return
                each = event["object"]
                version = each["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self._put(key_of(each), None if event["type"] == "DELETED" else each)

    async def run(self, api: Api, log: logging.Logger) -> None:
        while True:
            try:
                await self._follow(api)
                log.info("The watch of %s has expired, so they are being listed again", self._path)
            except ApiError as error:
                if self._trouble != str(error):
                    log.warning("Cannot follow %s. %s", self._path, error)
                self._trouble = str(error)
            await asyncio.sleep(RETRY_AFTER)


def key_of(found: Json) -> Key:
    """Return an object's namespace and name."""
    return found["metadata"].get("namespace", ""), found["metadata"]["name"]
