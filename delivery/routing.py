"""Which providers may carry a message, and in what order."""

import math
from collections.abc import Mapping, Set
from hashlib import blake2b

from delivery.addresses import email_domain
from delivery.policy import Policy
from delivery.renames import Renames
from delivery.state import Notification
from schemas.errors import BadInput
from schemas.events import RequestSummary
from schemas.tenant import Rule, Tenant
from schemas.validation import suggestion
from schemas.vocabulary import Channel


def resolve_routes(tenant: Tenant, served: Mapping[str, Set[Channel]]) -> dict[Channel, list[Rule]]:
    """The tenant's routes, checked, with one added for each channel that has only one provider."""
    for channel, rules in tenant.routes.items():
        for name in (name for rule in rules for name in rule.use):
            if name not in served:
                cause = f"there is no provider named {name}{suggestion(name, served)}"
                raise BadInput("bad_route", cause, f"routes.{channel}")
            if channel not in served[name]:
                raise BadInput("bad_route", f"{name} cannot send {channel}", f"routes.{channel}")
    routes = dict(tenant.routes)
    # A sandbox answers `delivered` for what it discards. Beside a real provider, it must be named.
    real = [name for name in served if tenant.providers[name]["type"] != "sandbox"]
    routed = {name for rules in routes.values() for rule in rules for name in rule.use}
    for channel in (channel for channel in Channel if channel not in routes):
        able = [name for name in real or served if channel in served[name]]
        if len(able) == 1:
            routes[channel] = [Rule(use={able[0]: None})]
        elif not routed.issuperset(able):
            cause = f"is required, since several providers can send it: {', '.join(able)}"
            raise BadInput("bad_route", cause, f"routes.{channel}")
    return routes


def with_present_categories(rules: list[Rule], tenant: str, renames: Renames) -> list[Rule]:
    """A rule that still gives a category's former name goes on matching it."""

    def renamed(rule: Rule) -> Rule:
        names = frozenset(renames.category(tenant, name) for name in rule.when.category)
        return rule.model_copy(update={"when": rule.when.model_copy(update={"category": names})})

    return [renamed(rule) if rule.when.category else rule for rule in rules]


def matching_rule(
    rules: list[Rule], to: str, country: str | None, category: str | None
) -> int | None:
    for index, rule in enumerate(rules):
        when = rule.when
        if (
            (not when.country or country in when.country)
            and (not when.category or category in when.category)
            and (not when.domain or email_domain(to) in when.domain)
        ):
            return index
    return None


def rule_for(state: Notification, to: str, policy: Policy) -> int | None:
    """The number of the rule that matches it under today's configuration."""
    request = state.request
    rules = policy.routes.get((state.tenant, request.channel), [])
    category = policy.renames.category(state.tenant, request.category)
    return matching_rule(rules, to, request.country, category)


def possible_providers(step: RequestSummary, tenant: str, policy: Policy) -> list[str]:
    """For callers that lack its address. If the routes' conditions have changed, any rule's."""
    rules = policy.routes.get((tenant, step.channel), [])
    conditions = policy.route_conditions.get((tenant, step.channel))
    if conditions is None:  # The first rule takes everything.
        rules = rules[:1]
    elif conditions == step.conditions:
        rules = rules[step.rule : step.rule + 1]
    return list(dict.fromkeys(name for rule in rules for name in rule.use))


def route_for(state: Notification, to: str, policy: Policy) -> tuple[str, ...]:
    """Under today's configuration. Empty when it no longer has a route for this message."""
    index = rule_for(state, to, policy)
    if index is None:
        return ()
    weights = policy.routes[state.tenant, state.request.channel][index].use
    if not any(weights.values()):
        return tuple(weights)
    return tuple(sorted(weights, key=lambda name: _draw(state.id, name, weights[name])))


def candidates(state: Notification, route: tuple[str, ...]) -> tuple[str, ...]:
    """Those of the route that may take the next attempt."""
    if state.repeat_to:
        return (state.repeat_to,)
    if not state.tried and not state.refused:
        return route
    # If every provider left in the route has refused, try one again: its refusal ends the run.
    willing = tuple(name for name in route if name not in state.refused) or route
    return tuple(name for name in willing if name not in state.tried) or willing


def _draw(notification_id: str, provider: str, weight: float | None) -> float:
    """A weighted shuffle's sort key: each provider comes first in proportion to its weight."""
    if weight is None:
        return math.inf
    digest = blake2b(f"{notification_id}{provider}".encode(), digest_size=4).digest()
    return -math.log((int.from_bytes(digest) + 1) / 2**32) / weight
