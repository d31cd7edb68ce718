"""What a route's handler is given."""

from collections.abc import Mapping
from dataclasses import dataclass

from aiohttp import web

from configuration.setup import Setup
from notify.auth.access import Principal
from notify.client.client import Client
from notify.client.operations import Operations
from notify.http.credentials import Credentials
from notify.http.problems import HttpProblem
from notify.http.rate_limits import RateLimits
from notify.monitoring.status import Process
from projections.database import Database, Databases
from schemas.errors import BadInput


@dataclass(slots=True)
class Api:
    """What all requests share. A reload replaces its parts, so keep none beyond one request."""

    client: Client
    databases: Databases
    credentials: Credentials
    limits: RateLimits
    processes: Mapping[str, Process]
    labels: dict[str, str]


class ApiRequest:
    """An HTTP request with its caller and tenant, and the services that a handler needs."""

    __slots__ = ("_tenant", "api", "http", "principal")

    def __init__(self, api: Api, http: web.Request, principal: Principal) -> None:
        self.api, self.http, self.principal = api, http, principal
        self._tenant = principal.tenant

    @property
    def setup(self) -> Setup:
        return self.api.client.setup

    @property
    def tenant(self) -> str:
        """The credential's, or the one that a superadmin has named."""
        if self._tenant is None:
            raise BadInput("missing_field", "is required with a credential that has none", "tenant")
        return self._tenant

    @property
    def database(self) -> Database:
        return self.api.databases.of(self.tenant)

    @property
    def operations(self) -> Operations:
        return Operations(self.api.client, self.principal.actor)

    @property
    def limited_as(self) -> str:
        """The rate limit's key. A superadmin's has a colon, so it cannot match a tenant's name."""
        return self.principal.tenant or f"{self.principal.actor}:{self.http.remote}"

    def name_tenant(self, named: object) -> None:
        """Take note of a tenant that the request names, and refuse it if it is another's."""
        if isinstance(named, str):
            named = self.setup.policy.renames.tenant_id(named)
        if named is None or named == self._tenant:
            return
        if self._tenant is not None:
            raise HttpProblem(
                403, "wrong_tenant", "The request names a tenant that is not its own."
            )
        if not isinstance(named, str) or named not in self.setup.config.tenants:
            raise BadInput("unknown_tenant", "is not in the configuration", "tenant")
        self._tenant = named
