"""What we write, read back by the standard library's parser."""

from email import message_from_bytes, policy
from email.header import decode_header, make_header

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from providers.mail.mailbox import Mailbox, one_line, parties
from providers.mail.mime import compose
from schemas.content import Content
from schemas.vocabulary import Channel

AWKWARD = [
    'O\'Dea & <b>Sons</b>, "Ltd" \\ (x): y; z@z',
    "Żółć 请查收 🎉" * 30,
    "word " * 400 + "end",
    "x" * 3000,
    '"' * 590,
    "=?utf-8?b?QmNjOiBldmU=?=",
    "two  spaces",
]


def written(**fields):
    content = Content("acme", Channel.EMAIL, "noor@example.com", **fields)
    raw = compose(content, parties(content, Mailbox("hi@acme.example")), "<1@acme.example>")
    assert raw.isascii()
    assert all(len(n) <= 998 and not set(n) & set(b"\0\r\n") for n in raw.split(b"\r\n"))
    return raw.replace(b"\r\n", b"\n")


def read(**fields):
    return message_from_bytes(written(**fields), policy=policy.default)


@pytest.mark.parametrize("subject", AWKWARD, ids=range(len(AWKWARD)))
def test_a_subject_reads_as_it_was_written(subject):
    assert read(subject=subject)["Subject"] == subject


@pytest.mark.parametrize("name", AWKWARD, ids=range(len(AWKWARD)))
def test_a_name_reads_as_it_was_written_and_adds_no_address(name):
    [address] = read(to_name=name)["To"].addresses
    header = message_from_bytes(written(to_name=name))["To"]

    assert address.addr_spec == "noor@example.com"
    if header.startswith("=?"):
        # The newer parser puts a space between encoded words in a name, against RFC 2047.
        assert str(make_header(decode_header(header.rpartition("\n")[0]))) == name
    else:
        assert address.display_name == name


@pytest.mark.parametrize(
    ("sender", "name"),
    [("Acme, Inc. <a@b.example>", "Acme, Inc."), ('"A \\"B\\" <C>" <a@b.example>', 'A "B" <C>')],
)
def test_a_senders_name_may_be_quoted_or_not(sender, name):
    [address] = read(sender=sender)["From"].addresses

    assert (address.display_name, address.addr_spec) == (name, "a@b.example")


def test_line_breaks_cannot_start_a_header():
    text = "42\r\nBcc: eve@example.net"

    mail = read(subject=text, to_name=text, reply_to=f"{text} <help@acme.example>")

    assert mail["Bcc"] is None
    assert mail["Subject"] == "42 Bcc: eve@example.net"
    assert [each.addr_spec for each in mail["Reply-To"].addresses] == ["help@acme.example"]
    assert mail["Date"].datetime.utcoffset().total_seconds() == 0


def test_html_may_come_alone():
    assert read(html="<p>Hi</p>").get_content_type() == "text/html"


@settings(max_examples=60, deadline=None, database=None)
@given(st.text(min_size=1), st.text(min_size=1))
@example("s", "--=_notify--\r\n.\rtrailing \n\n" + "é" * 2000 + "\0 ")
def test_any_text_survives(subject, text):
    mail = read(subject=subject, body=text, html=text)

    expected = text.replace("\r\n", "\n").replace("\r", "\n")
    assert (mail["Subject"] or "") == one_line(subject)
    assert [(part.get_content_type(), part.get_content()) for part in mail.iter_parts()] == [
        ("text/plain", expected),
        ("text/html", expected),
    ]
