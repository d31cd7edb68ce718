"""Refusing a configuration that would orphan consent, and recording one that would not."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from configuration.history_topic import read_history, write_history
from configuration.setup import Setup
from configuration.tenant_history import (
    Entries,
    TenantHistory,
    Tenants,
    describe,
    fingerprint,
    present,
    updated,
)
from configuration.traces import Subject, has_accepted_anything, subjects_with_consent
from schemas.errors import NotifyError
from streams.client.connection import explained

_HELD = {
    "tenant": "it has opt-outs, suppressions or pauses in force",
    "category": "people have opted out of it",
    "provider": "it is paused",
}
_MOST_SHOWN = 10


class UndeclaredRemoval(NotifyError):
    """Something that consent depends on has gone, and the configuration does not say how."""


class _Removal(NamedTuple):
    subject: Subject
    # Why it is refused even if it holds no consent, once anything has been sent.
    suspicion: str | None = None


async def check_removals(
    setup: Setup, *, record: bool, replacing: Setup | None = None
) -> list[str]:
    """Raises `UndeclaredRemoval`, or returns warnings. `replacing` is what a reload replaces."""
    config, ours = setup.config, fingerprint(setup)
    if replacing and fingerprint(replacing) == ours:
        return []  # So a key can be withdrawn while Kafka is down.
    history, now, warnings = await read_history(config), describe(setup), []
    with explained(config.kafka):
        if not history.fingerprints:
            # With no history, this may be the very file that 0.1.0 ran with, and it must start.
            warnings = _already_orphaned(setup, now, await subjects_with_consent(config))
        if removals := list(_undeclared(setup, history.tenants, now)):
            await _refuse_orphans(setup, removals)
    if record:
        before = describe(replacing) if replacing else {}
        wanted = updated(history.tenants, now, before, may_be_behind=ours in history.fingerprints)
        await write_history(config, history, wanted, ours)
    return warnings


async def _refuse_orphans(setup: Setup, removals: list[_Removal]) -> None:
    suspected = [(subject, suspicion) for subject, suspicion in removals if suspicion]
    refused = suspected if suspected and await has_accepted_anything(setup.config) else []
    if not refused:
        held = await subjects_with_consent(setup.config)
        refused = [
            (subject, _HELD[subject.kind])
            for subject, _ in removals
            if subject in held or subject._replace(tenant=None) in held
        ]
    if refused:
        causes = [_explained(setup, subject, reason) for subject, reason in refused]
        remedy = "See docs/changing-the-configuration.md."
        raise UndeclaredRemoval("\n".join(causes[:_MOST_SHOWN]), remedy)


def _undeclared(setup: Setup, held: Tenants, now: Tenants) -> Iterator[_Removal]:
    """Tenants go by id: a `formerly` that loses its first name makes another tenant."""
    known = {tenant for tenant, history in held.items() if history.present}
    arrived = [setup.policy.renames.tenant_name(tenant) for tenant in now if tenant not in known]
    for tenant in sorted(known - now.keys()):
        if held[tenant].names.keys().isdisjoint(setup.config.retired_tenants):
            yield _Removal(Subject("tenant", tenant, tenant), _beside(arrived))
    for tenant in sorted(held.keys() & now.keys()):
        yield from _undeclared_within(setup, tenant, held[tenant], now[tenant])


def _undeclared_within(
    setup: Setup, tenant: str, held: TenantHistory, now: TenantHistory
) -> Iterator[_Removal]:
    settings = setup.config.tenants[tenant]
    categories = present(held.categories)
    arrived = _new(
        settings.categories, categories, partial(setup.policy.renames.category_names, tenant)
    )
    for name, entry in categories.items():
        if entry.takes_consent and name not in (*now.categories, *settings.retired_categories):
            yield _Removal(Subject("category", tenant, name), _beside(arrived))
    for name, entry in present(held.providers).items():
        alike = [each for each in settings.providers if now.providers[each].type == entry.type]
        if alike and name not in (*now.providers, *settings.retired_providers):
            suspicion = f"it took callbacks, and {alike[0]} is of the same type"
            yield _Removal(
                Subject("provider", tenant, name), suspicion if entry.takes_consent else None
            )


def _new(names: Iterable[str], known: Entries, names_of: Callable[[str], list[str]]) -> list[str]:
    return [name for name in names if known.keys().isdisjoint(names_of(name))]


def _beside(arrived: list[str]) -> str | None:
    return f"{arrived[0]} is new beside it" if arrived else None


def _already_orphaned(setup: Setup, now: Tenants, held: set[Subject]) -> list[str]:
    orphans = []
    for subject in held:
        settings = setup.config.tenants.get(subject.tenant or "")
        if subject.kind == "tenant":
            declared = (*now, *setup.config.retired_tenants)
        elif settings is None:
            continue
        elif subject.kind == "category":
            declared = (*now[subject.tenant or ""].categories, *settings.retired_categories)
        else:
            declared = (*now[subject.tenant or ""].providers, *settings.retired_providers)
        if subject.name not in declared:
            orphans.append(_explained(setup, subject, _HELD[subject.kind]))
    return sorted(orphans)


def _explained(setup: Setup, subject: Subject, reason: str) -> str:
    """With both remedies, since a refused reload reports only the cause."""
    kind, tenant, name = subject
    if kind == "tenant":
        path, retired, where = f"tenants.{name}", "retired_tenants", "first in"
    else:
        owner = f"tenants.{setup.policy.renames.tenant_name(tenant or '')}"
        section = "categories" if kind == "category" else "providers"
        path, retired, where = f"{owner}.{section}.{name}", f"{owner}.retired_{section}", "in"
    return (
        f"{path}: has gone, but {reason}. If it was renamed, put {name} {where} the new "
        f"{kind}'s `formerly`. If it is meant to go, add it to `{retired}`."
    )
