"""Finds the nodes that a user means. Naming none is always an error."""

from collections.abc import Iterable

from extender.analysis.simulate.losses import EACH_NODE, domains_of
from extender.config.validation import suggest
from extender.model.errors import InputError
from extender.model.selectors import parse_selector
from extender.state.cluster import Cluster


def select_nodes(cluster: Cluster, flag: str, given: str) -> list[str]:
    """`given` is a name, names with commas between them, or a label selector."""
    names = [each.strip().removeprefix("node/") for each in given.split(",")]
    if all(name in cluster.nodes for name in names):
        return names
    if not given.strip():
        raise InputError(f"{flag}: give a node's name or a label selector")
    try:
        selector = parse_selector(given)
    except InputError as error:
        raise InputError(str(error).replace("--selector", flag, 1)) from None
    if found := [name for name, node in cluster.nodes.items() if selector.matches(node.labels)]:
        return found
    if any(each.operator != "Exists" for each in selector.match_expressions or ()):
        raise InputError(f"{flag}: no node matches {given}")
    unknown = next(name for name in names if name not in cluster.nodes)
    raise InputError(f"{flag}: no node has the name or label {unknown}{_hint(unknown, cluster.nodes)}")


def node_named(cluster: Cluster, flag: str, given: str) -> str:
    if (name := given.removeprefix("node/")) not in cluster.nodes:
        raise InputError(f"{flag}: no node {name}{_hint(name, cluster.nodes)}")
    return name


def check_label(cluster: Cluster, flag: str, label: str) -> None:
    if not domains_of(cluster, label):
        keys = sorted({EACH_NODE, *(key for node in cluster.nodes.values() for key in node.labels)})
        longer = [key for key in keys if key.endswith(f"/{label}")]
        hint = f" (did you mean {longer[-1]}?)" if longer else _hint(label, keys)
        raise InputError(
            f"{flag}: no node has the label {label}{hint}" if cluster.nodes else f"{flag}: no nodes"
        )


def _hint(given: str, known: Iterable[str]) -> str:
    return suggest(given, [each for each in known if each[:1] == given[:1]])
