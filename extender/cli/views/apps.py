"""The tables of `berth apps`."""

from extender.cli.output import BOLD, complain, print_table, say
from extender.cli.views.bars import bar
from extender.model.units import in_usual_order, show_amount, show_amounts
from extender.reports.apps import Item
from extender.reports.usage import Use

_BAR = 12


def _brief(amounts: dict[str, int]) -> str:
    """Writes amounts briefly enough for a column. Memory is not named, since its unit identifies it."""
    return ", ".join(
        show_amount(name, amounts[name]) + ("" if name == "memory" else f" {name.rpartition('/')[2]}")
        for name in in_usual_order(amounts)
        if amounts[name] and name != "pods"
    )


def _app_row(app: Item) -> list[str]:
    placed = f"{app['allocated'].get('pods', 0)}/{len(app['tasks'])}"
    holds, waits = _brief(app["allocated"]) or "-", _brief(app["pending"]) or "-"
    return [f"{app['namespace']}/{app['id']}", app["user"], placed, holds, waits]


def _print_waiting(apps: list[Item]) -> None:
    """Shows each application by its first waiting task."""
    firsts = []
    for app in apps:
        if places := [task["line"] for task in app["tasks"] if "line" in task]:
            firsts.append((min(places, key=lambda place: place["position"]), len(places), app))
    firsts.sort(key=lambda first: first[0]["position"])
    rows = [
        [str(place["position"]), f"{app['namespace']}/{app['id']}", str(count), place["waitsFor"]]
        for place, count, app in firsts
    ]
    if rows:
        print()
        print_table(["PLACE", "WAITING", "PODS", "NEEDS"], rows, right=[0, 2])


def print_apps(queues: list[Item], apps: list[Item]) -> None:
    rows = []
    shares = ["guaranteed", "borrowed"] if any("guaranteed" in queue for queue in queues) else []
    for queue in queues:
        *ancestors, leaf = queue["name"].split(".")
        title, used, most = "  " * len(ancestors) + leaf, queue["used"], queue["max"]
        for name in in_usual_order(most | queue.get("guaranteed", {}) | {"cpu": 0, "memory": 0}):
            amount, bound = used.get(name, 0), ["-", ""]
            if name in most:
                bound = [show_amount(name, most[name]), bar(Use(most[name], amount), _BAR)]
            own = [
                show_amount(name, queue[key][name]) if name in queue.get(key, ()) else "-" for key in shares
            ]
            rows.append([title, name, show_amount(name, amount), *own, *bound])
            title = ""
    header = ["QUEUE", "RESOURCE", "USED", *map(str.upper, shares), "MAX", ""]
    print_table(header, rows, right=range(2, len(header) - 1))
    if not apps:
        complain("No applications found.")
    by_queue: dict[str, list[list[str]]] = {}
    for app in apps:
        by_queue.setdefault(app["queue"], []).append(_app_row(app))
    for name, rows in sorted(by_queue.items()):
        print()
        say(f"In {name}", BOLD)
        print_table(["APPLICATION", "USER", "PODS", "HOLDS", "WAITS FOR"], rows, right=[2])
        _print_waiting([app for app in apps if app["queue"] == name])


def print_app(app: Item) -> None:
    say(f"{app['namespace']}/{app['id']}, in {app['queue']}, for user {app['user']}", BOLD)
    for title, amounts in (("Holds", app["allocated"]), ("Waits for", app["pending"])):
        if amounts:
            say(f"{title} {show_amounts(amounts) or 'only pod slots'}.", hang=2)
    print()
    rows = [
        [task["name"], task["state"], task["health"], task["node"] or "-", _brief(task["requests"]) or "-"]
        for task in app["tasks"]
    ]
    print_table(["TASK", "STATE", "HEALTH", "NODE", "REQUESTS"], rows, whole=[3])
    waiting = sorted(
        (task for task in app["tasks"] if "line" in task), key=lambda task: task["line"]["position"]
    )
    rows = [
        [f"{task['line']['position']} of {task['line']['length']}", task["name"], task["line"]["waitsFor"]]
        for task in waiting
    ]
    if rows:
        print()
        print_table(["PLACE", "WAITING", "NEEDS"], rows)
