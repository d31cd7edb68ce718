import subprocess
import sys

import pytest
from pydantic import ValidationError

from notify.testing.rig import SITE
from providers.base import Site
from providers.registry import build_provider
from schemas.errors import BadInput

NOWHERE = "http://127.0.0.1:9"  # Building connects to nothing.
WEBHOOK = {"type": "webhook", "secret": "whsec_" + "QUJD" * 8}
SMTP = {"type": "smtp", "host": "mail.test", "from": "a@acme.example"}
TWILIO = {"type": "twilio", "base_url": NOWHERE, "account_sid": "AC1", "auth_token": "t"}
META = {"type": "meta", "base_url": NOWHERE, "phone_number_id": "1", "access_token": "t"}
VONAGE = {"type": "vonage", "base_url": NOWHERE, "api_key": "k", "api_secret": "s", "from": "Acme"}
SENDGRID = {"type": "sendgrid", "base_url": NOWHERE, "api_key": "k", "from": "a@acme.example"}


@pytest.mark.parametrize(
    ("name", "hint"),
    [("Twillio", "did you mean twilio"), ("pigeon", "one of"), (None, "missing"), ([], "one of")],
)
def test_an_unknown_type_gets_a_hint(name, hint):
    with pytest.raises(BadInput, match=hint) as raised:
        build_provider({"type": name}, SITE)

    assert raised.value.field == "type"


@pytest.mark.parametrize(
    ("settings", "field"),
    [
        ({**WEBHOOK, "secret": "whsec_not base64 hunter2"}, "secret"),
        ({**WEBHOOK, "secret": "whsec_QUJD"}, "secret"),
        ({**WEBHOOK, "receipts": "true"}, "receipts"),
        ({**SMTP, "receipts": "true"}, "receipts"),
        ({**SMTP, "from": None}, "from"),
        ({**SMTP, "from": "a@acme.example, b@acme.example"}, "from"),
        ({**SMTP, "username": "u"}, "password"),
        ({**SMTP, "username": "u", "password": "hunter2", "tls": "none"}, "tls"),
        (TWILIO, "from"),
        (META, "app_secret"),
        ({**VONAGE, "receipts": "false"}, "signature_secret"),
        ({**SENDGRID, "receipts": "true"}, "receipts"),
        ({**SENDGRID, "verification_key": "hunter2"}, "verification_key"),
    ],
)
def test_unusable_settings_name_their_key(settings, field):
    with pytest.raises(BadInput) as raised:
        build_provider(settings, SITE)

    assert raised.value.field == field
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("settings", "field", "value"),
    [
        (WEBHOOK, "secret", []),
        (WEBHOOK, "allow_networks", ["intranet"]),
        (WEBHOOK, "ca_file", __file__),
        (SMTP, "ca_file", "no-such-file.pem"),
        (SMTP, "host", "smtp://mail.test:25"),
        (SMTP, "tls", "maybe"),
        (TWILIO, "account_sid", "AC1/../x"),
        (SENDGRID, "api_key", "hunter2\nX-Other: 1"),
        (SENDGRID, "base_url", "sendgrid.test"),
    ],
)
def test_malformed_values_name_their_key(settings, field, value):
    with pytest.raises(ValidationError) as raised:
        build_provider({**settings, field: value}, SITE)

    assert [error["loc"][0] for error in raised.value.errors()] == [field]
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("settings", [META, VONAGE])
def test_no_secret_is_asked_for_where_no_reply_can_come(settings):
    assert not build_provider({**settings, "replies": "false"}, SITE).stop_needs
    for url in (None, f"{NOWHERE}/v2/webhooks/acme/main"):
        assert build_provider(settings, Site("acme", "main", url)).stop_needs


def test_only_the_configured_adapter_is_imported():
    program = (
        "import sys; from providers.registry import provider_class; provider_class('webhook');"
        "print([name for name in ('aiosmtplib', 'cryptography') if name in sys.modules])"
    )

    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
