"""Everything that is built from a configuration before any work starts."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from configuration.template_files import load_templates
from delivery.identity import Hasher
from delivery.links import Links
from delivery.policy import Policy
from delivery.routing import resolve_routes
from delivery.templates import Templates
from providers.base import Provider, Site
from providers.registry import build_provider
from schemas.config import Config
from schemas.errors import BadInput, NotifyError
from schemas.tenant import Rule
from schemas.validation import explain_settings
from schemas.vocabulary import Channel
from streams.topics import Topics

_REMEDY = "Correct the configuration. `notify generate` prints a commented example."


@dataclass(frozen=True, slots=True)
class Setup:
    """A configuration, with the policy, topic names and provider adapters built from it."""

    config: Config
    policy: Policy
    topics: Topics
    providers: dict[tuple[str, str], Provider[Any]]  # By tenant and name.
    template_files: list[Path]  # With their folders.

    async def close(self) -> None:
        await asyncio.gather(*(provider.close() for provider in self.providers.values()))


def build_setup(config: Config, site: str = "") -> Setup:
    providers, templates, template_files = {}, {}, []
    routes: dict[tuple[str, Channel], list[Rule]] = {}
    for tenant_name, tenant in config.tenants.items():
        served = {}
        for name, settings in tenant.providers.items():
            provider = providers[tenant_name, name] = _provider(config, tenant_name, name, settings)
            served[name] = provider.channels
        try:
            resolved = resolve_routes(tenant, served)
        except BadInput as bad:
            raise NotifyError(f"tenants.{tenant_name}.{bad.message}", _REMEDY) from None
        try:
            templates[tenant_name], paths = load_templates(tenant.templates)
        except BadInput as bad:
            cause = f"tenants.{tenant_name}.templates: {bad.message}"
            raise NotifyError(
                cause, "Correct it, and check with `notify template check`."
            ) from None
        template_files += paths
        routes |= {(tenant_name, channel): rules for channel, rules in resolved.items()}
    hasher = Hasher(config.hash_key.get_secret_value())
    policy = Policy(
        config=config,
        version=_version(config, templates, hasher),
        hasher=hasher,
        routes=routes,
        capabilities={key: provider.capabilities for key, provider in providers.items()},
        templates=templates,
        links=Links(config.hash_key.get_secret_value()),
        site=site,
    )
    return Setup(config, policy, Topics(config), providers, template_files)


def _provider(config: Config, tenant: str, name: str, settings: dict[str, Any]) -> Provider[Any]:
    path = f"tenants.{tenant}.providers.{name}"
    callback_url = config.domain and f"{config.domain}/v2/webhooks/{tenant}/{name}"
    try:
        return build_provider(settings, Site(tenant, name, callback_url))
    except ValidationError as error:
        raise NotifyError(explain_settings(error, path), _REMEDY) from None
    except BadInput as bad:
        raise NotifyError(f"{path}{'.' if bad.field else ': '}{bad.message}", _REMEDY) from None


def _version(config: Config, templates: dict[str, Templates], hasher: Hasher) -> str:
    """A hash of the rules, the same on every worker. It is keyed, since settings hold secrets."""
    rules = config.model_dump(exclude={"state_dir", "kafka", "redis", "dbpools"})
    for name, tenant in rules["tenants"].items():
        tenant["templates"] = templates[name].sources
    return hasher.digest(_canonical(rules).encode())[:8]


def _canonical(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_canonical(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple | set | frozenset):
        items = map(_canonical, value)
        return "[" + ",".join(items if isinstance(value, list | tuple) else sorted(items)) + "]"
    return str(value)
