"""The simulated configuration: a tenant for each way of learning what became of a message."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

from configuration.file import parse_config
from configuration.setup import build_setup
from delivery.templates import Templates
from schemas.outcomes import Capabilities
from tests.delivery.story import HOUR, IDEMPOTENT, MINUTE, NOON, PLAIN, RECEIPTS, SEARCHABLE

KINDS = {
    "plain": PLAIN,
    "receipts": RECEIPTS,
    "callbacks": Capabilities(receipts=True),
    "searchable": SEARCHABLE,
    "idempotent": IDEMPOTENT,
    "forgetful": Capabilities(idempotent_for=2 * MINUTE),
    "thorough": Capabilities(receipts=True, look_up_by_id=True, idempotent_for=HOUR),
}
ROUTES = {
    **{kind: [kind] for kind in KINDS},
    "failover": ["receipts", "forgetful", "plain"],
    "safe_first": ["thorough", "searchable"],
    "resender": ["receipts", "idempotent"],
}
KEY_WINDOW = 2 * HOUR
MAX_ATTEMPTS = 4
QUIET = {"start": "12:20", "end": "12:50"}
CATEGORIES = {
    "code": {"priority": "critical", "ttl": "2m", "sensitive": True},
    "news": {"priority": "bulk", "quiet_hours": QUIET, "optional": True},
    "offers": {"optional": True},
    "order": {},
}


@cache
def policy():
    tenants = {
        name: {
            "providers": {provider: {"type": "sandbox"} for provider in route},
            "routes": {"email": route, "sms": route},
            "categories": CATEGORIES,
            "on_doubt": "resend" if name == "resender" else "report",
        }
        for name, route in ROUTES.items()
    }
    for tenant in tenants.values():
        tenant["routes"] |= dict.fromkeys(("webhook", "push"), tenant["routes"]["sms"])
    document = {
        "hash_key": "key",
        "dbpools": {"main": "postgresql://"},
        "retention": {"idempotency": "2h", "content": "1h", "failed_content": "3h"},
        "retry": {"max_attempts": MAX_ATTEMPTS},
        "reconcile": {"every": "10m", "give_up": "40m"},
        "tenants": tenants,
    }
    built = build_setup(parse_config(json.dumps(document).encode(), "simulation", Path())).policy
    capabilities = {(name, kind): KINDS[kind] for name, route in ROUTES.items() for kind in route}
    return replace(built, capabilities=capabilities)


def edition(now):
    """The policy at this time. Its templates are reworded every minute."""
    return _with_templates(_wording(now))


def words_of(fields, now):
    """What a step must say if it is accepted now, worked out without the templates."""
    language = "fr" if fields.get("locale") == "fr-CI" else "en"
    name = fields.get("data", {}).get("name")
    return fields.get("body") or f"Secret {_wording(now)} {fields['channel']} {language} {name}"


def _wording(now):
    return ("old", "new")[(now - NOON) // MINUTE % 2]


@cache
def _with_templates(wording):
    sources = {}
    for channel in ("email", "sms"):
        sources |= {
            f"hello/{channel}.txt": f"Secret {wording} {channel} en {{{{ name }}}}",
            f"hello/fr/{channel}.txt": f"Secret {wording} {channel} fr {{{{ name }}}}",
            f"many/{channel}.txt": "{% for item in items %}{{ item.body }}\n\n{% endfor %}",
            f"broken/{channel}.txt": "{{ absent }}",
        }
    return replace(policy(), templates=dict.fromkeys(ROUTES, Templates(sources)))
