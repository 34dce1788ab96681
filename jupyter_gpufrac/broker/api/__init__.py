"""The broker's routes. docs/routes.md describes the public ones."""

from tornado.web import Application, RequestHandler

from ..jobs.manager import Jobs
from ..node import Node
from . import (
    admissions,
    bookings,
    claims,
    external,
    jobs,
    kernels,
    moves,
    node,
    nvml_view,
    reports,
    watch,
)

_ID = "([^/]+)"


ROUTES: dict[str, type[RequestHandler]] = {
    "/status": node.Status,
    "/watch": watch.Watch,
    "/events": reports.Events,
    "/usage": reports.Usage,
    "/metrics": reports.Metrics,
    "/disable": node.Disable,
    "/bookings": bookings.Bookings,
    f"/bookings/{_ID}/cancel": bookings.Cancel,
    f"/gpus/{_ID}/drain": node.Drain,
    f"/gpus/{_ID}/clear": node.Clear,
    f"/claims/{_ID}": claims.OneClaim,
    f"/claims/{_ID}/park": moves.Park,
    f"/claims/{_ID}/resume": moves.Resume,
    f"/claims/{_ID}/keep": moves.Keep,
    f"/claims/{_ID}/resize": claims.Resize,
    "/jobs": jobs.Queue,
    f"/jobs/{_ID}": jobs.OneJob,
    f"/jobs/{_ID}/logs": jobs.Logs,
    f"/jobs/{_ID}/cancel": jobs.Cancel,
}
_PRIVATE_ROUTES: dict[str, type[RequestHandler]] = {
    "/gate/1": node.Gate,  # kernels live for weeks, so every released protocol stays served
    "/nvml/1": nvml_view.NvmlView,
    "/login": admissions.Login,
    "/offers": admissions.Offers,
    "/placed": external.Placed,
    f"/placed/{_ID}": external.OnePlaced,
    "/release": admissions.Release,
    "/claims": admissions.Claims,
    f"/claims/{_ID}/confirm": claims.Confirm,
    f"/claims/{_ID}/kernels": kernels.Kernels,
    f"/jobs/{_ID}/finish": jobs.Finish,
}


def application(the_node: Node, the_jobs: Jobs) -> Application:
    shared = {"node": the_node, "jobs": the_jobs}
    return Application(
        [(path, handler, shared) for path, handler in (ROUTES | _PRIVATE_ROUTES).items()],
        log_function=lambda handler: None,
    )


def tcp_application(the_node: Node, the_jobs: Jobs) -> Application:
    """For Prometheus, and for an admin's page on another machine."""
    shared = {"node": the_node, "jobs": the_jobs, "over_tcp": True}
    acts = f"/claims/{_ID}/park", f"/jobs/{_ID}/cancel", f"/gpus/{_ID}/drain"
    routes = [(path, ROUTES[path], shared) for path in ("/status", "/events", "/usage", *acts)]
    return Application(
        [("/metrics", reports.Scrape, {"node": the_node}), *routes],
        log_function=lambda handler: None,
    )
