import json
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from notify.http.console.captures import SAMPLE_MARK, TAIL_BYTES, newest_captures
from projections.dashboard import traffic
from projections.database import Database
from tests.api.site import ApiClient
from tests.harness import eventually, request

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_only_a_superadmin_learns_of_other_tenants(office):
    own = (await office.key("acme").get("/v2/console/me")).json
    root = (await office.role("superadmin").get("/v2/console/me")).json

    assert (own["tenants"], own["rights"]) == (["acme"], ["manage", "send", "view"])
    assert {"acme", "rival"} <= set(root["tenants"])


@pytest.mark.parametrize("span", ["1h", "6h", "24h", "7d"])
async def test_traffic_counts_each_of_the_tenants_deliveries_once(office, span):
    found = (await office.key("acme").get("/v2/console/traffic", range=span)).json
    buckets = found["buckets"]

    assert (len(buckets), found["complete"]) == (60, True)
    assert sum((Counter(b["statuses"]) for b in buckets), Counter()) == {"delivered": 4, "dead": 1}
    for bucket in buckets:
        if "delivered" in bucket["statuses"]:
            assert 0 < bucket["p50"] <= bucket["p95"]
        else:
            assert bucket["p50"] is None


async def test_counting_stops_at_its_budget_and_says_so(office):
    database, now = Database("main", office.deployment.postgres), datetime.now(UTC)

    enough = await traffic(database, "acme", timedelta(days=1), now, budget=5)
    short = await traffic(database, "acme", timedelta(days=1), now, budget=4)

    assert (enough.complete, len(enough.buckets)) == (True, 60)
    assert not short.complete and len(short.buckets) <= 2


async def test_an_open_breaker_shows_for_its_own_tenant_only(office):
    async def provider(tenant):
        return (await office.key(tenant).get("/v2/console/providers")).json["items"][0]

    async def failing():
        found = await provider("broken")
        return (found["breaker"], found["last_error"]) == ("open", "capture_failed")

    await office.deployment.produce(
        *(request(n, "new@example.com", tenant="broken") for n in range(2))
    )
    await eventually(failing)

    healthy = await provider("acme")
    assert (healthy["breaker"], healthy["delivered"], healthy["failed"]) == ("closed", 4, 1)


async def test_rejections_are_paged_and_only_a_superadmin_sees_strays(office):
    pages = await office.key("acme").pages("/v2/console/rejections", limit=2)
    everyones = await office.role("superadmin").get("/v2/admin/console/rejections")

    assert [len(page) for page in pages] == [2, 1]
    keys = {row["idempotency_key"] for page in pages for row in page}
    assert keys == {"typo-0", "typo-1", "typo-2"}
    assert "unknown_tenant" in {row["code"] for row in everyones.json["items"]}


async def test_lists_are_paged_newest_first(office):
    pages = await office.key("acme").pages("/v2/console/lists", limit=1)

    assert [[row["key"] for row in page] for page in pages] == [["summer-news"], ["spring-news"]]
    assert await office.key("rival").pages("/v2/console/lists") == [[]]


async def test_tenants_that_share_a_capture_file_see_only_their_own(office):
    path = "/v2/console/captures"

    theirs = (await office.key("rival").get(path)).json["items"]

    assert [message["to"] for message in theirs] == ["theirs@example.com"]
    assert (await office.key("quiet").get(path)).json == {"capturing": False, "items": []}
    assert (await office.role("viewer", "rival").get(path)).problem == (403, "forbidden")


async def test_only_whole_lines_in_the_tail_of_a_capture_file_are_read(tmp_path):
    def line(body, **more):
        names = dict.fromkeys(("tenant", "provider", "provider_message_id", "channel", "to"), "x")
        return json.dumps({"at": datetime.now(UTC).isoformat(), "body": body, **names, **more})

    path, sample = tmp_path / "captured.jsonl", line("sample", metadata={SAMPLE_MARK: True})
    lines = [line("old"), line("x" * TAIL_BYTES), line("own"), sample, line("unfinished")[:-9]]
    path.write_text("\n".join(lines))

    def bodies(samples):
        found = newest_captures({path, tmp_path / "absent"}, "x", 9, samples=samples)
        return {message.body for message in found}

    assert (bodies(True), bodies(False)) == ({"own", "sample"}, {"own"})
    path.write_text(line("493817", subject="493817", data={"code": "493817"}, sensitive=True))
    [shown] = newest_captures({path}, "x", 9, samples=True)
    assert shown.sensitive and "493817" not in shown.model_dump_json(exclude={"at"})


async def test_the_files_need_no_credential_and_come_with_a_strict_policy(office):
    anyone = ApiClient(office.deployment)

    for path in ("/console", "/console/", "/console/app.js"):
        reply = await anyone.get(path)
        policy = reply.headers["Content-Security-Policy"]
        assert reply.status == 200 and "default-src 'none'" in policy and "unsafe" not in policy
    mail = await anyone.get("/console/mail.html")
    assert mail.headers["Content-Security-Policy"].endswith("sandbox allow-scripts")
    assert (await anyone.get("/console/..%2Ffiles.py")).problem == (404, "not_found")
