"""A callback that its provider has signed may still hold anything."""

import hmac
import json
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from random import Random

import pytest
from msgspec.structs import replace
from pydantic import SecretStr
from standardwebhooks import Webhook

from delivery.signals import consent_commands
from notify.testing.contract_receipts import verified
from notify.testing.rig import CALLBACK_URL, building
from providers.adapters.sandbox.webhooks import signing_key
from providers.base import BadCallback, NotYet
from providers.common.signatures import sign_webhook
from providers.http.forms import read_form
from schemas.commands import ApplyReceipt
from schemas.outcomes import Receipt
from schemas.vocabulary import Evidence
from tests.delivery.story import policy_with
from tests.properties.damage import assert_discreet, assert_storable, damage, damage_text
from tests.providers.rigs import RIGS

POLICY = policy_with()
AT, WHO, WHY = "2027-01-02T09:00:00Z", "quince@example.com", "550 5.1.1 No such user"
# Each gives sound events, from the one for a delivery, and a way to sign any value as an event.
PROVIDERS = {}


def provider(describe):
    PROVIDERS[describe.__name__] = describe


def as_form(value):
    fields = value if isinstance(value, dict) else {"x": value}
    return dict([str(t).encode(errors="replace").decode() for t in pair] for pair in fields.items())


@provider
def sendgrid(rig, sound):
    [event] = json.loads(sound.body)
    bounce = {"event": "bounce", "type": "bounce", "status": "5.1.1", "reason": WHY}
    changes = [bounce | {"bounce_classification": "Invalid Address"}, {"event": "spamreport"}]
    changes.append({"event": "dropped", "reason": "Unsubscribed Address"})
    return [event | c for c in changes], lambda e: rig.fake.callback(CALLBACK_URL, e).record()


@provider
def mailgun(rig, sound):
    event = json.loads(sound.body)["event-data"]
    status = {"message": WHY, "enhanced-code": "5.1.1"}
    failed = event | {"event": "failed", "severity": "permanent", "delivery-status": status}
    events = [event, failed | {"reason": "bounce"}, failed | {"reason": "suppress-complaint"}]
    return events, lambda e: rig.fake.callback(e).record()


@provider
def postmark(rig, sound):
    event = json.loads(sound.body)
    bounce = {"RecordType": "Bounce", "Type": "HardBounce", "TypeCode": 1, "ID": 7, "Details": WHY}
    change = {"RecordType": "SubscriptionChange", "SuppressSending": False, "Origin": "Recipient"}
    change |= {"SuppressionReason": "HardBounce", "ChangedAt": AT}
    events = [event | bounce | {"BouncedAt": AT}, event | change]
    return events, lambda e: replace(sound, body=json.dumps(e))


@provider
def resend(rig, sound):
    def sign(event):
        body, now = json.dumps(event), datetime.now(UTC)
        signature = Webhook(rig.fake.signing_secret).sign("id", now, body)
        headers = {"svix-id": "id", "svix-timestamp": str(int(now.timestamp()))}
        return replace(sound, body=body, headers=headers | {"svix-signature": signature})

    event = json.loads(sound.body)
    data = event["data"] | {"bounce": {"type": "Permanent", "subType": "General", "message": WHY}}
    return [event, event | {"type": "email.bounced", "data": data}], sign


@provider
def ses(rig, sound):
    event = json.loads(json.loads(sound.body)["Message"])
    people = [{"emailAddress": WHO, "status": "5.1.1", "diagnosticCode": WHY}]
    shared = {"timestamp": AT, "feedbackId": "f"}
    bounce = shared | {"bounceType": "Permanent", "bouncedRecipients": people}
    complaint = shared | {"complaintFeedbackType": "abuse", "complainedRecipients": people}
    events = [
        event | {"eventType": "Bounce", "bounce": bounce},
        event | {"eventType": "Complaint", "complaint": complaint},
    ]
    return events, lambda e: rig.fake.sign(Message=json.dumps(e)).record()


@provider
def twilio(rig, sound):
    form = dict(read_form(sound.body))
    stop = {"MessageSid": "SM1", "SmsStatus": "received", "From": f"whatsapp:{rig.to}"}
    events = [form | {"MessageStatus": "failed", "ErrorCode": "21610"}, stop | {"Body": "STOP"}]
    return events, lambda e: rig.fake.sign(sound.url, as_form(e)).record()


@provider
def vonage(rig, sound):
    form = {name: value for name, value in read_form(sound.body) if name != "sig"}
    stop = {"messageId": "1", "msisdn": form["msisdn"], "text": "STOP"}

    def sign(event):
        way = ("form", "query", "json")[len(str(event)) % 3]
        return rig.fake.sign(as_form(event), way).record()

    return [form | {"status": "failed", "err-code": "9"}, stop], sign


@provider
def meta(rig, sound):
    def sign(value):
        body = json.dumps({"entry": [{"changes": [{"value": value}]}]})
        digest = hmac.digest(rig.fake.app_secret.encode(), body.encode(), "sha256").hex()
        return replace(sound, body=body, headers={"x-hub-signature-256": f"sha256={digest}"})

    value = json.loads(sound.body)["entry"][0]["changes"][0]["value"]
    errors = [{"code": 131050, "title": WHY, "error_data": {"details": WHY}}]
    failed = value.pop("statuses")[0] | {"status": "failed", "errors": errors}
    stop = {"id": "wamid.1", "from": rig.to[1:], "timestamp": "1", "text": {"body": "STOP"}}
    return [value | {"statuses": [failed]}, value | {"messages": [stop]}], sign


@provider
def sandbox(rig, sound):
    def sign(event):
        body, key = json.dumps([event]), signing_key(SecretStr(rig.settings["secret"]), rig.site)
        return replace(sound, body=body, headers=sign_webhook([key], "id", body.encode()))

    [event] = json.loads(sound.body)
    return [event | {"status": "bounced", "dead_address": WHO}], sign


@asynccontextmanager
async def hearing(name):
    """An adapter, and a way to draw damaged callbacks for it."""
    async with RIGS[name]() as rig, building(rig.site) as build:
        adapter = build(rig.settings)
        await adapter.send(rig.message())
        sound = await rig.delivered()
        await verified(adapter, sound)
        events, sign = PROVIDERS[name](rig, sound)
        assert all(check(adapter, sign(event)) for event in events)

        def draw(random):
            if random.random() < 0.8:
                return sign(damage(random, random.choice(events))), True
            callback = sign(random.choice(events))
            part = random.choice(["url", "body", "headers"])
            whole = getattr(callback, part)
            if part == "headers":
                broken = {n: damage_text(random, value) for n, value in whole.items()}
            else:
                broken = damage_text(random, whole)
            return replace(callback, **{part: broken}), False

        yield adapter, draw


def check(adapter, callback, signed=True):
    try:
        adapter.verify(callback)
        events = adapter.parse(callback)
    except (BadCallback, NotYet) as refusal:
        assert not signed or "too many fields" in str(refusal)
        assert_discreet(repr(refusal))
        return []
    for item in events:
        if isinstance(item, Receipt):
            assert_storable(ApplyReceipt(None, "acme", "main", item, Evidence.RECEIPT))
        else:
            for command in consent_commands(item, "acme", "main", callback.received_at, POLICY):
                assert_storable(command)
    return events


@pytest.mark.parametrize("name", PROVIDERS)
async def test_a_damaged_callback_is_refused_or_gives_events_that_can_be_stored(name):
    random = Random(0)
    async with hearing(name) as (adapter, draw):
        heard = [check(adapter, *draw(random)) for _ in range(300)]

    assert any(heard)
