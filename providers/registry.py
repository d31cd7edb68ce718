"""Builds a provider from its section of the configuration."""

from difflib import get_close_matches
from importlib.metadata import EntryPoint, entry_points
from inspect import isabstract
from pkgutil import resolve_name
from typing import Any, cast

from providers.base import Provider, Site
from schemas.errors import BadInput

PLUGIN_GROUP = "notify.providers"
# Named rather than imported, so that a process loads only the libraries it is configured to use.
PROVIDER_TYPES = {
    "apns": "providers.adapters.apns.send:Apns",
    "fcm": "providers.adapters.fcm.send:Fcm",
    "mailgun": "providers.adapters.mailgun.send:Mailgun",
    "meta": "providers.adapters.meta.send:Meta",
    "postmark": "providers.adapters.postmark.send:Postmark",
    "resend": "providers.adapters.resend.send:Resend",
    "sandbox": "providers.adapters.sandbox.send:Sandbox",
    "sendgrid": "providers.adapters.sendgrid.send:SendGrid",
    "ses": "providers.adapters.ses.send:Ses",
    "slack": "providers.adapters.slack.send:Slack",
    "smtp": "providers.adapters.smtp.send:Smtp",
    "twilio": "providers.adapters.twilio.send:Twilio",
    "vonage": "providers.adapters.vonage.send:Vonage",
    "webhook": "providers.adapters.webhook.send:Webhook",
}


def provider_class(type_name: object) -> type[Provider[Any]]:
    """One of ours or, failing that, one from an installed package."""
    if isinstance(type_name, str) and type_name in PROVIDER_TYPES:
        found: type[Provider[Any]] = resolve_name(PROVIDER_TYPES[type_name])
        return found
    plugins = entry_points(group=PLUGIN_GROUP)
    if named := [plugin for plugin in plugins if plugin.name == type_name]:
        return _plugin_class(named)
    known = sorted({*PROVIDER_TYPES, *plugins.names})
    close = get_close_matches(str(type_name).lower(), known, n=1)
    hint = f"did you mean {close[0]}?" if close else f"use one of {', '.join(known)}"
    cause = "missing" if type_name is None else "unknown provider type"
    raise BadInput("unknown_provider_type", f"{cause}; {hint}", "type")


def _plugin_class(named: list[EntryPoint]) -> type[Provider[Any]]:
    places = " and ".join(plugin.value for plugin in named)
    if len(named) > 1:
        raise BadInput("bad_plugin", f"{places} both claim this type; uninstall one", "type")
    try:
        found = named[0].load()
    except (ImportError, AttributeError) as error:
        raise BadInput("bad_plugin", f"{places} cannot be loaded: {error}", "type") from error
    is_provider = isinstance(found, type) and issubclass(found, Provider) and not isabstract(found)
    if not is_provider or not all(hasattr(found, name) for name in ("settings_model", "channels")):
        cause = f"{places} is not a Provider with settings_model, channels and send"
        raise BadInput("bad_plugin", cause, "type")
    return cast(type[Provider[Any]], found)


def build_provider(settings: dict[str, Any], site: Site) -> Provider[Any]:
    """Raises pydantic's `ValidationError`, or `BadInput`, with a key of `settings` as the field."""
    adapter = provider_class(settings.get("type"))
    provider = adapter(adapter.settings_model.model_validate(settings), site)
    if provider.settings.receipts and not provider.capabilities.receipts:
        # Every good send would wait for a receipt that cannot come, and end as a timeout.
        needs = " or ".join(adapter.receipts_need)
        cause = f"needs {needs}" if needs else "this provider gives none; remove the key"
        raise BadInput("no_receipts", cause, "receipts")
    # With no public `domain` no callback can arrive, so a local trial needs no secret.
    if provider.stop_needs and site.public:
        cause = "is needed to hear STOP; if no reply comes to Notify, write `replies: false`"
        raise BadInput("cannot_hear_stop", cause, provider.stop_needs)
    return provider
