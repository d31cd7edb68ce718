"""Normalising addresses, so that every spelling of one has the same suppression key."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

import phonenumbers
from email_validator import EmailNotValidError, validate_email
from email_validator.syntax import validate_email_domain_name, validate_email_local_part
from pydantic_core import Url

from schemas.errors import BadInput
from schemas.vocabulary import PHONE_CHANNELS, Channel

_PHONE_CHARACTERS = re.compile(r"\+?[\d\s()./\u2010-\u2015-]{3,40}|\(\+[\d\s().-]{3,40}")
# Contacts apps wrap copied numbers in direction marks, which nobody can see.
_INVISIBLE = re.compile(r"[\u200b-\u200f\u202a-\u202e\u2066-\u2069\ufeff]")
_MAX_EMAIL_BYTES = 254
# WhatsApp reports the number that an account was opened with, even after a country renumbers.
_RENUMBERINGS = (
    (r"\+521(\d{10})", r"+52\1"),  # Mexico dropped a 1.
    (r"\+55(\d\d)([6-9]\d{7})", r"+55\g<1>9\2"),  # Brazil added a 9.
    (r"\+549(\d{10})", r"+54\1"),  # Argentina's mobiles are written with a 9, and without.
    (r"\+54([1-8]\d{9})", r"+549\1"),
    (r"\+229(\d{8})", r"+22901\1"),  # Benin added 01.
    (r"\+225([04-9][0-3]\d{6})", r"+22501\1"),  # Côte d'Ivoire added each network's prefix.
    (r"\+225([04-9][4-6]\d{6})", r"+22505\1"),
    (r"\+225([04-9][7-9]\d{6})", r"+22507\1"),
)


class Address(NamedTuple):
    to: str  # What the provider is given.
    identity: str  # What suppression compares.
    name: str | None = None
    country: str | None = None
    destination: str | None = None  # The server behind it, where each address has its own.


def normalise(channel: Channel, text: str, region: str | None, field: str = "to") -> Address:
    text = text.strip()
    try:
        if channel is Channel.EMAIL:
            return _email(text)
        if channel in PHONE_CHANNELS:
            return _phone(text, region)
        if channel is Channel.WEBHOOK:
            return _url(text)
        return _token(text)
    except _Invalid as cause:
        raise BadInput("invalid_address", str(cause), field) from None


def likely_channel(text: str) -> Channel | None:
    """The kind of address that this is, if its form shows that."""
    if "://" in text:
        return Channel.WEBHOOK
    if "@" in text.strip()[1:]:
        return Channel.EMAIL
    return Channel.SMS if _PHONE_CHARACTERS.fullmatch(_INVISIBLE.sub("", text).strip()) else None


def channels_of(address: str) -> list[Channel]:
    """The channels that can reach a normalised address."""
    kind = likely_channel(address)
    if kind in PHONE_CHANNELS:
        return sorted(PHONE_CHANNELS)
    return [kind] if kind else [Channel.CHAT, Channel.PUSH]


def other_spellings(number: str) -> list[str]:
    """The number before or after its country's renumbering.

    Use it only on numbers that a provider reports: in a request, a missing digit may be a typo.
    """
    return [found.expand(new) for old, new in _RENUMBERINGS if (found := re.fullmatch(old, number))]


def email_domain(address: str) -> str:
    return address.rpartition("@")[2]


class _Invalid(Exception):
    """The libraries' own messages can quote the address, so they are never passed on."""


@lru_cache(maxsize=4096)
def _domain(name: str) -> str:
    return validate_email_domain_name(name, test_environment=True)["domain"]


def _email(text: str) -> Address:
    name = None
    try:
        if text.endswith(">"):
            parsed = validate_email(
                text, allow_display_name=True, check_deliverability=False, test_environment=True
            )
            text, name = parsed.normalized, parsed.display_name or None
        # The domain is most of the cost of checking, and domains repeat.
        local, _, domain = unicodedata.normalize("NFC", text).rpartition("@")
        address = f"{validate_email_local_part(local)['local_part']}@{_domain(domain)}"
    except EmailNotValidError:
        raise _Invalid("is not one email address, such as name@example.com") from None
    if len(address.encode()) > _MAX_EMAIL_BYTES:
        raise _Invalid(f"is longer than an email address may be ({_MAX_EMAIL_BYTES} bytes)")
    return Address(address, address.lower(), name)


def _phone(text: str, region: str | None) -> Address:
    text = _INVISIBLE.sub("", text).removeprefix("whatsapp:").strip()
    if not _PHONE_CHARACTERS.fullmatch(text):
        raise _Invalid("is not a phone number: it may hold only digits, spaces and + ( ) - . /")
    if region is None and "+" not in text:
        raise _Invalid("has no country code; start it with +, or set the tenant's `region`")
    try:
        number = phonenumbers.parse(text, region)
    except phonenumbers.NumberParseException:
        raise _Invalid("is not a phone number") from None
    country = phonenumbers.region_code_for_number(number)
    if not country or not phonenumbers.is_valid_number_for_region(number, country):
        raise _Invalid("is not a valid phone number in its country")
    e164 = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164)
    return Address(e164, e164, country=country)


def _url(text: str) -> Address:
    try:
        url = Url(text)
    except ValueError:
        raise _Invalid("is not a URL") from None
    if url.scheme not in ("http", "https") or not text.isprintable():
        raise _Invalid("must be an http or https URL")
    address = str(url).partition("#")[0]
    return Address(address, address, destination=address.partition("?")[0])


def _token(text: str) -> Address:
    if not text or not text.isprintable():
        raise _Invalid("must be one line of printable text")
    return Address(text, text)
