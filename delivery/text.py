"""Plain text: how many SMS segments it takes, and making it from HTML."""

import re
from html import unescape
from typing import NamedTuple

_GSM = frozenset(
    "@£$¥èéùìòÇ\nØø\rÅåΔ_ΦΓΛΩΠΨΣΘΞÆæßÉ !\"#¤%&'()*+,-./0123456789:;<=>?¡"
    "ABCDEFGHIJKLMNOPQRSTUVWXYZÄÖÑÜ§¿abcdefghijklmnopqrstuvwxyzäöñüà"
)
_GSM_EXTENDED = frozenset("\f^{}\\[~]|€")

_TAG = re.compile(r"<(/?)([a-zA-Z!][a-zA-Z0-9]*+)([^<>]*+)>")
_HREF = re.compile(r"""href\s{0,9}=\s{0,9}["']?(https?://[^"'\s]+)""", re.IGNORECASE)
_LONG_REFERENCE = re.compile(r"&#[0-9]{100,};?")  # `unescape` raises for thousands of digits.
_UNSEEN = frozenset({"script", "style", "title"})
_BREAKS = {"br": "\n", "li": "\n", "tr": "\n", "div": "\n", "td": " ", "th": " "} | dict.fromkeys(
    ("p", "h1", "h2", "h3", "h4", "table", "ul", "ol", "hr", "blockquote"), "\n\n"
)


class Segments(NamedTuple):
    encoding: str
    segments: int


def sms_segments(text: str) -> Segments:
    if set(text) <= _GSM | _GSM_EXTENDED:
        encoding, alone, joined = "GSM-7", 160, 153
        sizes = [1 + (character in _GSM_EXTENDED) for character in text]
    else:
        encoding, alone, joined = "UCS-2", 70, 67
        sizes = [1 + (ord(character) > 0xFFFF) for character in text]
    if sum(sizes) <= alone:
        return Segments(encoding, 1)
    segments, used = 1, 0
    for size in sizes:  # A character of two units is never split between segments.
        segments, used = (segments + 1, size) if used + size > joined else (segments, used + size)
    return Segments(encoding, segments)


def text_of_html(html: str) -> str:
    """For mail readers that show no HTML. `html.parser` would take ten times as long."""
    first, *rest = _TAG.split(html)
    pieces, link, hidden = [first], "", False
    for closing, name, attributes, text in zip(*[iter(rest)] * 4, strict=True):
        name = name.lower()
        if name in _UNSEEN:
            hidden = not closing
        elif name == "a" and closing:
            pieces.append(link)
            link = ""
        elif name == "a" and (href := _HREF.search(attributes)):
            link = f" ({href[1]})"
        elif not (closing and name in ("li", "tr")):
            pieces.append(_BREAKS.get(name, ""))
        if not hidden:
            pieces.append(text.replace("\n", " "))
    whole = unescape(_LONG_REFERENCE.sub("\ufffd", "".join(pieces)))
    lines = (" ".join(line.split()) for line in whole.split("\n"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()
