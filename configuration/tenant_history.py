"""What a deployment has been configured with, tenant by tenant. No I/O."""

from collections.abc import Callable, Mapping
from hashlib import sha256
from typing import Any

import msgspec
from msgspec.structs import astuple, replace

from configuration.setup import Setup
from providers.base import Provider
from schemas.vocabulary import Record


class Entry(Record):
    """One name. It is never deleted, so that records written at the same moment can be merged."""

    version: int = 0  # Of two entries, the higher stands.
    present: bool = True
    # A category that has been optional, or a provider that has taken callbacks.
    takes_consent: bool = False
    type: str = ""  # A provider's.
    aliases: tuple[str, ...] = ()  # The other names that the same category or provider has had.


Entries = dict[str, Entry]


class TenantHistory(Record):
    """Every name that one tenant, its categories, providers and dbpools have had."""

    names: Entries = {}
    categories: Entries = {}
    providers: Entries = {}
    dbpools: Entries = {}  # Present for as long as it may hold the tenant's rows.
    regions: Entries = {}

    @property
    def present(self) -> bool:
        return bool(present(self.names))

    @property
    def dbpool(self) -> str | None:
        """The last one that it had, unless processes have disagreed about that."""
        held = present(self.dbpools)
        newest = max((entry.version for entry in self.dbpools.values()), default=0)
        last = [name for name, entry in held.items() if entry.version == newest]
        return last[0] if len(last) == 1 else None

    @property
    def region(self) -> str | None:
        """The last one that it had, unless processes have disagreed about that."""
        held = list(present(self.regions))
        return held[0] if len(held) == 1 else None

    def merged(self, other: "TenantHistory") -> "TenantHistory":
        return TenantHistory(*map(_merged, astuple(self), astuple(other)))


Tenants = Mapping[str, TenantHistory]  # By id.
_NOTHING = TenantHistory()


def present(entries: Entries) -> Entries:
    return {name: entry for name, entry in entries.items() if entry.present}


def describe(setup: Setup) -> dict[str, TenantHistory]:
    """What one configuration has. Former names count, since rows are stored under them."""
    config, renames = setup.config, setup.policy.renames
    described = {}
    for tenant_id, tenant in config.tenants.items():
        adapters = {name: setup.providers[tenant_id, name] for name in tenant.providers}
        described[tenant_id] = TenantHistory(
            names=dict.fromkeys((*tenant.formerly, renames.tenant_name(tenant_id)), Entry()),
            categories={
                each: Entry(takes_consent=category.optional, aliases=aliases)
                for name, category in tenant.categories.items()
                for each, aliases in _with_aliases([name, *category.formerly])
            },
            providers={
                each: Entry(
                    takes_consent=_takes_callbacks(adapter),
                    type=adapter.settings.type,
                    aliases=aliases,
                )
                for name, adapter in adapters.items()
                for each, aliases in _with_aliases(renames.provider_names(tenant_id, name))
            },
            dbpools={config.dbpool_of(tenant_id): Entry()},
            regions={tenant.region: Entry()} if tenant.region else {},
        )
    return described


def fingerprint(setup: Setup) -> str:
    """The same for two configurations that differ in nothing that consent or erasure needs."""
    config = setup.config
    retired = {n: (t.retired_categories, t.retired_providers) for n, t in config.tenants.items()}
    tenants = {
        name: replace(t, categories={n: e for n, e in t.categories.items() if e.takes_consent})
        for name, t in describe(setup).items()
    }
    described = [tenants, config.retired_tenants, retired]
    return sha256(msgspec.json.encode(described, order="sorted")).hexdigest()[:16]


def updated(
    held: Tenants, now: Tenants, before: Tenants, *, may_be_behind: bool
) -> dict[str, TenantHistory]:
    """The history once `now` is in force. `before` is what this process had, if it is reloading.

    A process that may be behind adds names, but removes only those that it has itself seen go.
    """
    histories = {}
    for tenant in {*held, *now}:
        old, new, seen = (each.get(tenant, _NOTHING) for each in (held, now, before))

        def may_remove(had: Entries) -> Callable[[str], bool]:
            return lambda name: not may_be_behind or name in had

        history = replace(old, names=_updated(old.names, new.names, may_remove(seen.names)))
        if tenant in now:
            history = replace(
                history,
                categories=_updated(old.categories, new.categories, may_remove(seen.categories)),
                providers=_updated(old.providers, new.providers, may_remove(seen.providers)),
                regions=_updated(old.regions, new.regions, may_remove(seen.regions)),
            )
        if dbpool := new.dbpool or seen.dbpool:
            history = _with_dbpool(history, dbpool, certain=not may_be_behind or tenant in before)
        histories[tenant] = history
    return histories


def without_dbpool(history: TenantHistory, dbpool: str) -> TenantHistory:
    if dbpool not in present(history.dbpools):
        return history
    forgotten = Entry(history.dbpools[dbpool].version + 1, present=False)
    after = replace(history, dbpools=history.dbpools | {dbpool: forgotten})
    last = history.dbpool
    return _with_dbpool(after, last, certain=True) if last and last != dbpool else after


def _with_aliases(names: list[str]) -> list[tuple[str, tuple[str, ...]]]:
    return [(name, tuple(sorted(set(names) - {name}))) for name in names]


def _updated(held: Entries, now: Entries, may_remove: Callable[[str], bool]) -> Entries:
    entries = now | held
    for name, old in held.items():
        if new := now.get(name):
            wanted = replace(
                new,
                version=old.version,
                takes_consent=old.takes_consent or new.takes_consent,
                aliases=tuple(sorted({*old.aliases, *new.aliases})),
            )
        else:
            wanted = replace(old, present=False) if may_remove(name) else old
        if wanted != old:
            entries[name] = replace(wanted, version=old.version + 1)
    return entries


def _with_dbpool(history: TenantHistory, dbpool: str, *, certain: bool) -> TenantHistory:
    """An older file looks like a move back. The two dbpools then tie, and neither is the last."""
    if history.dbpool == dbpool:
        return history
    newest = max((entry.version for entry in history.dbpools.values()), default=0)
    return replace(history, dbpools=history.dbpools | {dbpool: Entry(newest + certain)})


def _merged(one: Entries, other: Entries) -> Entries:
    both = {name: max(one[name], other[name], key=astuple) for name in one.keys() & other.keys()}
    return one | other | both


def _takes_callbacks(provider: Provider[Any]) -> bool:
    if type(provider).verify is Provider.verify:
        return False
    # With receipts switched off, a real provider still reports STOPs and bounces.
    return provider.capabilities.receipts or provider.settings.type != "sandbox"
