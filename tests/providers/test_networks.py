"""A table of addresses. Nothing here opens a socket."""

from ipaddress import ip_address, ip_network

from providers.common.networks import is_allowed

NOT_PUBLIC_V4 = [
    *("0.0.0.0", "0.1.2.3", "10.0.0.1", "100.64.0.1", "127.0.0.1", "127.255.0.9", "168.63.129.16"),
    *("169.254.0.7", "172.16.0.1", "192.0.0.192", "192.0.2.1", "192.88.99.1", "192.168.1.1"),
    *("198.18.0.1", "224.0.0.1", "240.0.0.1", "255.255.255.255"),
]
NOT_PUBLIC_V6 = [
    *("::", "::1", "::10.0.0.1", "::ffff:0:10.0.0.1", "64:ff9b:1::1", "100::1", "2001::1"),
    *(
        "2001:db8::1",
        "3fff::1",
        "fc00::1",
        "fd12::1",
        "fe80::1",
        "fe80::1%lo",
        "fec0::1",
        "ff0e::1",
    ),
]


def forms(ipv4):
    """The address itself, IPv4-mapped, through NAT64, and through 6to4."""
    digits = ip_address(ipv4).packed.hex()
    return [ipv4, f"::ffff:{ipv4}", f"64:ff9b::{ipv4}", f"2002:{digits[:4]}:{digits[4:]}::1"]


def allowed(addresses, *networks):
    networks = [ip_network(network) for network in networks]
    return [address for address in addresses if is_allowed(ip_address(address), networks)]


def test_no_form_of_a_private_address_is_allowed():
    assert allowed([form for ipv4 in NOT_PUBLIC_V4 for form in forms(ipv4)] + NOT_PUBLIC_V6) == []


def test_public_addresses_are_allowed():
    public = [*forms("93.184.215.14"), "172.32.0.1", "2606:2800::1"]

    assert allowed(public) == public


def test_allow_networks_opens_only_what_it_lists():
    listed = [*forms("10.1.2.3"), "fd12::1"]
    others = ["10.2.0.1", "127.0.0.1", "fd13::1"]

    assert allowed(listed + others, "10.1.0.0/16", "fd12::/16") == listed
