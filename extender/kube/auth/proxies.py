"""Chooses the HTTP proxy for a server by Go's rules, so that Berth takes the same route as kubectl."""

from collections.abc import Mapping
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from yarl import URL


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


def proxy_for(server: URL, environment: Mapping[str, str]) -> str | None:
    def setting(name: str) -> str:
        return environment.get(name.upper()) or environment.get(name, "")

    proxy = setting(f"{server.scheme}_proxy")
    host = server.raw_host or ""
    if not proxy or is_loopback(host):
        return None
    if any(_covers(entry.strip(), host, server.port) for entry in setting("no_proxy").lower().split(",")):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, host: str, port: int | None) -> bool:
    if entry == "*":
        return True
    address = _address(host)
    if "/" in entry:
        try:
            return address is not None and address in ip_network(entry, strict=False)
        except ValueError:
            return False
    if ":" in entry and _address(entry) is None:
        entry, _, only_port = entry.rpartition(":")
        if only_port not in ("", str(port)):
            return False
    if address is not None:
        return address == _address(entry.strip("[]"))
    if entry.startswith((".", "*.")):
        return host.endswith(entry.removeprefix("*"))
    return bool(entry) and (host == entry or host.endswith(f".{entry}"))


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address
