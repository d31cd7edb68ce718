import pytest

from tests.fakes import FakeTwilio


@pytest.fixture
async def twilio():
    async with FakeTwilio() as fake:
        yield fake
    assert not fake.violations
