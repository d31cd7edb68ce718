"""How the service was asked to run. Children get it over a socket, since it holds secrets."""

from schemas.vocabulary import Record

ROLES = ("api", "worker", "projector")


class Launch(Record):
    """The options of `notify run`."""

    config: str
    roles: tuple[str, ...] = ROLES
    workers: int = 1
    host: str = "127.0.0.1"
    port: int = 8080
    jwt_public_key: str | None = None
    svccert: str | None = None
    svckey: str | None = None
    rootcacert: str | None = None
    zerotrust: bool = False
    sid: str | None = None
    datacenter: str | None = None
    cluster: str | None = None
    config_url: str | None = None
    config_apikey: str | None = None
    servicediscovery_url: str | None = None
    servicediscovery_apikey: str | None = None
    advertise: str | None = None

    @property
    def labels(self) -> dict[str, str]:
        named = {"datacenter": self.datacenter, "cluster": self.cluster, "sid": self.sid}
        return {name: value for name, value in named.items() if value}

    @property
    def site(self) -> str:
        parts = (self.datacenter, self.cluster, self.sid)
        return "/".join(part or "" for part in parts) if any(parts) else ""
