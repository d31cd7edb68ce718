import json
from email import message_from_bytes, policy

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sendgrid.helpers import mail

from notify.testing.rig import message
from providers.mail.mailbox import Mailbox, one_line, parties
from providers.mail.mime import compose
from schemas.content import Attachment
from schemas.vocabulary import Channel
from tests.providers.rigs import EMAIL, RIGS
from tests.providers.samples import EVERYTHING, INVOICE, INVOICE_TEXT, LOGO, LOGO_TEXT, UNSUBSCRIBE


def read(**fields):
    content = message(Channel.EMAIL, EMAIL, **fields).content
    raw = compose(content, parties(content, Mailbox("hi@acme.example")), "<1@acme.example>")
    assert raw.isascii()
    assert max(map(len, raw.split(b"\r\n"))) <= 998
    return message_from_bytes(raw.replace(b"\r\n", b"\n"), policy=policy.default)


@pytest.mark.parametrize("name", ["smtp", "ses", "mailgun"])
async def test_files_and_unsubscribe_headers_arrive_as_mime(build, name):
    async with RIGS[name]() as rig:
        await build(rig.settings).send(rig.message(**EVERYTHING))

    fields = rig.fake.accepted[0].fields
    parts = list((fields if name == "smtp" else fields["mail"]).walk())
    subtypes = " ".join(part.get_content_subtype() for part in parts)
    whole, *_, logo, invoice = parts
    assert subtypes == "mixed alternative plain related html png pdf"
    assert (logo["Content-ID"], logo.get_content()) == ("<logo>", LOGO.content)
    assert (invoice.get_filename(), invoice.get_content()) == (INVOICE.filename, INVOICE.content)
    assert {name: whole[name] for name in UNSUBSCRIBE} == UNSUBSCRIBE


@settings(max_examples=40, deadline=None, database=None)
@given(st.text(), st.text(), st.binary())
@example('a"; x=\r\nBcc: eve@example.net', "multipart/mixed", b"\r\n--=_mixed--\r\n")
@example("请查收 🎉'%" * 50, "a/b\r\nBcc: eve@example.net", b"")
def test_any_file_survives_and_adds_no_header(name, odd, data):
    [file] = read(attachments=(Attachment(name, odd, data, odd),)).iter_attachments()

    assert file.get_filename() == (one_line(name) or "attachment")
    assert file.get_payload(decode=True) == data
    assert all(header.startswith("Content-") for header in file)


def test_an_unsubscribe_url_stays_one_url():
    mail = read(unsubscribe_url="https://a.test/>\r\nBcc: eve@example.net/" + "x" * 2000)

    assert mail["Bcc"] is None
    assert mail["List-Unsubscribe"].startswith("<https://a.test/%3E%0D%0ABcc:%20eve")


async def test_sendgrid_gets_files_as_its_sdk_writes_them(build, sendgrid):
    await build(sendgrid.settings()).send(message(Channel.EMAIL, EMAIL, **EVERYTHING))

    assert sendgrid.accepted[0].fields["headers"] == UNSUBSCRIBE
    assert sendgrid.accepted[0].fields["attachments"] == [
        mail.Attachment(INVOICE_TEXT, INVOICE.filename, "application/pdf", "attachment").get(),
        mail.Attachment(LOGO_TEXT, "logo.png", "image/png", "inline", "logo").get(),
    ]


async def test_the_sandbox_captures_everything(build, tmp_path):
    sandbox = build({"type": "sandbox", "capture": str(tmp_path / "out")})

    await sandbox.send(message(Channel.EMAIL, EMAIL, markup=True, **EVERYTHING))

    line = json.loads((tmp_path / "out").read_text())
    assert [file["content"] for file in line["attachments"]] == [INVOICE_TEXT, LOGO_TEXT]
    assert (line["unsubscribe_url"], line["markup"]) == (EVERYTHING["unsubscribe_url"], True)
