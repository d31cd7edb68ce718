import pytest
from msgspec.structs import replace

from notify.testing import Refuse
from providers.base import BadCallback, LookUpFailed, NotYet, Site
from schemas.outcomes import Fault, ReceiptStatus, Sent
from tests.fakes.ses import FakeSes
from tests.providers.rigs import EMAIL

TYPE = "ses"
LISTED = "OnAccountSuppressionList"


def bounce(kind, status):
    return {"bounceType": kind, "bouncedRecipients": [{"emailAddress": EMAIL, "status": status}]}


async def test_a_session_token_is_signed_and_never_stored(rig, build):
    async with FakeSes(session_token="quince" * 100) as ses:
        good = await build(ses.settings()).send(rig.message())
        bad = await build(ses.settings(secret_access_key="wrong")).send(rig.message())

    assert isinstance(good, Sent)
    assert (bad.fault, bad.code) == (Fault.PROVIDER, "InvalidSignatureException")
    assert "quince" not in repr(bad)


@pytest.mark.parametrize(
    ("kind", "details", "expected"),
    [
        ("Bounce", bounce("Permanent", "5.1.1"), ["bounced", f"hard_bounce {EMAIL}"]),
        ("Bounce", bounce("Permanent", "5.7.1"), ["undelivered"]),
        ("Bounce", bounce("Transient", None), ["undelivered"]),
        (
            "Complaint",
            {"complainedRecipients": [{"emailAddress": EMAIL}], "complaintSubType": LISTED},
            ["undelivered", f"complaint {EMAIL}"],
        ),
        ("Rendering Failure", {}, ["undelivered"]),
        ("DeliveryDelay", {}, ["deferred"]),
        ("Complaint", {"complaintFeedbackType": "not-spam"}, ["unknown"]),
        (
            "Complaint",
            {"complainedRecipients": [{"emailAddress": EMAIL}]},
            ["complained", f"complaint {EMAIL}"],
        ),
    ],
)
async def test_events_in_our_terms(rig, accepted, hear, kind, details, expected):
    assert await hear(rig.fake.callback(accepted, kind, **details)) == expected


async def test_another_tenants_event_is_ignored(rig, build, hear):
    await build(rig.settings, Site("globex.eu", "main", None)).send(rig.message())

    assert await hear(rig.fake.callback(rig.fake.accepted[0])) == []


async def test_a_look_up_reports_a_dead_address(rig, provider, accepted):
    rig.fake.report(accepted, "Bounce", BounceType="PERMANENT", BounceSubType="General")

    assert (await provider.look_up(accepted.id, "")).status is ReceiptStatus.BOUNCED


@pytest.mark.parametrize("version", ["1", "2"])
async def test_a_certificate_is_fetched_once_and_an_outage_only_delays(rig, provider, version):
    callback = rig.fake.sign(version, Subject="Amazon SES").record()
    rig.fake.look_up_refusal = Refuse(503)
    with pytest.raises(LookUpFailed):
        await provider.prepare(callback)
    with pytest.raises(NotYet):
        provider.verify(callback)
    rig.fake.look_up_refusal = None

    await provider.prepare(callback)
    await provider.prepare(callback)

    provider.verify(callback)
    assert rig.fake.requests == 2


async def test_only_our_topic_and_snss_own_certificates_lead_to_a_fetch(rig, provider, endpoint):
    own = rig.fake.url
    urls = (f"{endpoint.url}/sns/a.pem", f"{own}/sns/../a.pem", f"{own}/sns/a.pem?x=.pem", 7)
    changes = [{"TopicArn": "another"}, {"Timestamp": "2020-01-01T00:00:00Z"}]

    for change in changes + [{"SigningCertURL": url} for url in urls]:
        with pytest.raises(BadCallback):
            await provider.prepare(rig.fake.sign(**change).record())

    assert rig.fake.requests == endpoint.requests == 0


async def test_by_default_only_the_topics_own_region_is_believed(rig, build):
    provider = build({**rig.settings, "sns_url": None})
    with pytest.raises(NotYet):
        url = "https://sns.eu-west-1.amazonaws.com/a.pem"
        provider.verify(rig.fake.sign(SigningCertURL=url).record())
    with pytest.raises(BadCallback):
        provider.verify(rig.fake.sign().record())


async def test_a_certificate_that_does_not_exist_ends_the_wait(rig, hear):
    with pytest.raises(BadCallback, match="no such certificate"):
        await hear(rig.fake.sign(SigningCertURL=f"{rig.fake.url}/sns/made-up.pem"))


async def test_only_a_signed_subscription_is_confirmed_and_only_at_sns(rig, provider, endpoint):
    fields = {"Type": "SubscriptionConfirmation", "Token": "t&1", "SubscribeURL": endpoint.url}
    callback = rig.fake.sign(**fields).record()

    with pytest.raises(BadCallback):
        await provider.handshake(replace(callback, body=callback.body.replace("t&1", "t2")))
    assert await provider.handshake(callback) == ""
    assert (rig.fake.confirmed, endpoint.requests) == (["t&1"], 0)
