"""How many more replicas of a pod fit, where, and what runs out first."""

from collections import Counter
from dataclasses import dataclass, field

from msgspec.structs import replace

from extender.analysis.explain.hidden_admission import hidden_admission_notes
from extender.analysis.explain.numbered import MOST_TRIED, is_told_apart, next_ordinals
from extender.disruption.attachments import attached_claims
from extender.model.kinds import Kind
from extender.model.ordinals import numbered, standing_for_all_from
from extender.model.pod import Pod
from extender.scheduling.evaluator import evaluate_replicas, unplaced
from extender.scheduling.placement import place
from extender.scheduling.registry import rule_named
from extender.scheduling.rule import CycleState, DomainLimit, Obstacle, ReplicaLimits
from extender.scheduling.upstream.claims import mounts_of
from extender.state.cluster import Cluster

# A spread is filled step by step, which would never end on nodes that claim room for billions of pods.
MOST_SPREAD_REPLICAS = 1_000_000

_UNBOUNDED = 2**126
_ONE_PER_NODE = Obstacle("one_per_node", "a DaemonSet has one pod on a node")
_STOPPED = Obstacle("limit", "counting stopped here")


@dataclass(frozen=True)
class Capacity:
    replicas: int
    nodes: dict[str, int]  # one way to place them
    limits: list[tuple[Obstacle, int]]  # what stops one more, and on how many nodes; the foremost first
    exact: bool  # False if the scheduler's order of placing them could change the count
    notes: list[str]


@dataclass(slots=True)
class _Group:
    """Nodes that every bound treats alike."""

    domains: list[tuple[DomainLimit, str]]
    rooms: dict[str, int] = field(default_factory=dict)
    left: int = 0
    placed: int = 0


def capacity(cluster: Cluster, pod: Pod, *, limit: int | None = None) -> Capacity:
    """Counts up to `limit`. To count as if some pods were gone, ask inside a fork."""
    if pod.uid in cluster.pods:
        pod = replace(unplaced(cluster, pod, anywhere=True), uid=f"replica of {pod.uid}", terminating=False)
        notes = _uncounted_quotas(cluster, pod)
    else:
        notes = hidden_admission_notes(cluster, pod)
    found = (_count_numbered if is_told_apart(cluster, pod) else _count_alike)(cluster, pod, limit)
    found.notes.extend(notes)
    return found


def _uncounted_quotas(cluster: Cluster, pod: Pod) -> list[str]:
    """A stored pod is read without the fields that say which quotas count it."""
    quotas = (each.metadata for each in cluster.stores[Kind.RESOURCE_QUOTA].items.values())
    names = " and ".join(sorted(each.name for each in quotas if each.namespace == pod.namespace))
    return [f"ResourceQuota {names} may allow fewer. Give the manifest to -f to count that."] if names else []


def _count_numbered(cluster: Cluster, pod: Pod, limit: int | None) -> Capacity:
    """Replicas that may share an ordinal with an existing pod are placed one by one, and the rest at once."""
    ordinals = next_ordinals(cluster, pod)
    placed: Counter[str] = Counter()
    with cluster.fork() as future:
        for ordinal in ordinals[:MOST_TRIED][:limit]:
            replica = numbered(pod, ordinal)
            if (node := place(future, replica)) is None:
                break
            placed[node] += 1
        else:
            replica = standing_for_all_from(pod, ordinals.stop)
        rest = _count_alike(future, replica, None if limit is None else limit - placed.total())
    nodes_used = dict(sorted((placed + Counter(rest.nodes)).items()))
    return Capacity(
        placed.total() + rest.replicas, nodes_used, rest.limits, rest.exact and not placed, rest.notes
    )


def _count_alike(cluster: Cluster, pod: Pod, limit: int | None) -> Capacity:
    evaluation = evaluate_replicas(cluster, pod)
    found = evaluation.replica_limits()
    if pod.daemon_set:
        _one_on_each_node(cluster, pod, found)
    if pod.volumes.claims:
        _beside_shared_volumes(evaluation.cycle, found)
    stops, ceilings = found.stops, found.total
    ceilings.append(
        (MOST_SPREAD_REPLICAS if any(each.shifts for each in found.domains) else _UNBOUNDED, _STOPPED)
    )
    if limit is not None:
        ceilings.append((max(limit, 0), _STOPPED))
    most, ceiling = min(ceilings, key=lambda each: each[0])

    groups = _grouped(cluster, found.rooms, found.domains)
    replicas = _fill(groups, most)
    nodes: dict[str, int] = {}
    for group in groups:
        full = next((bound.obstacle for bound, domain in group.domains if bound.room(domain) <= 0), None)
        for name, share in _share(group.rooms, group.placed).items():
            nodes[name] = share
            if share < group.rooms[name]:
                stops[name] = full or ceiling
    counts = Counter(stops.values())

    def rank(stop: Obstacle) -> tuple[bool, bool, int, str]:
        return stop != ceiling, rule_named(stop.rule).reads_only_the_node, -counts[stop], stop.reason

    limits = [(stop, counts[stop]) for stop in sorted(counts, key=rank)]
    exact = found.exact and len({each.key for each in found.domains}) <= 1 and _STOPPED not in stops.values()
    placed = {name: nodes[name] for name in sorted(nodes) if nodes[name]}
    return Capacity(replicas, placed, limits, exact, evaluation.notes())


def _one_on_each_node(cluster: Cluster, pod: Pod, found: ReplicaLimits) -> None:
    for name, room in found.rooms.items():
        served = any(each.node and each.daemon_set == pod.daemon_set for each in cluster.placed.on(name))
        if room or served:
            found.rooms[name], found.stops[name] = int(not served), _ONE_PER_NODE


def _beside_shared_volumes(cycle: CycleState, found: ReplicaLimits) -> None:
    """kube-scheduler would spread the replicas, but they start only where their one volume is attached."""
    shared = {each.claim.key for each in cycle.once(mounts_of).found if not each.own}
    if not shared:
        return
    with cycle.cluster.fork() as future:
        had = {
            key: {each.node for each in users.values()}
            for key in shared
            if (users := future.volumes.users.get(key))
        }
        first = place(future, cycle.pod)
        claims = [each for each in attached_claims(future, cycle.pod) if each.key in shared]
    for claim in claims:
        stop = Obstacle("volume", f"ReadWriteOnce claim {claim.metadata.name} is attached to another node")
        for name in found.rooms.keys() - had.get(claim.key, {first}):
            found.exact &= not found.rooms[name]
            found.lower(name, 0, stop)


def _grouped(cluster: Cluster, rooms: dict[str, int], bounds: list[DomainLimit]) -> list[_Group]:
    groups: dict[tuple[str | None, ...], _Group] = {}
    for name, room in rooms.items():
        if room:
            node = cluster.nodes[name]
            key = tuple(node.labels.get(bound.key) for bound in bounds)
            if key not in groups:
                groups[key] = _Group(
                    [(each, node.labels[each.key]) for each in bounds if each.key in node.labels]
                )
            group = groups[key]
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
