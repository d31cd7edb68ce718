import psycopg

from tests.harness import request
from tests.harness.deployment import SANDBOX, Deployment

KEY = "a-key-that-is-long-enough-for-the-tests"
TABLE = "SELECT tenant, address, reason, scope, category, expires_at FROM suppression ORDER BY 1, 2"
EXPORT = "COPY suppression TO STDOUT CSV HEADER"
CONSENT = """tenant,to,channel,reason,category,expires_at
acme,ada@example.com,email,preference,news,
acme,+14155550123,sms,opt_out,,
acme,+14155550123,sms,opt_out,,2099-01-01T00:00:00Z
acme,a-device,push,dead_endpoint,,
acme,bo@example.com,,manual,customers,2099-01-01T00:00:00.5+02:00
acme,cy@example.com,,manual,,2021-01-01T00:00:00Z
other,di@example.com,,complaint,,
"""


async def restore(deployment, file):
    # No category is declared, as after an edit that removed them.
    await deployment.up(SANDBOX | {"api_keys": [KEY]}, tenants={"other": SANDBOX})
    report = await deployment.cli_json("suppress", "import", file, "--tenant", "acme")
    await deployment.cli("suppress", "import", file, "--tenant", "other")
    return report, await deployment.rows(5, TABLE)


async def test_an_export_of_the_table_restores_consent_as_it_was(deployment, tmp_path):
    file, folder = tmp_path / "consent.csv", tmp_path / "lost"
    file.write_text(CONSENT)
    folder.mkdir()
    async with Deployment(deployment.endpoints, folder, forks=deployment.forks) as lost:
        report, before = await restore(lost, file)
        with (
            psycopg.connect(lost.postgres) as connection,
            connection.cursor().copy(EXPORT) as export,
        ):
            file.write_bytes(b"".join(export))

    _, after = await restore(deployment, file)

    assert report == {"added": 4, "already": 1, "expired": 1, "of_other_tenants": 1, "problems": []}
    assert after == before
    assert [(row["scope"], row["category"], bool(row["expires_at"])) for row in after] == [
        *(("sms", "", False), ("push", "", False), ("email", "news", False)),
        *(("all", "", True), ("all", "", False)),
    ]
    await deployment.let_consent_spread()
    await deployment.produce(*(request(name, category=name) for name in ("news", "reset")))
    answers = await deployment.answers(2)
    assert (answers["news"]["status"], answers["reset"]["status"]) == ("suppressed", "delivered")

    url, key = f"{deployment.url}/v2/preferences", {"Authorization": f"Bearer {KEY}"}
    for category, status in (("nwes", 422), ("news", 200)):
        change = {"to": "ada@example.com", "category": category, "subscribed": True}
        assert (await deployment.http.put(url, json=change, headers=key)).status == status
    await deployment.rows(4, TABLE)
