"""Comparing a configuration's names with those that the deployment has had. No I/O."""

from collections.abc import Collection, Iterator, Set
from typing import Literal, NamedTuple

from configuration.setup import Setup
from configuration.tenant_history import Entries, Tenants, describe, fingerprint, present

_HELD = {
    "tenant": "it has opt-outs, suppressions or pauses in force",
    "category": "people have opted out of it",
    "provider": "it is paused",
}


class Subject(NamedTuple):
    """What consent can be stored under."""

    kind: Literal["tenant", "category", "provider"]
    tenant: str | None  # None for a provider that is paused for every tenant.
    name: str | None


class Removal(NamedTuple):
    subject: Subject
    # Why it is refused even if it holds no consent, once anything has been sent.
    suspicion: str | None = None
    # The file still sends for the same thing, under another of its names.
    renamed: bool = False

    def holds(self, consent: Set[Subject]) -> bool:
        return self.subject in consent or self.subject._replace(tenant=None) in consent


class NameCheck:
    """Finds what one configuration drops or reuses without saying so."""

    def __init__(self, setup: Setup, held: Tenants, fingerprints: Collection[str]) -> None:
        self._config, self._renames, self._held = setup.config, setup.policy.renames, held
        self.now = describe(setup)
        # The deployment has run with it, so this may be a restart during a rollout, or a rollback.
        self.known = fingerprint(setup) in fingerprints
        self.removals = list(self._removals())

    def conflicts(self, consent: Set[Subject]) -> list[str]:
        """Names that would stand for two things."""
        return [*self._retired_and_in_use(), *self._taken_from_others(consent)]

    @property
    def refusable(self) -> list[Removal]:
        """A known file sends nothing for what it lacks, unless it has that under another name."""
        if self.known:
            return [Removal(removal.subject) for removal in self.removals if removal.renamed]
        return self.removals

    def refusals(self, consent: Set[Subject], *, has_sent: bool) -> list[str]:
        causes = []
        for removal in self.refusable:
            if removal.suspicion and has_sent:
                causes.append(self._explained(removal.subject, removal.suspicion))
            elif removal.holds(consent):
                causes.append(self._explained(removal.subject, _HELD[removal.subject.kind]))
        return causes

    def orphans(self, consent: Set[Subject]) -> list[str]:
        """Consent under a name that the file neither has nor retires."""
        orphans = []
        for subject in consent:
            tenant = subject.tenant or ""
            settings = self._config.tenants.get(tenant)
            if subject.kind == "tenant":
                declared = (*self.now, *self._config.retired_tenants)
            elif settings is None:
                continue
            elif subject.kind == "category":
                declared = (*self.now[tenant].categories, *settings.retired_categories)
            else:
                declared = (*self.now[tenant].providers, *settings.retired_providers)
            if subject.name not in declared:
                orphans.append(self._explained(subject, _HELD[subject.kind]))
        return sorted(orphans)

    def _retired_and_in_use(self) -> Iterator[str]:
        for tenant, now in self.now.items():
            settings, path = self._config.tenants[tenant], self._path(tenant)
            for key, retired, in_use in (
                ("retired_tenants", self._config.retired_tenants, now.names),
                (f"{path}.retired_categories", settings.retired_categories, now.categories),
                (f"{path}.retired_providers", settings.retired_providers, now.providers),
            ):
                for name in sorted(in_use.keys() & retired):
                    yield f"{key}: {name} is still in use in {path}. Remove one or the other."

    def _taken_from_others(self, consent: Set[Subject]) -> Iterator[str]:
        owners = {name: tenant for tenant, held in self._held.items() for name in held.names}
        for tenant, now in self.now.items():
            own = self._held[tenant].names if tenant in self._held else {}
            for name in sorted(now.names.keys() - {tenant, *own}):
                if name in owners or Subject("tenant", name, name) in consent:
                    other = owners.get(name, name)
                    yield (
                        f"{self._path(tenant)}: {name} has been a tenant apart from {tenant}, and "
                        f"two tenants cannot be merged. To go on as {tenant}, do without the name "
                        f"{name}, and add {other} to `retired_tenants`. To go on as {other}, put "
                        f"{other} first in `formerly` or use it as the name, and retire {tenant}. "
                        "Import the suppressions of the one that you retire."
                    )

    def _removals(self) -> Iterator[Removal]:
        """Tenants go by id: a `formerly` that loses its first name makes another tenant."""
        had = {tenant for tenant, history in self._held.items() if history.present}
        arrived = [self._renames.tenant_name(tenant) for tenant in self.now if tenant not in had]
        retired = self._config.retired_tenants
        for tenant in sorted(had - self.now.keys()):
            if {tenant, *present(self._held[tenant].names)}.isdisjoint(retired):
                yield Removal(Subject("tenant", tenant, tenant), _beside(arrived))
        for tenant in sorted(self._held.keys() & self.now.keys()):
            for name in present(self._held[tenant].names):
                if name not in (*self.now[tenant].names, *retired):
                    suspicion = "requests and tokens may still name it"
                    yield Removal(Subject("tenant", tenant, name), suspicion)
            yield from self._removed_categories(tenant)
            yield from self._removed_providers(tenant)

    def _removed_categories(self, tenant: str) -> Iterator[Removal]:
        settings, now = self._config.tenants[tenant], self.now[tenant].categories
        held = present(self._held[tenant].categories)
        arrived = [
            name
            for name, category in settings.categories.items()
            if category.optional and held.keys().isdisjoint((name, *category.formerly))
        ]
        for name, entry in held.items():
            if entry.takes_consent and name not in (*now, *settings.retired_categories):
                subject = Subject("category", tenant, name)
                yield Removal(subject, _beside(arrived), _has_any(now, entry.aliases))

    def _removed_providers(self, tenant: str) -> Iterator[Removal]:
        settings, now = self._config.tenants[tenant], self.now[tenant].providers
        for name, entry in present(self._held[tenant].providers).items():
            alike = [each for each in settings.providers if now[each].type == entry.type]
            if alike and name not in (*now, *settings.retired_providers):
                suspicion = f"it took callbacks, and {alike[0]} is of the same type"
                yield Removal(
                    Subject("provider", tenant, name),
                    suspicion if entry.takes_consent else None,
                    _has_any(now, entry.aliases),
                )

    def _path(self, tenant: str) -> str:
        return f"tenants.{self._renames.tenant_name(tenant)}"

    def _explained(self, subject: Subject, reason: str) -> str:
        """With both remedies, since a refused reload reports only the cause."""
        kind, tenant, name = subject
        if kind == "tenant":
            path, retired = f"tenants.{name}", "retired_tenants"
            where = "first in" if name == tenant else "in"
        else:
            owner = self._path(tenant or "")
            section = "categories" if kind == "category" else "providers"
            path, retired, where = f"{owner}.{section}.{name}", f"{owner}.retired_{section}", "in"
        return (
            f"{path}: has gone, but {reason}. If it was renamed, put {name} {where} the new "
            f"{kind}'s `formerly`. If it is meant to go, add it to `{retired}`."
        )


def _has_any(entries: Entries, names: tuple[str, ...]) -> bool:
    return not entries.keys().isdisjoint(names)


def _beside(arrived: list[str]) -> str | None:
    return f"{arrived[0]} is new beside it" if arrived else None
