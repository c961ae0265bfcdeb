"""Finds the listed type of node that would hold each pool's pods most cheaply."""

from collections import Counter
from collections.abc import Iterable, Mapping
from math import ceil
from typing import NamedTuple

from msgspec.structs import replace

from extender.config.prices import InstanceType
from extender.disruption.goals.empty_node import pods_to_move
from extender.model.node import INSTANCE_TYPE_LABELS, Node
from extender.model.pod import Pod
from extender.model.resources import Amounts, is_extended
from extender.scheduling.placement import place_all
from extender.state.cluster import Cluster
from extender.workloads.new_node import add_nodes_like
from extender_core import score
from extender_core.ledger import Plane
from extender_core.offer import Offer

_EFFORT = 10_000  # Once a type holds a pool, others are tried for about this many placements.
_MOST_TYPES_TRIED = 20


class CheapestType(NamedTuple):
    pool: str | None
    instance_type: str
    nodes: int
    monthly: float


def cheapest_types(
    cluster: Cluster, nodes: Iterable[str], types: Mapping[str, InstanceType], headroom: float
) -> list[CheapestType]:
    """A pool that no type can hold is left out."""
    pools: dict[str | None, list[Node]] = {}
    for name in sorted(nodes):
        if (node := cluster.nodes[name]).instance_type:
            pools.setdefault(node.pool, []).append(node)
    seen = {node.instance_type: node.allocatable for _, node in sorted(cluster.nodes.items())}
    sizes = {name: size for name, each in types.items() if (size := each.allocatable or seen.get(name))}
    found = (_Pool(cluster, each, headroom).cheapest(types, sizes) for each in pools.values())
    return [each for each in found if each]


class _Pool:
    def __init__(self, cluster: Cluster, nodes: list[Node], headroom: float) -> None:
        self._cluster, self._nodes, self._headroom = cluster, nodes, headroom
        self._pods = [pod for node in nodes for pod in pods_to_move(cluster, node.name)]
        self._total, self._largest = Counter[str](), Counter[str]()
        for footprint, count in Counter(pod.footprint for pod in self._pods).items():
            self._total.update({name: count * amount for name, amount in footprint.requests.items()})
            self._largest |= Counter(footprint.requests)
        self._overhead = cluster.ledger.read(Plane.DAEMON, nodes[0].name)

    def cheapest(
        self, types: Mapping[str, InstanceType], sizes: Mapping[str, Amounts]
    ) -> CheapestType | None:
        """The sums give each type a least cost, so most types need no trial."""
        usable = {name: self._usable(size) for name, size in sizes.items()}
        fewest = {name: count for name, size in usable.items() if (count := self._fewest(size))}
        best, effort = None, _EFFORT
        for name in sorted(fewest, key=lambda name: (fewest[name] * types[name].price, name))[
            :_MOST_TYPES_TRIED
        ]:
            price = types[name].price
            if best and (effort < 0 or best.monthly <= fewest[name] * price):
                break
            effort -= len(self._pods)
            count = self._needed(name, usable[name], fewest[name])
            if count and (best is None or count * price < best.monthly):
                best = CheapestType(self._nodes[0].pool, name, count, round(count * price, 2))
        return best

    def _usable(self, size: Amounts) -> dict[str, int]:
        alike = {name: amount for name, amount in self._nodes[0].allocatable.items() if not is_extended(name)}
        kept_free = {name: int(size.get(name, 0) * (1 - self._headroom)) for name in ("cpu", "memory")}
        return alike | dict(size) | kept_free

    def _fewest(self, size: Amounts) -> int | None:
        room = {name: size.get(name, 0) - self._overhead.get(name, 0) for name in self._largest}
        if any(room[name] < amount for name, amount in self._largest.items()):
            return None
        return max((ceil(self._total[name] / amount) for name, amount in room.items()), default=None)

    def _needed(self, kind: str, size: dict[str, int], fewest: int) -> int | None:
        """Fills new nodes one after another, with the largest pods first and under every rule."""
        apart = Counter(
            pod.workload for pod in self._pods if pod.constraints.anti_affinity or pod.footprint.ports
        )
        models = list({node.zone: node for node in reversed(self._nodes)}.values())
        each_zone = fewest + fewest // 2 + max(apart.values(), default=1) + 1
        with self._cluster.fork() as future:
            for pod in self._pods:
                future.remove_pod(pod.uid)
            copies: list[str] = []
            for model in models:
                labels = {
                    **model.labels,
                    **{key: kind for key in INSTANCE_TYPE_LABELS if key in model.labels},
                }
                future.put_node(replace(model, labels=labels, allocatable=size, capacity=size))
                names, without_room = add_nodes_like(future, model.name, min(each_zone, len(self._pods)))
                if without_room:
                    return None
                copies += names
            for node in self._nodes:
                future.remove_node(node.name)
            offer = Offer.of(future.ledger, copies)
            pods = sorted(self._pods, key=lambda pod: (-_share(pod, size), pod.key))
            places = place_all(future, ((replace(pod, node=None), offer) for pod in pods), _first_fit)
        return len(set(places)) if len(places) == len(pods) else None


def _share(pod: Pod, size: Amounts) -> float:
    return max(amount / (size.get(name) or 1) for name, amount in pod.footprint.requests.items())


def _first_fit(cluster: Cluster, pod: Pod, offer: Offer) -> int:
    score.clear(offer)
    return score.best(offer)
