"""Finds the nodes that a user means. Naming none is always an error."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from extender.analysis.simulate.fewest import MOST_COPIES
from extender.analysis.simulate.losses import EACH_NODE, domains_of
from extender.config.validation import suggest
from extender.model.errors import InputError
from extender.model.selectors import parse_selector
from extender.state.cluster import Cluster

_KIND = re.compile("^(?:nodes?|no)/")
_COUNTED = re.compile(r"(.*[^=!])=([0-9]+)", re.DOTALL)


class Addition(NamedTuple):
    """One value of --add."""

    given: str
    nodes: str
    copies: int | None  # of each node; None asks for the fewest that are enough


def select_nodes(cluster: Cluster, flag: str, given: Iterable[str]) -> list[str]:
    """Each value is NAME, node/NAME, several of those with commas between them, or a label selector."""
    return list(dict.fromkeys(name for each in given for name in _select(cluster, flag, each)))


def read_additions(given: Iterable[str]) -> list[Addition]:
    """This needs no cluster, so too many copies are refused before one is read."""
    additions = []
    for each in given:
        match = _COUNTED.fullmatch(each)
        if match and (len(match[2]) > 9 or int(match[2]) > MOST_COPIES):
            raise _bad_count(each)
        additions.append(Addition(each, match[1], int(match[2])) if match else Addition(each, each, None))
    _check_total(each.copies for each in additions)
    return additions


def select_originals(cluster: Cluster, additions: Iterable[Addition]) -> dict[str, int | None]:
    counts: dict[str, int | None] = {}
    for given, nodes, copies in additions:
        if copies is None and "=" in given and _named(cluster, given.partition("=")[0]):
            raise _bad_count(given)
        if copies is not None and not _named(cluster, nodes) and domains_of(cluster, nodes):
            nodes, copies = given, None  # The number is a label's value, as in rack=3.
        for name in select_nodes(cluster, "--add", [nodes]):
            if name in counts and (counts[name] is None) != (copies is None):
                raise InputError(f"--add: {name} is given both with a count and without")
            counts[name] = None if copies is None else (counts.get(name) or 0) + copies
    _check_total(counts.values())
    return counts


def _bad_count(given: str) -> InputError:
    return InputError(
        f"--add {given[:300]}: give a node's name, with a count from 0 to {MOST_COPIES:,} or none"
    )


def _check_total(counts: Iterable[int | None]) -> None:
    if (total := sum(filter(None, counts))) > MOST_COPIES:
        raise InputError(f"--add: {total:,} copies in all is over the limit of {MOST_COPIES:,}")


def _names_in(given: str) -> list[str]:
    return [_KIND.sub("", each.strip()) for each in given.split(",")]


def _named(cluster: Cluster, given: str) -> bool:
    return all(name in cluster.nodes for name in _names_in(given))


def _select(cluster: Cluster, flag: str, given: str) -> list[str]:
    if _named(cluster, given):
        return _names_in(given)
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
    unknown = next(name for name in _names_in(given) if name not in cluster.nodes)
    raise InputError(f"{flag}: no node has the name or label {unknown}{_hint(unknown, cluster.nodes)}")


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
