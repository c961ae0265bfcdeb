"""The JSON of `berth nodes` and `/v1/nodes`. A server can pause between the items."""

from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import Any

from extender.config.validation import suggest
from extender.model.errors import InputError
from extender.model.node import Node
from extender.model.units import in_usual_order
from extender.state.cluster import Cluster
from extender_core.ledger import Plane

Item = dict[str, Any]
PLANES = {
    "allocatable": Plane.ALLOCATABLE,
    "requested": Plane.REQUESTED,
    "daemonSetRequested": Plane.DAEMON,
    "reserved": Plane.RESERVED,
}


def nodes_data(cluster: Cluster, nodes: list[Node], sort_by: str, group_by: str | None) -> Item:
    data = {"items": _in_order([node_item(cluster, each) for each in nodes], sort_by)}
    if group_by is not None:
        data["groups"] = _in_order(_grouped(cluster, data["items"], group_by), sort_by)
    return data


def node_items(cluster: Cluster) -> Iterator[Item]:
    for name in sorted(cluster.nodes):
        if node := cluster.nodes.get(name):
            yield node_item(cluster, node)


def node_item(cluster: Cluster, node: Node) -> Item:
    ledger, name = cluster.ledger, node.name
    zeros = dict.fromkeys(node.allocatable, 0)

    def amounts(plane: Plane) -> dict[str, int]:
        # The columns with a space in their names, such as those of limits, are not resources.
        return zeros | {each: amount for each, amount in ledger.read(plane, name).items() if " " not in each}

    return {
        "name": name,
        "capacity": dict(node.capacity),
        "allocatable": dict(node.allocatable),
        "requested": amounts(Plane.REQUESTED),
        "available": zeros | ledger.available(name),
        "daemonSetRequested": amounts(Plane.DAEMON),
        "reserved": amounts(Plane.RESERVED),
        "reservedFor": sorted(cluster.reservations.by_node.get(name, ())),
        "reportedAvailable": cluster.reported.left(name),
        "hostPorts": [
            {"port": port, "protocol": protocol, "hostIP": address, "pod": pod}
            for port, protocol, address, pod in sorted(
                (held.port, held.protocol, held.address, cluster.pods[uid].key)
                for uid, held in ledger.ports.held(ledger.row(name))
            )
        ],
        "devices": _devices(cluster, node),
        "nodePool": node.pool,
        "instanceType": node.instance_type,
    }


def _devices(cluster: Cluster, node: Node) -> dict[str, Item]:
    devices = cluster.devices
    return {
        name: _counted({"/".join(each.id): devices.holdings.holders_of(each.id) for each in found})
        for name in (sorted(devices.classes) if devices.slices and devices.visible else ())
        if (found := devices.of_class(name, node))
    }


def _counted(holders: dict[str, list[str]]) -> Item:
    return {"total": len(holders), "used": sum(map(bool, holders.values())), "holders": holders}


def devices_of_all(items: list[Item]) -> dict[str, Item]:
    """A device that several of the nodes reach counts once."""
    holders: dict[str, dict[str, list[str]]] = {}
    for item in items:
        for name, devices in item["devices"].items():
            holders.setdefault(name, {}).update(devices["holders"])
    return {name: _counted(holders[name]) for name in sorted(holders)}


def _in_order(items: list[Item], sort_by: str) -> list[Item]:
    items = sorted(items, key=lambda item: item["name"])
    if sort_by == "name" or not items:
        return items
    known = in_usual_order({name: 0 for item in items for name in item["allocatable"]})
    known += sorted({name for item in items for name in item["devices"]})
    if sort_by not in known:
        raise InputError(f"--sort-by: no node has {sort_by} (use name, {', '.join(known[:10])})")

    def fullness(item: Item) -> float:
        if devices := item["devices"].get(sort_by):
            return float(devices["used"] / devices["total"])
        allocatable, requested, _, reserved = (item[plane].get(sort_by, 0) for plane in PLANES)
        return float((requested + reserved) / allocatable if allocatable else -1)

    return sorted(items, key=fullness, reverse=True)


def _grouped(cluster: Cluster, items: list[Item], label: str) -> list[Item]:
    """Adds up the nodes by a label's value."""
    members: dict[str | None, list[Item]] = {}
    for item in items:
        members.setdefault(cluster.nodes[item["name"]].labels.get(label), []).append(item)
    keys = sorted({key for node in cluster.nodes.values() for key in node.labels})
    if items and label not in keys:
        longer = [key for key in keys if key.endswith(f"/{label}")]
        hint = f" (did you mean {longer[0]}?)" if longer else suggest(label, keys)
        raise InputError(f"--group-by: no node has the label {label!r}{hint}")
    groups = []
    for value, nodes in members.items():
        sums: dict[str, Counter[str]] = {plane: Counter() for plane in (*PLANES, "available")}
        for item, plane in product(nodes, sums):
            sums[plane].update(item[plane])
        name = "<none>" if value is None else value or '""'
        head: Item = {"name": name, "value": value, "nodes": [item["name"] for item in nodes]}
        head |= {"devices": devices_of_all(nodes)}
        groups.append(head | {plane: dict(amounts) for plane, amounts in sums.items()})
    return groups


def _find_node(cluster: Cluster, given: str) -> str:
    """Finds a node by its name, or by a part of it that no other name contains."""
    if given in cluster.nodes:
        return given
    found = sorted(name for name in cluster.nodes if given.strip("*") in name)
    if len(found) > 1:
        raise InputError(f"{given} is part of {len(found)} nodes' names, such as {found[0]} and {found[1]}")
    if not found:
        hint = suggest(given, [each for each in cluster.nodes if each[:3] == given[:3]])
        raise InputError(f"no node {given}{hint}")
    return found[0]


def node_with_pods(cluster: Cluster, given: str) -> Item:
    name = _find_node(cluster, given)
    pods = sorted((pod for pod in cluster.pods.values() if pod.node == name), key=lambda pod: pod.key)
    return node_item(cluster, cluster.nodes[name]) | {
        "pods": [
            {
                "namespace": pod.namespace,
                "name": pod.name,
                "state": pod.state.value,
                "terminating": pod.terminating,
                "daemonSet": pod.daemon_set,
                "requests": dict(pod.footprint.requests),
            }
            for pod in pods
        ]
    }
