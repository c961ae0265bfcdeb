"""The JSON of `berth apps` and `/v1/apps`. A server can pause between the items."""

from collections.abc import Iterator
from typing import Any

from extender.model.errors import InputError
from extender.model.pod import Pod
from extender.queueing.positions import Position, Positions
from extender.state.cluster import Cluster
from extender.state.queues.apps import App, AppKey
from extender.state.queues.tree import add_to, lineage

Item = dict[str, Any]


def queue_items(cluster: Cluster) -> list[Item]:
    """The configured queues, those that pods hold room in, and their ancestors."""
    configured = cluster.policy.queues
    used: dict[str, dict[str, int]] = {each: {} for name in (*configured, "root") for each in lineage(name)}
    used |= cluster.usage.by_any_queue()
    waiting: dict[str, int] = {}
    for path, classes in cluster.waiting.queues.items():
        add_to(waiting, dict.fromkeys(path, classes.count))
    items = []
    for name in sorted(used, key=lambda name: name.split(".")):
        queue = configured.get(name)
        most, namespaces = (queue.max, queue.namespaces) if queue else ({}, None)
        guaranteed = queue.guaranteed if queue else {}
        borrowed = {each: max(used[name].get(each, 0) - amount, 0) for each, amount in guaranteed.items()}
        items.append(
            {
                "name": name,
                "max": dict(most),
                "used": dict.fromkeys((*most, *guaranteed), 0) | dict(sorted(used[name].items())),
                "namespaces": None if namespaces is None else list(namespaces),
            }
            | ({"guaranteed": dict(guaranteed), "borrowed": borrowed} if guaranteed else {})
            | ({"waiting": waiting[name]} if name in waiting else {})
        )
    return items


def apps_data(cluster: Cluster, namespace: str | None) -> Item:
    return {"queues": queue_items(cluster), "items": list(app_items(cluster, namespace))}


def app_data(cluster: Cluster, given: str, namespace: str | None) -> Item:
    key = _find_app(
        sorted(key for key in cluster.apps.items if namespace in (None, key[0])), given, namespace
    )
    return app_item(cluster, key, cluster.apps.items[key], Positions(cluster))


def _find_app(keys: list[AppKey], given: str, namespace: str | None) -> AppKey:
    """Finds an application by its id, by `namespace/id`, or by the name of its workload."""
    found = [key for key in keys if given in (key[1], "/".join(key))]
    found = found or [key for key in keys if key[1].rpartition("/")[2] == given]
    if not found:
        raise InputError(f"no application {given}" + (f" in namespace {namespace}" if namespace else ""))
    if len(found) > 1:
        choices = " or ".join("/".join(key) for key in found[:5])
        raise InputError(f"{given} could be {choices}: give one of those")
    return found[0]


def app_items(cluster: Cluster, namespace: str | None = None) -> Iterator[Item]:
    places = Positions(cluster)
    for key in sorted(cluster.apps.items):
        if namespace in (None, key[0]) and (app := cluster.apps.items.get(key)):
            yield app_item(cluster, key, app, places)


def app_item(cluster: Cluster, key: AppKey, app: App, places: Positions) -> Item:
    allocated: dict[str, int] = {}
    pending: dict[str, int] = {}
    for task in app.tasks.values():
        add_to(allocated if task.holds_room else pending, task.charge)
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
    } | ({"line": position_item(place)} if place else {})


def position_item(place: Position) -> Item:
    return {
        "queue": place.queue,
        "position": place.position,
        "length": place.length,
        "waitsFor": place.waits_for,
    }
