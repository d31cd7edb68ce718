"""Each way in which a provider passes on a person's no, from its adapter to the rules."""

import pytest

from delivery import signals
from notify.testing import CALLBACK_URL
from schemas.outcomes import ConsentSignal
from schemas.vocabulary import Channel, SuppressionReason
from tests.delivery.story import NOON, Story
from tests.delivery.test_cascades import POLICY
from tests.providers.rigs import RIGS


def suppressed_by(signal):
    return {c.address for c in signals.consent_commands(signal, "acme", "main", NOON, POLICY)}


@pytest.mark.parametrize(
    ("ours", "whatsapps"),
    [
        ("+525512345678", "5215512345678"),
        ("+5531988887777", "553188887777"),
        ("+541123456789", "5491123456789"),
        ("+5491123456789", "541123456789"),
        ("+2290195123456", "22995123456"),
        ("+2250708123456", "22508123456"),
        ("+2250545123456", "22545123456"),
        ("+2250102123456", "22502123456"),
    ],
)
async def test_a_stop_binds_the_number_as_we_write_it(build, twilio, ours, whatsapps):
    async with RIGS["meta"]() as rig:
        stop = {"id": "wamid.1", "from": whatsapps, "text": {"body": "STOP"}}
        [at_meta] = build(rig.settings).parse(rig.fake.callback(messages=[stop]).record())
    inbound = twilio.inbound(CALLBACK_URL, f"whatsapp:+{whatsapps}", "STOP")
    [at_twilio] = build(twilio.settings()).parse(inbound.record())

    assert Story(POLICY, to=ours, channel="whatsapp").to in suppressed_by(at_meta)
    assert suppressed_by(at_twilio) == suppressed_by(at_meta)


def test_a_bounce_suppresses_only_the_spelling_that_bounced():
    bounce = ConsentSignal(Channel.SMS, "+541123456789", SuppressionReason.HARD_BOUNCE, "1")

    assert suppressed_by(bounce) == {"+541123456789"}
