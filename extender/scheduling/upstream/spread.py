"""A DoNotSchedule topology spread constraint."""

from collections import Counter
from collections.abc import Iterable, Iterator

from extender.model.constraints import Spread
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.selectors import show_selector
from extender.scheduling.obstacle import Obstacle
from extender.scheduling.upstream.neighbours import Neighbours, narrowed


def _takes_part(node: Node, spread: Spread, pod: Pod) -> bool:
    wishes = pod.constraints
    return (
        all(each.topology_key in node.labels for each in wishes.spread)
        and (spread.node_affinity_policy == "Ignore" or wishes.selects(node.name, node.labels))
        and not (spread.node_taints_policy == "Honor" and wishes.forbidding(node.taints))
    )


class Skew:
    """Counts the matching pods in each domain. `add` places a replica."""

    def __init__(self, spread: Spread, pod: Pod, nodes: Iterable[Node], neighbours: Neighbours) -> None:
        self.key, self._max_skew = spread.topology_key, spread.max_skew
        self._reason = f"topology spread ({show_selector(spread.label_selector)} by {self.key})"
        self.limit = Obstacle("spread", self._reason)
        selector = narrowed(spread.label_selector, pod.labels, spread.match_label_keys)
        self._itself = int(selector is not None and selector.matches(pod.labels))

        def counts(other: Pod) -> bool:
            # An empty selector matches the pod itself, yet kube-scheduler counts nothing for it.
            if selector is None or not (selector.match_labels or selector.match_expressions):
                return False
            return other.namespace == pod.namespace and selector.matches(other.labels)

        self.counts_replicas = counts(pod)
        domain_of = {node.name: node.labels[self.key] for node in nodes if _takes_part(node, spread, pod)}
        self._counts = dict.fromkeys(domain_of.values(), 0)
        for family in neighbours.families:
            if counts(family.example):
                for other, node in family.members:
                    if node.name in domain_of and not other.terminating:
                        self._counts[domain_of[node.name]] += 1
        self._nominees = {
            name: sum(map(counts, pods)) for name, pods in neighbours.nominees.items() if name in domain_of
        }
        self._min_domains = max(spread.min_domains or 1, 1)
        self._too_few_domains = len(self._counts) < self._min_domains
        self._domains_with = Counter(self._counts.values())
        self._least = 0 if self._too_few_domains else min(self._counts.values())

    def room(self, domain: str) -> int:
        """How many replicas the domain can take before any other takes one."""
        return self._least + self._max_skew - self._counts.get(domain, 0)

    def add(self, domain: str, replicas: int) -> None:
        before = self._counts[domain]
        self._counts[domain] = before + replicas
        self._domains_with[before + replicas] += 1
        self._domains_with[before] -= 1
        if not self._domains_with[before]:
            del self._domains_with[before]
            if before == self._least and not self._too_few_domains:
                self._least = min(self._domains_with)

    def obstacles(self, node: Node) -> Iterator[Obstacle]:
        domain = node.labels.get(self.key)
        if domain is None:
            yield Obstacle("spread", self._reason, f"has no {self.key} label")
            return
        count, least = self._counts.get(domain, 0), self._least
        if self.room(domain) >= self._itself and self._nominees.get(node.name):
            count += self._nominees[node.name]
            if not self._too_few_domains:
                least = min((self._counts | {domain: count}).values())
        if count + self._itself - least > self._max_skew:
            emptiest = f"the emptiest has {least}"
            if self._too_few_domains:
                emptiest = f"there are {len(self._counts)} of minDomains {self._min_domains}"
            yield Obstacle(
                "spread", self._reason, f"{domain} has {count}, {emptiest}, maxSkew {self._max_skew}"
            )
