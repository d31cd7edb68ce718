"""Which changes of names are refused, and where a tenant that has left is placed."""

from pathlib import Path

import pytest
import yaml

from configuration.file import parse_config
from configuration.name_check import NameCheck, Subject
from configuration.removals import UndeclaredRemoval, check_removals
from configuration.setup import build_setup
from configuration.tenant_history import fingerprint
from projections.database import Databases
from projections.placement import DatabaseTenants, Placement
from schemas.errors import NotifyError
from tests.cli.test_tenant_history import SANDBOX, after

TEXT = {"type": "sandbox", "receipts": True, "secret": "a secret for the tests"}
OPTIONAL = {"optional": True}


def file(tenants, **settings):
    document = {"hash_key": "k", "dbpools": {"main": "postgresql://127.0.0.1/main"}}
    document["kafka"] = {"bootstrap": "127.0.0.1:0"}  # Nothing can listen there.
    document["tenants"] = {name: SANDBOX | tenant for name, tenant in tenants.items()}
    return build_setup(parse_config(yaml.safe_dump(document | settings).encode(), "test", Path()))


def check(*files):
    """Of the last file, once the deployment has run with the others."""
    *earlier, last = files
    return NameCheck(last, after(*earlier), {fingerprint(each) for each in earlier})


def refusal(*files, consent=()):
    found = check(*files)
    return "\n".join(found.conflicts({*consent}) or found.refusals({*consent}, has_sent=True))


def tenant(name):
    return Subject("tenant", name, name)


OLD = file({"acme": {"providers": {"text": TEXT}, "categories": {"news": OPTIONAL}}})
GROWN = file(
    {
        "acme": {
            "providers": {"text": TEXT, "spare": TEXT},
            "routes": {"sms": ["text", "spare"]},
            "categories": {"news": OPTIONAL, "tips": OPTIONAL},
        },
        "beta": {},
    }
)
RENAMED = file(
    {
        "shop": {
            "formerly": ["acme"],
            "providers": {"sms": TEXT | {"formerly": ["text"]}},
            "categories": {"updates": OPTIONAL | {"formerly": ["news"]}},
        }
    }
)


def test_an_earlier_file_starts_though_it_lacks_what_was_added():
    consent = [tenant("beta"), Subject("category", "acme", "tips")]
    consent.append(Subject("provider", "acme", "spare"))

    assert not refusal(OLD, GROWN, OLD, consent=consent)
    assert len(refusal(GROWN, OLD, consent=consent).splitlines()) == 3


@pytest.mark.parametrize(
    "held",
    [
        Subject("category", "acme", "updates"),
        Subject("provider", "acme", "sms"),
        Subject("provider", None, "sms"),
    ],
)
def test_an_earlier_file_is_refused_only_for_consent_that_it_would_ignore(held):
    assert not refusal(OLD, RENAMED, OLD, consent=[tenant("acme")])
    assert f"{held.name}: has gone" in refusal(OLD, RENAMED, OLD, consent=[held])


def test_orphans_are_named_until_they_are_declared():
    consent, shop = {tenant("acme")}, file({"shop": {}})

    assert check(shop).orphans(consent) and check(shop, shop).orphans(consent)
    for mended in (RENAMED, file({"shop": {}}, retired_tenants=["acme"])):
        assert not check(mended).orphans(consent) and not refusal(mended, consent=consent)


def test_a_rename_that_is_declared_too_late_gets_advice_that_works():
    shop, consent = file({"shop": {}}), [tenant("acme"), tenant("shop")]

    assert "cannot be merged" in refusal(shop, RENAMED, consent=consent)
    assert not refusal(shop, file({"acme": {}}, retired_tenants=["shop"]), consent=consent)
    assert not refusal(shop, file({"shop": {}}, retired_tenants=["acme"]), consent=consent)


def test_two_tenants_are_never_merged():
    both, merged = file({"a": {}, "g": {}}), {"shop": {"formerly": ["a", "g"]}}

    assert "g has been a tenant apart from a" in refusal(both, file(merged))
    assert "g has been a tenant apart from a" in refusal(file(merged), consent=[tenant("g")])
    assert "g is still in use" in refusal(both, file(merged, retired_tenants=["g"]))


def test_dropping_a_later_former_name_is_a_removal():
    before, dropped = file({"shop": {"formerly": ["a", "b"]}}), {"shop": {"formerly": ["a"]}}

    assert "tenants.b: has gone" in refusal(before, file(dropped))
    assert not refusal(before, file(dropped, retired_tenants=["b"]))


async def test_a_reload_that_adds_a_plain_category_needs_no_kafka():
    before, added = (file({"acme": {"categories": each}}) for each in ({}, {"receipts": {}}))

    assert await check_removals(added, record=True, replacing=before) == []
    retired = {"retired_categories": ["receipts"]}
    clash = file({"acme": retired | {"categories": {"receipts": {}}}})
    with pytest.raises(UndeclaredRemoval, match="receipts is still in use"):
        await check_removals(clash, record=True, replacing=file({"acme": retired}))


def test_renaming_a_pool_moves_no_removed_tenant_away():
    renamed = file({"acme": {}}, dbpools={"primary": "postgresql://127.0.0.1/main"})
    placement = Placement(renamed.config, after(file({"acme": {}, "gone": {}}), renamed))

    tenants = DatabaseTenants(placement, "primary", {"acme", "gone"})

    assert not tenants.elsewhere and "gone" in tenants.with_history


def test_two_pools_cannot_name_one_database():
    pools = {"main": "postgresql://a@localhost/d", "own": "postgres://b:c@127.0.0.1:5432/d"}

    with pytest.raises(NotifyError, match=r"own: is the same database as dbpools\.main"):
        Databases(file({}, dbpools=pools, default={"dbpool": "main"}).config)


def test_the_shared_database_takes_no_rejection_of_a_tenant_retired_before_any_record():
    config = file({"acme": {}}, retired_tenants=["bank"]).config

    tenants = DatabaseTenants(Placement(config, {}), "main", set())

    assert tenants.takes_rejections_of("typo") and not tenants.takes_rejections_of("bank")


def test_a_removed_tenant_keeps_its_last_region():
    first, second = (file({"acme": {"region": region}}) for region in ("US", "GB"))

    assert Placement(GROWN.config, after(first, second, file({"beta": {}}))).region("acme") == "GB"
    assert Placement(GROWN.config, after(first, second, first)).region("acme") is None
