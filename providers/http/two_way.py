"""The base of providers whose inbound messages can be verified only with an optional secret."""

from typing import ClassVar, TypeVar

from providers.http.api import ApiProvider, ApiSettings


class TwoWaySettings(ApiSettings):
    replies: bool = True  # Whether recipients' replies, STOP among them, come to Notify.


TwoWaySettingsT = TypeVar("TwoWaySettingsT", bound=TwoWaySettings)


class TwoWayApi(ApiProvider[TwoWaySettingsT]):
    """Requires the secret that verifies inbound messages, unless `replies` is off."""

    replies_need: ClassVar[str]  # The setting that holds the secret.

    @property
    def stop_needs(self) -> str | None:
        missing = self.settings.replies and not getattr(self.settings, self.replies_need)
        return self.replies_need if missing else None
