import os
import ssl
from types import SimpleNamespace

import pytest
import trustme

from notify.testing.contract_receipts import verified
from notify.testing.rig import building
from schemas.outcomes import ConsentSignal
from tests.fakes import FakeEndpoint, FakeSendGrid, FakeSmtp, FakeTwilio
from tests.providers.rigs import RIGS


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    """Or providers' own SDKs would send to the machine's proxy what is meant for a fake."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
async def build():
    async with building() as build:
        yield build


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    """A private certificate authority: its `file`, and `server(*names)` contexts that it signed."""
    ca = trustme.CA()
    file = tmp_path_factory.mktemp("tls") / "ca.pem"
    ca.cert_pem.write_to_path(file)

    def server(*names):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        ca.issue_cert(*names).configure_cert(context)
        return context

    return SimpleNamespace(file=str(file), server=server)


@pytest.fixture
async def endpoint():
    async with FakeEndpoint() as fake:
        yield fake


@pytest.fixture
async def twilio():
    async with FakeTwilio() as fake:
        yield fake


@pytest.fixture
async def sendgrid():
    async with FakeSendGrid() as fake:
        yield fake


@pytest.fixture
async def smtp():
    async with FakeSmtp() as fake:
        yield fake


@pytest.fixture
async def rig(request):
    """The rig of the module's `TYPE`."""
    async with RIGS[request.module.TYPE]() as rig:
        yield rig


@pytest.fixture
def provider(rig, build):
    return build(rig.settings)


@pytest.fixture
async def accepted(rig, provider):
    """A message that the fake has taken."""
    await provider.send(rig.message())
    return rig.fake.accepted[0]


@pytest.fixture
def hear(provider):
    """Verifies and parses a callback: the receipts' statuses, and the consent signals."""

    async def hear(signed):
        await verified(provider, signed.record())
        events = provider.parse(signed.record())
        signals = [each for each in events if isinstance(each, ConsentSignal)]
        statuses = [each.status.value for each in events if each not in signals]
        return statuses + [f"{'lift ' * s.lifted}{s.reason} {s.address}" for s in signals]

    return hear
