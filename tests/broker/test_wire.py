"""The broker's real answers are what the OpenAPI description says, and no more."""

import json
import re
import runpy

import pytest
from jsonschema import Draft202012Validator

from jupyter_gpufrac.broker.api.routes import PRIVATE, PUBLIC
from jupyter_gpufrac.clients.http import Client
from jupyter_gpufrac.errors import BadInput
from tests.support.docs import REPOSITORY
from tests.support.waiting import until

ROUTES = [route for route in (*PUBLIC, *PRIVATE) if route.answer is not bytes]


class CheckedClient(Client):
    """Holds each request and its answer against the description."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.description = runpy.run_path(str(REPOSITORY / "docs/schemas.py"))["openapi"](PUBLIC)
        answers = runpy.run_path(str(REPOSITORY / "docs/schemas.py"))["Schemas"]()
        self.answers = {id(route): answers.of(route.answer) for route in ROUTES}
        self.closed = {name: {**s, "additionalProperties": False} for name, s in answers.items()}
        self.seen = set()

    def send(self, method, path, body=None, wait=0):
        content = super().send(method, path, body, wait)
        for route in ROUTES:
            if route.method == method and re.fullmatch(route.pattern, path.partition("?")[0]):
                self.seen.add((method, route.path))
                schema = self.answers[id(route)] | {"components": {"schemas": self.closed}}
                Draft202012Validator(schema).validate(json.loads(content))
                if route in PUBLIC and route.body:
                    operation = self.description["paths"][route.path]["post"]
                    schema = operation["requestBody"]["content"]["application/json"]["schema"]
                    Draft202012Validator(schema | self.description).validate(body)
        return content


@pytest.mark.gpus("2x512MiB,1xa100-40gb:mig")
def test_every_route_answers_as_it_is_described(machine, threads):
    broker = machine.broker(pools={"class": {"gpus": [1]}})
    client = broker.client = CheckedClient(machine.socket, secret="")
    booking = client.book(pool="class", group="students", start="monday 9:00", seconds=60)
    claim = broker.claim(0.5, key="server")
    program = claim.program()
    program.fill(2**20)
    broker.claim(0.1, isolated=True)
    machine.program().fill(2**20)
    until(lambda: client.status()["strays"])

    claim.park()
    fault = machine.fault("cuCheckpointProcessRestore", "hang")
    resuming = threads.submit(client.move, "resume", claim.id)
    until(lambda: claim["processes"][0]["wait"])
    fault.lift()
    resuming.result()
    client.keep(1, claim.id), claim.resize(size=0.4), client.confirm_claim(claim.id, None)
    setting = {"cwd": "/", "environment": {}, "umask": 0o22}
    job = client.submit(size="0.1", command=["/bin/sleep", "600"], setting=setting)
    client.await_job(job, "started"), client.await_job(client.cancel(job["id"]), "ended")
    task = {"index": 0, "arguments": [], "parameters": {}, "output": ""}
    (job,) = client.batch(
        "submit",
        size="0.9",
        command=["true"],
        setting=setting,
        tasks=[task],
        after=[client.submit(size="0.1", command=["/bin/sleep", "600"], setting=setting)["id"]],
    )
    client.batch("resize", jobs=[job["id"]], size="0.1"), client.batch("find", all=True)
    client.batch("cancel", all=True), client.progress([job["id"], "99"], 0, None)
    client.batch("rerun", jobs=[job["id"]], secrets={})
    job = client.await_job(client.submit(size="0.1", command=["true"]), "started")
    client.finish(job["id"], 0)
    client.admit_external(size="0.1", gpus=[], key="k", name="n", user="u", borrows=True)
    client.external_claim("k"), client.external_claims(), client.login_environment()
    client.offers("", [{"size": "0.25"}, {"mig": "1g.5gb"}, {"size": "9"}])
    client.create_ticket("no GPU", [{"size": "0.25"}], user="u")
    client.secret = claim.environment["GPUFRAC_CLAIM"]
    client.watch(), client.report_kernels([]), client.own_jobs(), client.status()
    client.interrupt(1), client.claim_environment(), client.room()
    client.events(every=1), client.why(), client.usage(), client.drain("0"), client.clear("0")
    client.cancel_booking(booking["id"]), client.release_claim("server"), client.disable()
    assert client.seen == {(route.method, route.path) for route in ROUTES}


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ({"command": "true"}, "'command' must be a list"),
        ({"command": [1]}, "'command', in each item, must be text"),
        ({"command": ["true"], "time_limit": True}, "'time_limit' must be a number or null"),
        ({"command": ["true"], "setting": {"cwd": "/"}}, "'environment' must be an object"),
    ],
)
def test_a_body_of_the_wrong_type_is_refused_by_its_key(module_machine, broker, body, says):
    with pytest.raises(BadInput, match=says):
        broker.client.submit(size="0.1", **body)


@pytest.fixture(scope="module")
def broker(module_machine):
    return module_machine.broker()
