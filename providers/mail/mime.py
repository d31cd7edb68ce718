"""Writes an email's bytes.

The `email` package takes from 170 µs (legacy classes) to 760 µs for one message, and passes
through text that looks like an encoded word. So only its encoders and its date format are used.
"""

import re
from base64 import encodebytes
from binascii import b2a_base64, b2a_qp
from email.utils import formatdate, quote
from functools import lru_cache
from time import time
from urllib.parse import quote as percent_encode

from providers.mail.extras import attachments, unsubscribe_headers
from providers.mail.mailbox import Mailbox, Parties, one_line
from schemas.content import Attachment, Content

_LONGEST_PLAIN_HEADER = 600  # Leaves room for an address within SMTP's line of 998.
# 39 bytes keep a line under RFC 2047's 76 characters. A word never ends inside a character.
_ENCODED_WORD_BYTES = re.compile(rb".{1,39}(?![\x80-\xbf])", re.DOTALL)
_PLAIN_FILENAME = re.compile(r"[A-Za-z0-9_.,()+ -]{1,200}")
_FILENAME_CHARACTERS_PER_LINE = 20
_LONGEST_LINE = 900


def compose(content: Content, parties: Parties, message_id: str) -> bytes:
    """The message with CRLF line ends, none longer than SMTP allows. Not yet dot-stuffed."""
    headers = [
        f"Date: {_date(int(time()))}",
        f"From: {_mailbox(parties.sender)}",
        f"To: {_mailbox(parties.to)}",
        f"Message-ID: {message_id}",
    ]
    if parties.reply_to:
        headers.append(f"Reply-To: {_mailbox(parties.reply_to)}")
    if subject := one_line(content.subject):
        headers.append(f"Subject: {subject if _is_plain(subject) else _encoded_words(subject)}")
    for name, value in unsubscribe_headers(content).items():
        # Readers ignore white space inside the brackets, so a very long URL may be folded.
        headers.append(f"{name}: " + "\r\n ".join(_pieces(value, _LONGEST_LINE)))
    headers.append("MIME-Version: 1.0\r\n")
    return "\r\n".join(headers).encode() + _body(content).removesuffix(b"\r\n") + b"\r\n"


@lru_cache(maxsize=1)
def _date(second: int) -> str:
    return formatdate(second, usegmt=True).replace("GMT", "+0000")


def _pieces(text: str, size: int) -> list[str]:
    return [text[start : start + size] for start in range(0, len(text), size)]


def _is_plain(text: str) -> bool:
    return text.isascii() and len(text) <= _LONGEST_PLAIN_HEADER and "=?" not in text


def _encoded_words(text: str) -> str:
    chunks = _ENCODED_WORD_BYTES.findall(text.encode())
    return "\r\n ".join(f"=?utf-8?b?{b2a_base64(c, newline=False).decode()}?=" for c in chunks)


def _mailbox(mailbox: Mailbox) -> str:
    if not mailbox.name:
        return mailbox.address
    if _is_plain(quoted := quote(mailbox.name)):
        return f'"{quoted}" <{mailbox.address}>'
    return f"{_encoded_words(mailbox.name)}\r\n <{mailbox.address}>"


def _body(content: Content) -> bytes:
    files = attachments(content)
    # Without HTML nothing can show an image, so it is attached like any other file.
    inline = [each for each in files if each.content_id and content.html]
    attached = [each for each in files if not (each.content_id and content.html)]
    texts = [_part(b"plain", content.body or "")] if content.body or not content.html else []
    if content.html:
        page = [_part(b"html", content.html), *(_file(each, "inline") for each in inline)]
        texts.append(_multipart(b"related", page, b'; type="text/html"'))
    whole = [_multipart(b"alternative", texts), *(_file(each, "attachment") for each in attached)]
    return _multipart(b"mixed", whole)


def _multipart(subtype: bytes, parts: list[bytes], parameters: bytes = b"") -> bytes:
    if len(parts) == 1:
        return parts[0]
    # Neither quoted-printable nor base64 can produce "=_", so no part can contain this.
    boundary = b"=_" + subtype
    head = b'Content-Type: multipart/%b; boundary="%b"%b\r\n' % (subtype, boundary, parameters)
    return (b"\r\n--" + boundary).join([head, *[b"\r\n" + part for part in parts], b"--\r\n"])


def _file(file: Attachment, disposition: str) -> bytes:
    head = (
        f"Content-Type: {file.content_type}\r\nContent-Transfer-Encoding: base64\r\n"
        f"Content-Disposition: {disposition};\r\n {_filename(file.filename)}\r\n"
    )
    if file.content_id:
        head += f"Content-ID: <{file.content_id}>\r\n"
    return f"{head}\r\n".encode() + encodebytes(file.content).replace(b"\n", b"\r\n")


def _filename(name: str) -> str:
    """As RFC 2231 has it, in pieces that never end inside a character."""
    if _PLAIN_FILENAME.fullmatch(name):
        return f'filename="{name}"'
    pieces = [percent_encode(each, "") for each in _pieces(name, _FILENAME_CHARACTERS_PER_LINE)]
    pieces[0] = f"utf-8''{pieces[0]}"
    if len(pieces) == 1:
        return f"filename*={pieces[0]}"
    return ";\r\n ".join(f"filename*{place}*={each}" for place, each in enumerate(pieces))


def _part(subtype: bytes, text: str) -> bytes:
    lines = text.encode().replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return b"Content-Type: text/%b; charset=utf-8\r\n%b\r\n\r\n%b" % (
        subtype,
        b"Content-Transfer-Encoding: quoted-printable",
        b2a_qp(lines).replace(b"\n", b"\r\n"),
    )
