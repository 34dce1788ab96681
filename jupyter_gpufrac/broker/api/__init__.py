"""The broker's routes. They are private: `jupyter_gpufrac.client` and the gate are their users."""

from tornado.web import Application

from ..jobs import Jobs
from ..node import Node
from . import claims, jobs, moves, node

_ID = "([^/]+)"


def application(the_node: Node, the_jobs: Jobs) -> Application:
    routes = {
        "/status": node.Status,
        "/gate/1": node.Gate,
        "/offers": claims.Offers,
        "/release": claims.Release,
        "/claims": claims.Claims,
        f"/claims/{_ID}": claims.OneClaim,
        f"/claims/{_ID}/confirm": claims.Confirm,
        f"/claims/{_ID}/kernels": claims.Kernels,
        f"/claims/{_ID}/park": moves.Park,
        f"/claims/{_ID}/resume": moves.Resume,
        f"/claims/{_ID}/resize": claims.Resize,
        "/jobs": jobs.Submit,
        f"/jobs/{_ID}": jobs.OneJob,
        f"/jobs/{_ID}/logs": jobs.Logs,
        f"/jobs/{_ID}/cancel": jobs.Cancel,
        f"/jobs/{_ID}/finish": jobs.Finish,
    }
    shared = {"node": the_node, "jobs": the_jobs}
    return Application(
        [(path, handler, shared) for path, handler in routes.items()],
        log_function=lambda handler: None,
    )
