"""Which IP addresses we may connect to for a URL that came in a request."""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")
# What `is_global` lets through, in at least one supported version of Python.
_NOT_PUBLIC = [
    ip_network(network)
    for network in (
        "168.63.129.16/32",  # Azure's host agent.
        "192.0.0.0/24",  # Protocol assignments.
        "192.88.99.0/24",  # 6to4 relays.
        "224.0.0.0/4",  # Multicast.
        "2001::/23",  # Protocol assignments, Teredo among them.
        "3fff::/20",  # Documentation.
    )
]


def is_allowed(address: Address, allow_networks: Sequence[Network]) -> bool:
    target = _carried_ipv4(address) or address
    if any(address in network or target in network for network in allow_networks):
        return True
    if target.version == 6 and target not in _GLOBAL_UNICAST:
        return False
    return target.is_global and not any(target in network for network in _NOT_PUBLIC)


def _carried_ipv4(address: Address) -> IPv4Address | None:
    """The IPv4 address at which a packet for this IPv6 address would arrive."""
    if isinstance(address, IPv4Address):
        return None
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"
