"""How many more replicas of a pod fit, where, and what runs out first."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Protocol

from msgspec.structs import replace

from extender.config.preference import ANY_NAME
from extender.model.namespace import NamespaceLabels
from extender.model.node import Node
from extender.model.pod import Pod
from extender.scheduling.fit import Measure
from extender.scheduling.obstacle import Obstacle
from extender.scheduling.rules import splits
from extender.scheduling.rules.ask import Ask
from extender.scheduling.shortfall import wording
from extender.scheduling.survey import ELIGIBILITY_RULES, Survey, unplaced
from extender.state.cluster import Cluster

# A spread is filled step by step, which would never end on nodes that claim room for billions of pods.
MOST_SPREAD_REPLICAS = 1_000_000

_UNBOUNDED = 2**63
_ONE_PER_NODE = Obstacle("one_per_node", "a DaemonSet has one pod on a node")
_STOPPED = Obstacle("limit", "counting stopped here")
_OUTSIDE_POOLS = Obstacle(splits.RULE, "in no pool of the pod's split")


@dataclass(frozen=True)
class Capacity:
    replicas: int
    nodes: dict[str, int]  # one way to place them
    limits: list[tuple[Obstacle, int]]  # what stops one more, and on how many nodes; the foremost first
    exact: bool  # False if the scheduler's order of placing them could change the count
    notes: list[str]


class _Domains(Protocol):
    """A bound on the replicas in each value of a node label."""

    key: str
    limit: Obstacle

    def room(self, domain: str) -> int: ...
    def add(self, domain: str, replicas: int) -> None: ...


@dataclass
class _Quota:
    key: str
    limit: Obstacle
    rooms: dict[str, int]
    default: int

    def room(self, domain: str) -> int:
        return self.rooms.get(domain, self.default)

    def add(self, domain: str, replicas: int) -> None:
        self.rooms[domain] = self.room(domain) - replicas


@dataclass(slots=True)
class _Group:
    """Nodes that every bound treats alike."""

    domains: list[tuple[_Domains, str]]
    rooms: dict[str, int] = field(default_factory=dict)
    left: int = 0
    placed: int = 0


def capacity(
    cluster: Cluster, pod: Pod, *, limit: int | None = None, namespaces: NamespaceLabels | None = None
) -> Capacity:
    """Counts up to `limit`. To count as if some pods were gone, ask inside `cluster.without`."""
    if pod.uid in cluster.pods:
        pod = replace(unplaced(cluster, pod, anywhere=True), uid=f"replica of {pod.uid}", terminating=False)
    survey = Survey(cluster, pod, namespaces)
    measures = survey.measures(skip=[splits.RULE])
    pools = _pools(cluster, pod)
    rooms, stops = _node_rooms(survey, measures, pools)
    exact = _follow_the_first(survey, rooms, stops)

    bounds: list[_Domains] = [skew for skew in survey.skews if skew.counts_replicas]
    ceilings = [(_copies(each), _limit_of(each)) for each in next(iter(measures.values()), ()) if each.shared]
    ceilings.append((MOST_SPREAD_REPLICAS if bounds else _UNBOUNDED**2, _STOPPED))
    if limit is not None:
        ceilings.append((max(limit, 0), _STOPPED))
    most, ceiling = min(ceilings, key=lambda each: each[0])
    bounds += _apart(survey, rooms, stops)
    bounds += [pools] if pools else []

    groups = _grouped(cluster, rooms, bounds)
    replicas = _fill(groups, most)
    nodes: dict[str, int] = {}
    for group in groups:
        full = next((bound.limit for bound, domain in group.domains if bound.room(domain) <= 0), None)
        for name, share in _share(group.rooms, group.placed).items():
            nodes[name] = share
            if share < group.rooms[name]:
                stops[name] = full or ceiling
    limits = sorted(
        Counter(stops.values()).items(),
        key=lambda each: (each[0] != ceiling, each[0].rule in ELIGIBILITY_RULES, -each[1], each[0].reason),
    )
    exact = exact and len({bound.key for bound in bounds}) <= 1 and _STOPPED not in stops.values()
    return Capacity(
        replicas, {name: nodes[name] for name in sorted(nodes) if nodes[name]}, limits, exact, survey.notes()
    )


def _copies(measure: Measure) -> int:
    return max(measure.room, 0) // measure.needed if measure.needed else _UNBOUNDED


def _limit_of(measure: Measure) -> Obstacle:
    return Obstacle(measure.reason.rule, wording(measure.reason.text), resource=measure.resource)


def _pools(cluster: Cluster, pod: Pod) -> _Quota | None:
    """A split passes over a pool that is full, so only its maximums bound the count."""
    ask = Ask(cluster, pod)
    split = None if pod.node else splits.split_of(ask)
    if split is None:
        return None
    rooms = {}
    for pool, size in splits.pool_sizes(ask, split).items():
        most = (split.pools.get(pool) or split.pools[ANY_NAME]).max_replicas
        rooms[pool] = _UNBOUNDED if most is None else most - size
    return _Quota(split.label, Obstacle(splits.RULE, "its split's maxReplicas"), rooms, 0)


def _node_rooms(
    survey: Survey, measures: dict[str, list[Measure]], pools: _Quota | None
) -> tuple[dict[str, int], dict[str, Obstacle]]:
    """How many replicas each open node could take by itself, and what then stops one more on every node."""
    cluster, daemon_set = survey.cluster, survey.pod.daemon_set
    served = (
        {pod.node for pod in cluster.pods.values() if pod.daemon_set == daemon_set} if daemon_set else set()
    )
    rooms, stops = {}, {}
    for name, node in sorted(cluster.nodes.items()):
        if closed := next(survey.lasting_obstacles(node), None):
            stops[name] = Obstacle(closed.rule, closed.reason)
        elif pools and node.labels.get(pools.key) not in pools.rooms:
            stops[name] = _OUTSIDE_POOLS
        else:
            scarcest = min((each for each in measures[name] if not each.shared), key=_copies)
            rooms[name], stops[name] = _copies(scarcest), _limit_of(scarcest)
            if daemon_set and (rooms[name] or name in served):
                rooms[name], stops[name] = int(name not in served), _ONE_PER_NODE
    return rooms, stops


def _follow_the_first(survey: Survey, rooms: dict[str, int], stops: dict[str, Obstacle]) -> bool:
    """Keep replicas that want each other in the roomiest domain. Returns whether there was no choice."""
    attraction, nodes = survey.attraction, survey.cluster.nodes
    if not attraction.is_first:
        return True
    domains: dict[tuple[str, ...], list[str]] = {}
    for name, room in rooms.items():
        if room:
            domains.setdefault(tuple(nodes[name].labels[key] for key in attraction.keys), []).append(name)
    for names in sorted(domains.values(), key=lambda names: -sum(rooms[name] for name in names))[1:]:
        for name in names:
            rooms[name], stops[name] = 0, attraction.left_behind()
    return len(domains) <= 1


def _apart(survey: Survey, rooms: dict[str, int], stops: dict[str, Obstacle]) -> list[_Quota]:
    """Anti-affinity between replicas. Where each domain is one node, it only lowers that node's room."""
    quotas, nodes = [], survey.cluster.nodes
    for key, limit in survey.repulsion.between_replicas.items():
        domains = {name: nodes[name].labels[key] for name in rooms if key in nodes[name].labels}
        if len(set(domains.values())) < len(domains):
            quotas.append(_Quota(key, limit, {}, 1))
            continue
        for name in domains:
            if rooms[name]:
                rooms[name], stops[name] = 1, limit
    return quotas


