"""A deployment with something on every page. Tests read `acme`, and change the other tenants."""

import socket

from tests.api.site import ApiClient, Keys, key_of, tenant
from tests.harness import eventually, request

HOSTILE_SUBJECT = "<img src=x onerror=\"document.title='owned'\"><b>Bold</b>"
HOSTILE_HTML = """
<meta http-equiv="refresh" content="0; url={trap}/refresh"><link rel="preconnect" href="{trap}">
<link rel="stylesheet" href="{trap}/sheet"><style>@import "{trap}/import";</style>
<h1 style="color: rgb(1, 2, 3); background: url({trap}/background)">Dear customer</h1>
<script>document.querySelector("h1").textContent = top.document.title = "owned"</script>
<img src="{trap}/pixel" onerror="document.body.textContent = 'owned'">
<iframe src="{trap}/frame"></iframe><a href="{trap}/link" target="_top">Click</a>
<form action="{trap}/form"><button>Submit</button></form>
"""


class Office:
    def __init__(self, deployment):
        self.deployment, self.keys = deployment, Keys(deployment.directory)
        # It never accepts, so any connection that a browser makes stays in its backlog.
        self.trap = socket.create_server(("127.0.0.1", 0))

    async def open(self):
        deployment = self.deployment
        shared = {"main": {"type": "sandbox", "capture": str(deployment.directory / "all.jsonl")}}
        unwritable = {"main": {"type": "sandbox", "capture": str(deployment.directory)}}
        tenants = {name: tenant(name, providers=shared) for name in ("acme", "rival", "repairs")}
        tenants |= {"quiet": tenant("quiet"), "broken": tenant("broken", providers=unwritable)}
        await deployment.create(tenants=tenants, breaker={"failures": 2})
        self.service = await deployment.start("--jwt_public_key", self.keys.public)
        await self._fill()

    async def _fill(self):
        deployment, acme = self.deployment, self.key("acme")
        html = HOSTILE_HTML.format(trap=f"http://127.0.0.1:{self.trap.getsockname()[1]}")
        await deployment.produce(
            request("welcome", "new@example.com", subject="Welcome aboard"),
            request("hostile", "target@example.com", subject=HOSTILE_SUBJECT, html=html),
            request("statement", "fail@example.com"),
            *(request(f"typo-{n}", "nobody@") for n in range(3)),
            request("theirs", "theirs@example.com", tenant="rival"),
            request("their-typo", "nobody@", tenant="rival"),
            request("stray", "new@example.com", tenant="nobody"),
            request("invoice", "fail@example.com", tenant="repairs"),
        )
        await acme.post("/v2/suppressions", {"to": "gone@example.com"})
        members = ["reader@example.com", "nobody@"]
        for key in ("spring-news", "summer-news"):
            message = {"idempotency_key": key, "channel": "email", "body": "News"}
            reply = await acme.post("/v2/notify/list", message | {"members": members})
            assert reply.status == 202, reply.text
        await deployment.rows(7, "SELECT FROM delivery WHERE finished_at IS NOT NULL")
        await deployment.rows(1, "SELECT FROM suppression")
        await deployment.rows(2, "SELECT FROM list_refusal")
        await eventually(lambda: deployment.sql("SELECT FROM rejection OFFSET 4"))

    def key(self, name):
        return ApiClient(self.deployment, key_of(name))

    def role(self, role, name=None):
        return ApiClient(self.deployment, self.keys.token(role, name))
