"""What tenants, categories and providers used to be called.

Stored rows keep the name that they were written with, so names are compared through this.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

OptionalName = TypeVar("OptionalName", str, str | None)


@dataclass(frozen=True, slots=True)
class Renames:
    """A name that it does not know stands for itself."""

    tenant_ids: Mapping[str, str]  # By any name.
    tenant_names: Mapping[str, str]  # By id.
    categories: Mapping[tuple[str, str | None], str]  # By tenant and former name.
    providers: Mapping[tuple[str, str | None], str]

    def tenant_id(self, name: str) -> str:
        return self.tenant_ids.get(name, name)

    def tenant_name(self, tenant: str) -> str:
        return self.tenant_names.get(tenant, tenant)

    def category(self, tenant: str, name: OptionalName) -> OptionalName:
        """Its present name."""
        return self.categories.get((tenant, name), name)

    def provider(self, tenant: str, name: OptionalName) -> OptionalName:
        """Its present name."""
        return self.providers.get((tenant, name), name)

    def category_names(self, tenant: str, name: str) -> list[str]:
        """Its present name, and then its former ones."""
        return _all_names(self.categories, tenant, name)

    def provider_names(self, tenant: str, name: str) -> list[str]:
        """Its present name, and then its former ones, oldest first."""
        return _all_names(self.providers, tenant, name)


def _all_names(renamed: Mapping[tuple[str, str | None], str], tenant: str, name: str) -> list[str]:
    present = renamed.get((tenant, name), name)
    former = [old for (owner, old), new in renamed.items() if (owner, new) == (tenant, present)]
    return [present, *filter(None, former)]
