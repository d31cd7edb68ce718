"""How long each provider has gone without sending a receipt that it owes us."""

from streams.clock import Clock


class ReceiptSilence:
    """Times each provider from the first send that no receipt has followed."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._since: dict[tuple[str, str], float] = {}

    def sent(self, tenant: str, provider: str) -> None:
        self._since.setdefault((tenant, provider), self._clock.monotonic())

    def received(self, tenant: str, provider: str) -> None:
        self._since.pop((tenant, provider), None)

    def seconds(self, tenant: str, provider: str) -> float:
        now = self._clock.monotonic()
        return now - self._since.get((tenant, provider), now)
