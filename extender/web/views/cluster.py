"""The cluster at a glance: its nodes by pool and zone."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any, NamedTuple

from extender.config.policy import Policy
from extender.model.errors import InputError
from extender.model.node import Node
from extender.model.owners import applied_as
from extender.model.pod import Pod
from extender.model.units import show_amount
from extender.reports.nodes import Item, node_item
from extender.reports.usage import OF_CLASS, Use, conditions, totals, use_of
from extender.state.cluster import Cluster
from extender.web.drawing import Part
from extender.web.held import HeldCluster

MOST_DRAWN = 240  # With more nodes than this, each is a small square and its pods are not drawn.
MOST_FOUND = 24
NONE = "(none)"  # No label can have this value.


class Tile(NamedTuple):
    node: Node
    item: Item
    use: Use
    conditions: list[str]
    pods: list[Part] | None


class Pool(NamedTuple):
    name: str
    use: Use
    types: list[str]
    zones: dict[str, list[Tile]]


def cluster_view(held: HeldCluster, fields: Mapping[str, str]) -> dict[str, Any]:
    cluster, text = held.answering(Policy), fields.get("q", "").lower()
    nodes = list(cluster.nodes.values())
    if pool := fields.get("pool"):
        nodes = [node for node in nodes if pool == (node.pool or NONE)]
    if zone := fields.get("zone"):
        nodes = [node for node in nodes if zone == (node.zone or NONE)]
    found = [pod for pod in cluster.pods.values() if text in pod.key.lower()] if text else []
    if text:
        hosts = {pod.node for pod in found}
        nodes = [node for node in nodes if node.name in hosts or _matches(node, text)]
    workloads = Counter((pod.namespace, *applied_as(pod)) for pod in found)
    page = fields.get("page")
    if page is not None and not (page.isascii() and page.isdigit() and len(page) < 9 and int(page)):
        raise InputError(f"page: expected a number from 1, not {page[:40]!r}")
    return draw_nodes(cluster, nodes, fields.get("resource"), found, int(page) if page else None) | {
        "command": ["nodes"],
        "all_nodes": len(cluster.nodes),
        "all_pods": len(cluster.pods),
        "waiting": sum(pod.node is None and not pod.terminating for pod in cluster.pods.values()),
        "workloads": sorted(workloads.items(), key=lambda each: (-each[1], each[0]))[:MOST_FOUND],
        "workloads_found": len(workloads),
    }


def draw_nodes(
    cluster: Cluster, nodes: list[Node], resource: str | None, marked: Iterable[Pod], page: int | None = None
) -> dict[str, Any]:
    """With a `page`, that part of the nodes is drawn in full, however many there are."""
    places = {node.name: (node.pool or NONE, node.zone or NONE) for node in nodes}
    nodes = sorted(nodes, key=lambda node: (places[node.name], node.name))
    items = [node_item(cluster, node) for node in nodes]
    sums, resource = totals(items), resource or "cpu"
    sums.setdefault(resource, Use(0, 0))
    pairs = [
        (node, item)
        for node, item in zip(nodes, items, strict=True)
        if resource in ("cpu", "memory", "pods") or any(use_of(item, resource))
    ]
    pages = -(-len(pairs) // MOST_DRAWN)
    if page:
        page = min(page, max(pages, 1))
        pairs = pairs[(page - 1) * MOST_DRAWN : page * MOST_DRAWN]
    in_full, keys = len(pairs) <= MOST_DRAWN, {pod.key for pod in marked}
    grouped: dict[str, dict[str, list[Tile]]] = {}
    for node, item in pairs:
        pods = parts_on(cluster, item, resource, keys) if in_full else None
        tile = Tile(node, item, use_of(item, resource), conditions(node), pods)
        pool, zone = places[node.name]
        grouped.setdefault(pool, {}).setdefault(zone, []).append(tile)
    return {
        "resource": resource,
        "totals": sums,
        "nodes": len(nodes),
        "pools": [_pool(name, zones, resource) for name, zones in grouped.items()],
        "in_full": in_full,
        "marks": bool(keys),
        "page": page,
        "pages": pages,
        "use_of": use_of,
    }


def bound_to(cluster: Cluster, node: str) -> list[Pod]:
    return [pod for pod in cluster.placed.on(node) if pod.node == node and pod.uid in cluster.pods]


def parts_on(cluster: Cluster, item: Item, resource: str, marked: Set[str] = frozenset()) -> list[Part]:
    if not resource.startswith(OF_CLASS):
        return parts_of(bound_to(cluster, item["name"]), resource, lambda pod: pod.key in marked)
    devices = item["devices"].get(resource.removeprefix(OF_CLASS), {}).get("holders", {})
    return [
        Part("marked" if marked & set(holders) else "pod", 1, f"{device}: {', '.join(holders)}")
        for device, holders in devices.items()
        if holders
    ]


def parts_of(pods: Iterable[Pod], resource: str, is_marked: Callable[[Pod], bool]) -> list[Part]:
    parts = []
    for pod in sorted(pods, key=lambda pod: (not pod.daemon_set, is_marked(pod), pod.key)):
        amount = pod.footprint.requests.get(resource, 0)
        kind = "marked" if is_marked(pod) else "daemon" if pod.daemon_set else "pod"
        size = "" if resource == "pods" else f": {show_amount(resource, amount)} {resource}"
        parts.append(Part(kind, amount, pod.key + size))
    return parts


def _matches(node: Node, text: str) -> bool:
    labels = (f"{key}={value}" if "=" in text else value for key, value in node.labels.items())
    return text in node.name.lower() or any(text in each.lower() for each in labels)


def _pool(name: str, zones: dict[str, list[Tile]], resource: str) -> Pool:
    tiles = [tile for each in zones.values() for tile in each]
    use = Use(*map(sum, zip(*(tile.use for tile in tiles), strict=True)))
    if resource.startswith(OF_CLASS):
        use = totals([tile.item for tile in tiles])[resource]  # Several nodes may reach one device.
    return Pool(name, use, sorted({tile.node.instance_type or "" for tile in tiles} - {""}), zones)
