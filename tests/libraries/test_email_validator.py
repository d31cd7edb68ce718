"""We check an address's halves with email-validator's internal functions, to cache domains."""

import pytest
from email_validator import EmailNotValidError, validate_email

from delivery.addresses import _email, _Invalid


@pytest.mark.parametrize(
    "text", ["Ann+x@Example.COM", "zoë@bücher.de", "a@xn--bcher-kva.de", "a@b.test"]
)
def test_the_halves_are_normalised_as_the_public_function_does(text):
    public = validate_email(text, check_deliverability=False, test_environment=True)

    assert _email(text).to == public.normalized


@pytest.mark.parametrize(
    "text", ["@example.com", "a..b@example.com", "a b@example.com", "a@", "a@com", "a@-b.com"]
)
def test_the_halves_are_refused_as_the_public_function_does(text):
    with pytest.raises(EmailNotValidError):
        validate_email(text, check_deliverability=False, test_environment=True)
    with pytest.raises(_Invalid):
        _email(text)