def _domains_of(node: Node, bounds: list[_Domains]) -> list[tuple[_Domains, str]]:
    return [(bound, node.labels[bound.key]) for bound in bounds if bound.key in node.labels]


def _grouped(cluster: Cluster, rooms: dict[str, int], bounds: list[_Domains]) -> list[_Group]:
    groups: dict[tuple[str | None, ...], _Group] = {}
    for name, room in rooms.items():
        if room:
            node = cluster.nodes[name]
            key = tuple(node.labels.get(bound.key) for bound in bounds)
            group = groups.get(key) or groups.setdefault(key, _Group(_domains_of(node, bounds)))
            group.rooms[name] = room
            group.left += room
    return list(groups.values())


def _fill(groups: list[_Group], most: int) -> int:
    """Go round the groups, giving each all that it may take, until a round places nothing."""
    placed, before = 0, -1
    while before < placed < most:
        before = placed
        groups = [group for group in groups if group.left]
        for group in groups:
            replicas = min(group.left, most - placed)
            for bound, domain in group.domains:
                if (replicas := min(replicas, bound.room(domain))) <= 0:
                    break
            else:
                for bound, domain in group.domains:
                    bound.add(domain, replicas)
                group.left -= replicas
                group.placed += replicas
                placed += replicas
    return placed


def _share(rooms: dict[str, int], replicas: int) -> dict[str, int]:
    """Divide replicas as evenly as the rooms allow."""
    shares = {}
    for index, name in enumerate(sorted(rooms, key=rooms.__getitem__)):
        shares[name] = min(rooms[name], -(-replicas // (len(rooms) - index)))
        replicas -= shares[name]
    return shares
