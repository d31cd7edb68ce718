"""Serving the console's files. They hold no data, so they need no credential."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files

from aiohttp import web

from notify.auth.access import Right
from notify.http.problems import HttpProblem
from notify.http.request import ApiRequest
from notify.http.route import Routes

routes = Routes()
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_NOTHING = "default-src 'none'; base-uri 'none'; form-action 'none'"
# Trusted types make the browser refuse innerHTML and its kin, should anyone ever write one.
_CONSOLE_POLICY = (
    f"{_NOTHING}; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "frame-src 'self'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)


@routes.add("GET", "/console", Right.PUBLIC, None, answers={200: {"text/html": None}})
async def console(request: ApiRequest) -> web.Response:
    """The web console."""
    return _response("index.html")


@routes.add("GET", "/console/", Right.PUBLIC, None, answers={308: {}, 200: {"text/html": None}})
async def console_with_a_slash(request: ApiRequest) -> web.Response:
    """Leads to the web console."""
    return web.Response(status=308, headers={"Location": "../console"})


@routes.add(
    "GET", "/console/{name}", Right.PUBLIC, None, answers={200: dict.fromkeys(_TYPES.values())}
)
async def console_file(request: ApiRequest) -> web.Response:
    """One of the web console's files."""
    name = request.http.match_info["name"]
    if name not in _files():
        raise HttpProblem(404, "not_found", "The console has no such file.")
    return _response(name)


def _response(name: str) -> web.Response:
    body, policy = _files()[name]
    headers = {
        "Content-Security-Policy": policy,
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "no-referrer",
        "Cache-Control": "no-cache",
    }
    kind = _TYPES[name.rpartition(".")[2]]
    return web.Response(body=body, content_type=kind, charset="utf-8", headers=headers)


@cache
def _files() -> dict[str, tuple[bytes, str]]:
    """Each with its policy. A caller's name is only ever a key here, and never a path."""
    served = {
        file.name: (file.read_bytes(), _CONSOLE_POLICY)
        for file in (files("notify.http.console") / "static").iterdir()
        if file.name.rpartition(".")[2] in _TYPES
    }
    return served | {"mail.html": _mail_frame(served["mail.html"][0])}


def _mail_frame(page: bytes) -> tuple[bytes, str]:
    """Mail needs inline styles, so it has a page of its own, with no origin and no network."""
    script = page.partition(b"<script>")[2].partition(b"</script>")[0]
    digest = b64encode(sha256(script).digest()).decode()
    return page, (
        f"{_NOTHING}; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data:; "
        "frame-ancestors 'self'; sandbox allow-scripts"
    )
