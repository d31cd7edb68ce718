"""The base of every provider that is reached through an HTTP API."""

from collections.abc import Awaitable, Mapping
from functools import cached_property
from typing import TypeVar
from urllib.parse import quote, urlencode

import msgspec

from providers.base import Concurrency, Provider, Site
from providers.http.client import HttpClient
from providers.http.forms import FORM_TYPE, encode_form
from providers.http.response import Result
from providers.http.settings import BaseUrl, HttpSettings
from providers.http.urls import locate

JSON_HEADERS = {"content-type": "application/json"}


class ApiSettings(HttpSettings):
    base_url: BaseUrl
    concurrency: Concurrency = 1024


ApiSettingsT = TypeVar("ApiSettingsT", bound=ApiSettings)


class ApiProvider(Provider[ApiSettingsT]):
    """A provider with an HTTP API. Each method makes one request, to a path under `base_url`."""

    def __init__(self, settings: ApiSettingsT, site: Site) -> None:
        super().__init__(settings, site)
        self.client = HttpClient(settings)

    def standing_headers(self) -> dict[str, str]:
        """Headers for every request, such as credentials. Called once, and cached."""
        return {}

    def post(
        self, path: str, body: bytes, headers: Mapping[str, str], deadline: float | None = None
    ) -> Awaitable[Result]:
        target = locate(self.settings.base_url + path)
        return self.client.request(target, {**self._cached_headers, **headers}, body, deadline)

    def post_json(self, path: str, value: object) -> Awaitable[Result]:
        return self.post(path, msgspec.json.encode(value), JSON_HEADERS)

    def post_form(self, path: str, form: Mapping[str, str]) -> Awaitable[Result]:
        return self.post(path, encode_form(form), {"content-type": FORM_TYPE})

    def get(self, path: str, query: Mapping[str, str] | None = None) -> Awaitable[Result]:
        if query:
            path += "?" + urlencode(query, quote_via=quote)
        return self.client.request(locate(self.settings.base_url + path), self._cached_headers)

    async def close(self) -> None:
        self.client.close()

    @cached_property
    def _cached_headers(self) -> dict[str, str]:
        return self.standing_headers()
