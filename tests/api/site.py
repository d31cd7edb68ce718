"""A deployment with several tenants, and a plain HTTP client for it."""

import json
import time
import uuid
from typing import NamedTuple

import jwt
import psycopg
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from tests.api.fakes import FakeCollector
from tests.harness import eventually

LATER = "2999-01-01T00:00:00Z"
FLEET = ("--datacenter", "ams", "--cluster", "blue", "--sid", "n1")


def key_of(tenant):
    return f"the-key-of-{tenant}"


def tenant(name, **settings):
    """The sandbox takes every channel, so nothing that a test sends leaves the machine."""
    return {"api_keys": [key_of(name)], "providers": {"main": {"type": "sandbox"}}, **settings}


def message(**fields):
    basics = {"channel": "email", "to": "ada@example.com", "body": "Hello"}
    return {"idempotency_key": uuid.uuid4().hex, **basics, **fields}


class Keys:
    def __init__(self, directory, key=None):
        self.key = key or ed25519.Ed25519PrivateKey.generate()
        self.private, self.public = directory / "jwt.key", directory / "jwt.pub"
        pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
        self.private.write_bytes(
            self.key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
        )
        public = serialization.PublicFormat.SubjectPublicKeyInfo
        self.public.write_bytes(self.key.public_key().public_bytes(pem, public))

    def token(self, role, tenant=None, **claims):
        claims = {
            "sub": "ada",
            "roles": [role],
            "tenant": tenant,
            "exp": time.time() + 3600,
        } | claims
        return jwt.encode({k: v for k, v in claims.items() if v is not None}, self.key, "EdDSA")


class Reply(NamedTuple):
    status: int
    headers: dict
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def problem(self):
        assert self.headers["Content-Type"] == "application/problem+json", self.text
        assert self.json["status"] == self.status
        return self.status, self.json["code"]


class ApiClient:
    def __init__(self, deployment, credential=None, url=None):
        self._http, self._url = deployment.http, url or deployment.url
        self._headers = {"Authorization": f"Bearer {credential}"} if credential else {}

    async def call(self, method, path, body=None, *, headers=None, data=None, **query):
        headers = self._headers | (headers or {})
        async with self._http.request(
            method, self._url + path, json=body, data=data, params=query, headers=headers
        ) as response:
            return Reply(response.status, response.headers, await response.text())

    def get(self, path, **query):
        return self.call("GET", path, **query)

    def post(self, path, body=None, **query):
        return self.call("POST", path, body, **query)

    async def send(self, wait="20s", **fields):
        reply = await self.post("/v2/notify/send", message(**fields), wait=wait)
        assert reply.status == 202, reply.text
        return reply.json

    async def found(self, count, path="/v2/deliveries", **query):
        """The items, once there are this many."""

        async def enough():
            items = (await self.get(path, **query)).json["items"]
            return len(items) == count and [items]

        return (await eventually(enough, every=0.1))[0]

    async def pages(self, path, **query):
        pages = [(await self.get(path, **query)).json]
        while pages[-1]["next"]:
            pages.append((await self.get(path, cursor=pages[-1]["next"], **query)).json)
        return [page["items"] for page in pages]


class Site:
    def __init__(self, deployment, keys):
        self.deployment, self.keys = deployment, keys
        self.collector = FakeCollector()

    async def __aenter__(self):
        deployment = self.deployment
        await self.collector.__aenter__()
        self.own_database = await deployment.new_database(f"{deployment.name}_own")
        self.tenants = {
            "acme": tenant("acme"),
            "rival": tenant("rival"),
            "solo": tenant("solo", dbpool="own"),
            "pager": tenant("pager"),
            "fuzzed": tenant("fuzzed"),
            "bank": tenant("bank", categories={"code": {"sensitive": True}}),
            "slow": tenant("slow", rate="1/h"),
            "limited": tenant("limited", http_rate_limits={"send": "3/h"}),
        }
        self.settings = {
            "dbpools": {"main": deployment.postgres, "own": self.own_database},
            "default": {"dbpool": "main"},
            "loadtenants": ["solo"],
        }
        await deployment.create(tenants=self.tenants, **self.settings)
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.collector.url, "OTEL_BSP_SCHEDULE_DELAY": "200"}
        flags = ("--workers", 2, "--jwt_public_key", self.keys.public, *FLEET)
        self.service = await deployment.start(*flags, env=env)
        await eventually(lambda: [len(p) for p in self.service.partitions[-2:]] == [2, 2])
        await self.service.until("ok")
        return self

    async def __aexit__(self, *exception):
        await self.collector.__aexit__(*exception)

    def reconfigure(self, tenants=None, **settings):
        self.deployment.configure(
            tenants=self.tenants | (tenants or {}), **self.settings | settings
        )

    async def reloading(self, change):
        """Make a change, and wait until each of the four processes has taken it up."""
        before = len(self.service.lines("config.reloaded"))
        change()
        await eventually(
            lambda: (
                len({line["pid"] for line in self.service.lines("config.reloaded")[before:]}) == 4
            )
        )

    def reloaded(self, tenants=None, **settings):
        return self.reloading(lambda: self.reconfigure(tenants, **settings))

    async def reports(self, check, *words):
        """The health report, once a check whose name ends so says one of these."""

        async def said():
            report = await self.service.health()
            texts = [text for name, text in report["checks"].items() if name.endswith(check)]
            return any(word in text for word in words for text in texts) and report

        return await eventually(said)

    def connect(self):
        return psycopg.AsyncConnection.connect(self.deployment.postgres)

    def using(self, credential=None):
        return ApiClient(self.deployment, credential)

    def key(self, tenant):
        return self.using(key_of(tenant))

    def role(self, role, tenant=None):
        return self.using(self.keys.token(role, tenant))
