"""A strict schema registry, after Confluent's REST API."""

import asyncio
import json
from base64 import b64encode
from collections import Counter

from aiohttp import web

MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"


def problem(code):
    body = {"error_code": code, "message": "No"}
    return web.json_response(body, status=int(str(code)[:3]), content_type=MEDIA_TYPE)


class FakeRegistry:
    """`fault` is None, "hang", or an HTTP status that a proxy in front answers with."""

    def __init__(self, login=None, tls=None):
        self.schemas, self.subjects, self.fetches = [], {}, Counter()
        self.fault, self.incompatible, self.asked = None, False, 0
        self._authorization = login and f"Basic {b64encode(login.encode()).decode()}"
        self._tls, self._closing = tls, asyncio.Event()

    async def __aenter__(self):
        app = web.Application(middlewares=[self._guard])
        app.router.add_get("/schemas/ids/{id}", self._by_id)
        app.router.add_get("/subjects/{subject}/versions/{version}", self._by_version)
        app.router.add_post("/subjects/{subject}", self._look_up)
        app.router.add_post("/subjects/{subject}/versions", self._register)
        self._runner = web.AppRunner(app)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        self.url = f"http{'s' if self._tls else ''}://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        self._closing.set()
        await self._runner.cleanup()

    def add(self, subject, schema, **details):
        entry = {"schema": json.dumps(schema), **details}
        if entry not in self.schemas:
            self.schemas.append(entry)
        schema_id = self.schemas.index(entry) + 1
        if schema_id not in self.subjects.setdefault(subject, []):
            self.subjects[subject].append(schema_id)
        return schema_id

    @web.middleware
    async def _guard(self, request, handler):
        self.asked += 1
        if self.fault == "hang":
            await self._closing.wait()
        if self.fault:
            return web.Response(status=503 if self.fault == "hang" else self.fault, text="No")
        if request.headers.get("Authorization") != self._authorization:
            return problem(401)
        if request.method == "POST" and request.content_type != MEDIA_TYPE:
            return problem(415)
        try:
            return await handler(request)
        except web.HTTPNotFound:
            return problem(404)

    async def _by_id(self, request):
        schema_id = int(request.match_info["id"])
        self.fetches[schema_id] += 1
        if not 0 < schema_id <= len(self.schemas):
            return problem(40403)
        return web.json_response(self.schemas[schema_id - 1], content_type=MEDIA_TYPE)

    async def _by_version(self, request):
        subject, version = request.match_info["subject"], int(request.match_info["version"])
        if not 0 < version <= len(self.subjects.get(subject, ())):
            return problem(40402)
        return self._version(subject, self.subjects[subject][version - 1])

    async def _look_up(self, request):
        subject, schema = request.match_info["subject"], (await request.json())["schema"]
        for schema_id in self.subjects.get(subject, ()):
            if json.loads(self.schemas[schema_id - 1]["schema"]) == json.loads(schema):
                return self._version(subject, schema_id)
        return problem(40403 if subject in self.subjects else 40401)

    async def _register(self, request):
        if self.incompatible:
            return problem(409)
        subject, schema = request.match_info["subject"], (await request.json())["schema"]
        return self._version(subject, self.add(subject, json.loads(schema)))

    def _version(self, subject, schema_id):
        version = self.subjects[subject].index(schema_id) + 1
        found = {"subject": subject, "id": schema_id, "version": version}
        return web.json_response(found | self.schemas[schema_id - 1], content_type=MEDIA_TYPE)
