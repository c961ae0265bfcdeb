"""Each queue's use against its guarantee and max, and who is next, as `berth apps` says it."""

from collections.abc import Mapping
from typing import Any

from extender.config.policy import Policy
from extender.model.units import in_usual_order
from extender.queueing.positions import Positions
from extender.reports.apps import app_item, queue_items
from extender.state.queues.apps import app_key
from extender.web.held import HeldCluster


def queues_view(held: HeldCluster, _: Mapping[str, str]) -> dict[str, Any]:
    cluster = held.answering(Policy)
    places, next_up = Positions(cluster), dict[str, list[dict[str, Any]]]()
    for key in sorted({app_key(entry.pod) for entry in cluster.waiting.entries.values()}):
        app = app_item(cluster, key, cluster.apps.items[key], places)
        if tasks := [task for task in app["tasks"] if "line" in task]:
            first = min(tasks, key=lambda task: task["line"]["position"])
            waiting = first["line"] | {"app": app, "pod": f"{key[0]}/{first['name']}", "pods": len(tasks)}
            next_up.setdefault(waiting["queue"], []).append(waiting)
    queues = queue_items(cluster)
    for queue in queues:
        bounds = queue["max"] | queue.get("guaranteed", {})
        queue["resources"] = in_usual_order(bounds or {"cpu": 0, "memory": 0})
        queue["next"] = sorted(next_up.get(queue["name"], ()), key=lambda each: each["position"])
    return {"command": ["apps"], "queues": queues, "has_queues": bool(cluster.policy.queues)}
