"""The brokers that the page covers: this machine's, or those of a cluster's nodes."""

import json
import os
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.parser import text_string_to_metric_families

from ..clients.http import Client
from ..clients.remote import read_token
from ..errors import GPUFracError, NotFound

T = TypeVar("T")
PATIENCE, AT_ONCE = 3.0, 64


def _addresses(url: str) -> dict[str, str]:
    """Of a name such as a headless service's, which stands for every node."""
    parts = urlsplit(url)
    try:
        found = socket.getaddrinfo(parts.hostname, parts.port, type=socket.SOCK_STREAM)
    except OSError:
        return {str(parts.hostname): url}
    hosts = sorted({str(address[0]) for *_, address in found})
    return {h: f"{parts.scheme}://{f'[{h}]' if ':' in h else h}:{parts.port}" for h in hosts}


def clients() -> dict[str, Client]:
    """Return a client for each node, by its name. This machine's broker has no name."""
    configured = json.loads(os.environ.get("GPUFRAC_NODES", "null"))
    if not configured:
        return {"": Client(secret="")}
    urls, token = configured["nodes"], read_token(configured["token_file"])
    urls = _addresses(urls) if isinstance(urls, str) else urls
    return {name: Client(url.rstrip("/"), token, PATIENCE) for name, url in urls.items()}


def is_cluster() -> bool:
    """Say whether the page covers a cluster's nodes, and not this machine."""
    return "GPUFRAC_NODES" in os.environ


def client_of(node: str) -> Client:
    """Return the client of the node that has this name."""
    found = clients().get(node)
    if found is None:
        raise NotFound(f"There is no node {node[:60]!r}. Choose one from the list of nodes.")
    return found


def from_each(read: Callable[[Client], T]) -> dict[str, T | GPUFracError]:
    """Read something from every node. A node that fails gives its error."""

    def attempt(client: Client) -> T | GPUFracError:
        try:
            return read(client)
        except GPUFracError as error:
            return error

    with ThreadPoolExecutor(AT_ONCE) as pool:
        known = clients()
        return dict(zip(known, pool.map(attempt, known.values()), strict=True))


class _AllMetrics:
    def collect(self) -> Iterator[Metric]:
        merged: dict[str, Metric] = {}
        up = GaugeMetricFamily("gpufrac_node_up", "1 if its broker answers.", labels=["node"])
        for node, text in from_each(lambda client: client.send("GET", "/metrics")).items():
            up.add_metric([node], isinstance(text, bytes))
            for family in text_string_to_metric_families(
                text.decode() if isinstance(text, bytes) else ""
            ):
                samples = [s._replace(labels={**s.labels, "node": node}) for s in family.samples]
                family.samples = []
                merged.setdefault(family.name, family).samples += samples
        yield from (up, *merged.values())


def all_metrics() -> bytes:
    """Return every node's metrics, each with the label `node`."""
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_AllMetrics())
    return generate_latest(registry)
