import asyncio
import sys
from pathlib import Path

import pytest

from notify.auth.access import Right
from notify.http.routes import API_ROUTES

pytestmark = pytest.mark.asyncio(loop_scope="session")
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance,response_headers_conformance"
)


async def test_every_route_is_described_with_its_security(site):
    paths = (await site.using().get("/openapi.json")).json["paths"]
    manual = (Path(__file__).parents[2] / "docs/http-api.md").read_text()

    for route in API_ROUTES:
        operation = paths[route.path][route.method.lower()]
        assert operation["summary"], route.path
        assert ("security" in operation) is (route.right is not Right.PUBLIC)
        assert route.path in manual or not route.path.startswith("/v2/")


async def test_generated_requests_get_only_the_answers_that_are_described(site, tmp_path):
    """As one tenant's operator, so that what it pauses and cancels is no other test's."""
    token = site.keys.token("operator", "fuzzed")
    process = await asyncio.create_subprocess_exec(
        Path(sys.executable).with_name("schemathesis"),
        *("run", f"{site.deployment.url}/openapi.json", "-H", f"Authorization: Bearer {token}"),
        *("--checks", CHECKS, "--phases", "fuzzing", "--mode", "all"),
        *("--seed", "7", "--max-examples", "8", "--generation-database", "none"),
        *("--suppress-health-check", "all", "--no-shrink", "--warnings", "off", "--no-color"),
        cwd=tmp_path,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output = (await process.communicate())[0].decode()

    assert process.returncode == 0, "\n".join(line[:200] for line in output.splitlines())
