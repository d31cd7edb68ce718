"""What one tenant's or one operator's commands must not reach."""

from delivery.identity import notification_id
from schemas.consent import Switch
from schemas.vocabulary import Channel
from tests.api.site import ApiClient, Keys
from tests.harness import request

PHONE = "+14155550123"


async def test_explain_recounts_and_lifts_reach_no_further_than_asked(deployment, operator):
    keys = Keys(deployment.directory)
    await deployment.create()
    await deployment.start("--jwt_public_key", keys.public)
    tools, api = await operator(), ApiClient(deployment, keys.token("operator", "acme"))
    await tools.operations.pause(Switch(None, Channel.SMS), "Globex is spamming")
    await deployment.produce(request("dead", "fail@example.com"))
    await deployment.answers(1)
    await tools.caught_up()

    # Two operators count the same run. The first one's new run fails before the second confirms.
    named = {"ids": [notification_id("acme", "dead")]}
    count = (await api.post("/v2/redrive", named)).json
    by_time = named | {"until": count["until"], "confirm": True}
    assert (await api.post("/v2/redrive", by_time)).json["redriven"] == 1
    await deployment.answers(2)
    await tools.caught_up()
    # As if the second failure were stamped by a slow clock.
    by_run = by_time | {"until": "2999-01-01T00:00:00Z", "runs": count["runs"]}
    for confirmation in (by_time, by_run):
        second = (await api.post("/v2/redrive", confirmation)).json
        assert (second["redriven"], second["refused"]) == (0, {"stale": 1})
    fresh = {"runs": (await api.post("/v2/redrive", named)).json["runs"], "confirm": True}
    assert (await api.post("/v2/redrive", named | fresh)).json["redriven"] == 1

    await deployment.let_consent_spread()
    await deployment.produce(request("held", PHONE))
    await deployment.rows(2, "SELECT FROM delivery")
    told = (await api.get("/v2/explain", q="held")).text
    assert "held by a pause" in told and "Globex" not in told
    assert "Globex" in str(await tools.explain("held"))

    for entry in ({"reason": "manual"}, {"reason": "opt_out", "channel": "sms"}):
        await api.post("/v2/suppressions", {"to": PHONE} | entry)
    lifted = (await api.call("DELETE", "/v2/suppressions", to=PHONE)).json
    assert [(row["reason"], row["channel"]) for row in lifted["remaining"]] == [("opt_out", "sms")]
    await api.post("/v2/suppressions", {"to": PHONE, "reason": "opt_out"})
    said = await deployment.cli("suppress", "remove", PHONE, "--reason=opt_out")
    assert said.splitlines() == ["Lifted.", "Still suppressed: opt_out, on sms."]
    # As the console's button for that row asks.
    lifted = await api.call("DELETE", "/v2/suppressions", to=PHONE, reason="opt_out", channel="sms")
    assert lifted.json["remaining"] == []
