"""What a release has stored must open, whole, in all later code. Samples are only ever added."""

from hashlib import sha256
from importlib.resources import files

import msgspec
import pytest

from delivery import identity
from tests.formats.forms import FORMS, stored, unsampled


def holds(whole, part):
    if isinstance(part, dict):
        return all(name in whole and holds(whole[name], item) for name, item in part.items())
    if isinstance(part, list):
        return len(whole) >= len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize("form", FORMS)
def test_every_stored_sample_opens_and_loses_nothing(form):
    decode = msgspec.json.Decoder(FORMS[form]).decode
    assert stored(form)
    for line in stored(form):
        written_back = msgspec.json.encode(decode(line))
        assert holds(msgspec.json.decode(written_back), msgspec.json.decode(line)), line


@pytest.mark.parametrize("form", FORMS)
def test_every_field_and_variant_has_a_sample(form):
    assert list(unsampled(form)) == [], "run: python -m tests.formats.forms"


def test_the_first_migration_is_never_edited():
    migration = files("projections") / "migrations" / "0001_initial.sql"
    digest = "1241aa7b50f3d21c997fbfa940b35e9c8dc02868b0526195000f4d068d1a3f95"
    assert sha256(migration.read_bytes()).hexdigest() == digest


def test_a_key_keeps_its_id_its_home_and_its_hashes():
    notification_id = identity.notification_id("acme", "order-1042")
    assert notification_id == "19fd90037f29a815b46aa8c4a0ea6eba"
    assert identity.home_partition(notification_id, 1000) == 578
    assert (
        identity.provider_key(notification_id, "g", 1)
        == "msg_19fd90037f29a815b46aa8c4a0ea6eba_g_1_0"
    )
    assert (
        identity.Hasher("secret").of("acme", "ada@example.com")
        == "e9b69fc732d33627aa0fa799fb978ebe"
    )
