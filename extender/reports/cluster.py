"""The JSON of `/v1/nodes` and `/v1/apps`, item by item, so that a server can pause between items."""

from collections.abc import Iterator
from typing import Any

from extender.model.node import Node
from extender.model.pod import Pod
from extender.queueing.positions import Positions
from extender.state.cluster import Cluster
from extender.state.queues.apps import App, AppKey
from extender.state.queues.tree import add_to, lineage
from extender_core.ledger import Plane

Item = dict[str, Any]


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
        "nodePool": node.pool,
        "instanceType": node.instance_type,
    }


def queue_items(cluster: Cluster) -> list[Item]:
    """The configured queues, those that pods hold room in, and their ancestors."""
    configured = cluster.policy.queues
    used: dict[str, dict[str, int]] = {each: {} for name in (*configured, "root") for each in lineage(name)}
    for account, amounts in cluster.usage.by_account.items():
        for name in lineage(cluster.queues.route(account).queue):
            add_to(used.setdefault(name, {}), amounts)
    waiting: dict[str, int] = {}
    for path, classes in cluster.waiting.queues.items():
        add_to(waiting, dict.fromkeys(path, classes.count))
    items = []
    for name in sorted(used, key=lambda name: name.split(".")):
        queue = configured.get(name)
        most, namespaces = (queue.max, queue.namespaces) if queue else ({}, None)
        items.append(
            {
                "name": name,
                "max": dict(most),
                "used": dict.fromkeys(most, 0) | dict(sorted(used[name].items())),
                "namespaces": None if namespaces is None else list(namespaces),
            }
            | ({"waiting": waiting[name]} if name in waiting else {})
        )
    return items


def app_items(cluster: Cluster) -> Iterator[Item]:
    places = Positions(cluster)
    for key in sorted(cluster.apps.items):
        if app := cluster.apps.items.get(key):
            yield app_item(cluster, key, app, places)


def app_item(cluster: Cluster, key: AppKey, app: App, places: Positions) -> Item:
    allocated: dict[str, int] = {}
    pending: dict[str, int] = {}
    for task in app.tasks.values():
        add_to(allocated if task.holds_room else pending, task.footprint.requests)
    return {
        "namespace": key[0],
        "id": key[1],
        "queue": cluster.queues.route(app.account).queue,
        "user": app.founder.membership.user,
        "allocated": allocated,
        "pending": pending,
        "tasks": [
            _task_item(task, places) for task in sorted(app.tasks.values(), key=lambda task: task.name)
        ],
    }


def _task_item(task: Pod, places: Positions) -> Item:
    place = places.of(task)
    return {
        "name": task.name,
        "uid": task.uid,
        "state": task.state.value,
        "health": task.health.value,
        "node": task.node,
        "requests": task.footprint.requests,
    } | ({"line": place.as_item()} if place else {})
