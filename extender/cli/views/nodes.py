"""The tables of `berth nodes`."""

import re

from extender.cli.output import BOLD, DIM, print_table, say, width
from extender.cli.views.bars import LEGEND, bar
from extender.model.node import Node
from extender.model.selectors import show_taint
from extender.model.units import counted, show_amount, show_amounts
from extender.reports.nodes import Item
from extender.reports.usage import ALWAYS_SHOWN, OF_CLASS, Use, conditions, totals, use_of
from extender.state.cluster import Cluster
from extender_core.ports import HostPort

_SHORTEST_BAR, _LONGEST_BAR = 8, 20
_AROUND_A_BAR = len("  " + " 100%")


def _with_conditions(label: str, node: Node) -> str:
    states = conditions(node)
    return f"{label} ({', '.join(states)})" if states else label


def print_nodes(cluster: Cluster, items: list[Item]) -> None:
    short, shared = _shortened([item["name"] for item in items])
    labels = {name: _with_conditions(label, cluster.nodes[name]) for name, label in short.items()}
    _print_overview("NODE", items, labels, len(items))
    if shared:
        say(f"* stands for {shared}", DIM)


def print_groups(groups: list[Item], label: str) -> None:
    labels = {each["name"]: f"{each['name']} ({counted(len(each['nodes']), 'node')})" for each in groups}
    nodes = sum(len(each["nodes"]) for each in groups)
    _print_overview(label.rpartition("/")[2].upper(), groups, labels, nodes)


def _print_overview(title: str, items: list[Item], labels: dict[str, str], nodes: int) -> None:
    uses = totals(items)
    _print_bars(title, items, labels, list(ALWAYS_SHOWN))
    others = [name for name in uses if name not in ALWAYS_SHOWN]
    for resource in others:
        print()
        _print_bars(title, [item for item in items if any(use_of(item, resource))], labels, [resource])
    print()
    _print_amounts(f"TOTAL OF {counted(nodes, 'node').upper()}", uses)


def _common_start(names: list[str]) -> str:
    first, last = min(names), max(names)
    return next((first[:index] for index, letter in enumerate(first) if letter != last[index]), first)


def _shortened(names: list[str]) -> tuple[dict[str, str], str]:
    """Shortens names that leave no room for the bars, by writing * for the start or end that all share."""
    start = re.sub(r"[^-.]*$", "", _common_start(names))
    end = re.sub(r"^[^.]*", "", _common_start([name[::-1] for name in names])[::-1])
    room = width() - len(ALWAYS_SHOWN) * (_SHORTEST_BAR + _AROUND_A_BAR)
    if max(map(len, names)) <= room or max(len(start), len(end)) < 8:
        return {name: name for name in names}, ""
    if len(start) >= len(end):
        return {name: f"*{name.removeprefix(start)}" for name in names}, start
    return {name: f"{name.removesuffix(end)}*" for name in names}, end


def _print_bars(title: str, items: list[Item], labels: dict[str, str], resources: list[str]) -> None:
    names = [labels[item["name"]] for item in items]
    room = width() - max(map(len, names))
    cells = dict.fromkeys(resources, min(room // len(resources) - _AROUND_A_BAR, _LONGEST_BAR))
    if cells[resources[0]] < _SHORTEST_BAR:
        # The bar for pod slots is dropped before a name is folded onto a second line.
        cells = {name: 0 if name == "pods" else _SHORTEST_BAR for name in resources}
    elif len(resources) > 1:
        cells = {name: min(size, 12) for name, size in cells.items()}
    rows = [
        [name, *(bar(use_of(item, resource), cells[resource]) for resource in resources)]
        for name, item in zip(names, items, strict=True)
    ]
    print_table([title, *(resource.upper() for resource in resources)], rows, whole=[0])


def _print_amounts(title: str, uses: dict[str, Use]) -> None:
    rows = [
        [
            name,
            bar(use, _SHORTEST_BAR),
            *(show_amount(name, amount) for amount in (*use[1:], use.free, use[0])),
        ]
        for name, use in uses.items()
    ]
    print_table([title, "", "REQUESTED", "DAEMONS", "RESERVED", "FREE", "OF"], rows, right=range(2, 7))
    print()
    say(LEGEND, DIM)


def print_node(cluster: Cluster, item: Item) -> None:
    node = cluster.nodes[item["name"]]
    facts = [node.instance_type, node.pool and f"pool {node.pool}", node.zone, *conditions(node)]
    say(", ".join(filter(None, [node.name, *facts])), BOLD)
    if node.taints:
        say(f"Taints: {', '.join(map(show_taint, node.taints))}", hang=2)
    if node.fault:
        say(node.fault, hang=2)
    if reported := item["reportedAvailable"]:
        say(f"Reported as available: {show_amounts(reported) or 'nothing'}", hang=2)
    print()
    uses = totals([item])
    _print_amounts("RESOURCE", uses)

    reservations = cluster.reservations.by_node.get(node.name, {})
    asked = [name for name, use in uses.items() if name != "pods" and (use.requested or use.reserved)]
    asked = [name for name in asked if not name.startswith(OF_CLASS)]
    if item["pods"]:
        print()
        _print_pods(item["pods"], asked)
    if reservations:
        print()
        rows = [[key, *_amounts(each.held(), asked)] for key, each in sorted(reservations.items())]
        print_table(["RESERVED FOR DAEMONSET", *_titles(asked)], rows, right=range(1, len(asked) + 1))
    if held := [
        [name, device, ", ".join(holders)]
        for name, devices in item["devices"].items()
        for device, holders in devices["holders"].items()
        if holders
    ]:
        print()
        print_table(["CLASS", "DEVICE", "HELD BY"], held)
    ports = [
        (HostPort(each["hostIP"], each["port"], each["protocol"]), each["pod"]) for each in item["hostPorts"]
    ]
    ports += [
        (port, f"reserved for DaemonSet {key}")
        for key, reservation in sorted(reservations.items())
        for port in reservation.size.ports
    ]
    if ports:
        print()
        ports.sort(key=lambda each: each[0].port)
        print_table(["HOST PORT", "HELD BY"], [[str(port), holder] for port, holder in ports])


def _titles(resources: list[str]) -> list[str]:
    return [name.rpartition("/")[2].removeprefix("ephemeral-").upper() for name in resources]


def _amounts(amounts: dict[str, int], resources: list[str]) -> list[str]:
    return [show_amount(name, amounts[name]) if amounts.get(name) else "-" for name in resources]


def _print_pods(pods: list[Item], resources: list[str]) -> None:
    rows = [
        [
            f"{pod['namespace']}/{pod['name']}",
            "Terminating" if pod["terminating"] else pod["state"],
            "yes" if pod["daemonSet"] else "",
            *_amounts(pod["requests"], resources),
        ]
        for pod in pods
    ]
    print_table(["POD", "STATE", "DAEMON", *_titles(resources)], rows, right=range(3, len(resources) + 3))
