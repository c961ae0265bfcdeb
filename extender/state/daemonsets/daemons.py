"""The pods of one DaemonSet: where they are, which are outdated, and how large the next will be."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from extender.model.daemonset import DaemonSet
from extender.model.node import Node
from extender.model.pod import Pod
from extender.state.daemonsets.pods_by_node import PodsByNode
from extender_core.counts import add_count
from extender_core.footprint import Footprint
from extender_core.ports import HostPort

GENERATION, _HASH = "pod-template-generation", "controller-revision-hash"


def node_of(pod: Pod) -> str | None:
    """Where a DaemonSet's pod is, or is waiting to go."""
    return pod.node or pod.constraints.pinned_to


def largest(footprints: Iterable[Footprint]) -> Footprint:
    """The most of each resource that any of them takes, and all of their ports."""
    requests: Counter[str] = Counter()
    limits: Counter[str] = Counter()
    ports: set[HostPort] = set()
    for each in footprints:
        requests |= Counter(each.requests)
        limits |= Counter(each.limits)
        ports.update(each.ports)
    return Footprint(requests, limits, tuple(sorted(ports, key=lambda port: (port.port, str(port)))))


@dataclass(slots=True)
class _Revision:
    """The kinds of pod that were made from one generation of the template."""

    hashes: dict[str | None, int] = field(default_factory=dict)
    sizes: dict[Footprint, int] = field(default_factory=dict)
    selectors: dict[tuple[tuple[str, str], ...], int] = field(default_factory=dict)
    next_size: tuple[Footprint, Footprint] | None = None  # a template's size, and the answer for it


class Daemons:
    def __init__(self) -> None:
        self.on_node = PodsByNode()
        self._alike: dict[Hashable, int] = {}  # the pods, by all that a revision keeps of them
        self._revisions: dict[tuple[str, str | None], _Revision] = {}  # by owner's UID and generation

    def file(self, pod: Pod, node: str, sign: int) -> bool:
        """Add or remove a pod. True for the first or last of its kind, which needs `count` too."""
        self.on_node.count(pod, node, sign)
        before = len(self._alike)
        add_count(self._alike, _kind_of(pod), sign)
        return before != len(self._alike)

    def count(self, pod: Pod, sign: int) -> bool:
        """Add or remove a kind of pod. Returns whether that may change what other nodes reserve."""
        key = revision_of(pod)
        revision = self._revisions.get(key) or self._revisions.setdefault(key, _Revision())
        before = len(revision.hashes), len(revision.sizes)
        add_count(revision.hashes, pod.labels.get(_HASH), sign)
        add_count(revision.sizes, pod.footprint, sign)
        add_count(revision.selectors, _shareable_selector(pod), sign)
        if before == (len(revision.hashes), len(revision.sizes)):
            return False
        revision.next_size = None
        if not revision.sizes:
            del self._revisions[key]
        return True

    def is_running(self, daemon_set: DaemonSet) -> bool:
        """Whether the current template has a pod anywhere."""
        return (daemon_set.uid, daemon_set.generation) in self._revisions

    def has_twin(self, pod: Pod) -> bool:
        """Whether the other pods show all that this one shows of admission."""
        return self._alike[_kind_of(pod)] > 1

    def next_size(self, daemon_set: DaemonSet) -> Footprint:
        """Admission may add to a template and a pod may be resized down, so the largest of them counts."""
        template = daemon_set.template.footprint
        revision = self._revisions.get((daemon_set.uid, daemon_set.generation))
        if revision is None:
            return template
        if revision.next_size is None or revision.next_size[0] != template:
            revision.next_size = template, largest([template, *revision.sizes])
        return revision.next_size[1]

    def outdated_size(self, daemon_set: DaemonSet) -> Footprint | None:
        """The largest of its pods of any revision."""
        own = (each for (owner, _), each in self._revisions.items() if owner == daemon_set.uid)
        sizes = [size for revision in own for size in revision.sizes]
        return largest(sizes) if sizes else None

    def added_selector(self, daemon_set: DaemonSet) -> set[tuple[str, str]]:
        """The node labels that admission has demanded of all its current pods, as PodNodeSelector does."""
        revision = self._revisions.get((daemon_set.uid, daemon_set.generation))
        own = daemon_set.template.constraints.node_selector
        if revision is None or own in revision.selectors:
            return set()
        return set.intersection(*map(set, revision.selectors)).difference(own)

    def may_run_on(self, daemon_set: DaemonSet, node: Node) -> bool:
        return daemon_set.selects(node) and self.added_selector(daemon_set) <= node.labels.items()

    def is_current(self, pod: Pod, daemon_set: DaemonSet) -> bool:
        owner, generation = revision_of(pod)
        if owner and daemon_set.uid and owner != daemon_set.uid:
            return False
        if generation is None or daemon_set.generation in (None, generation):
            return True
        # After a rollback, the pods of an older generation have the current template again.
        revision = self._revisions.get((daemon_set.uid, daemon_set.generation))
        if revision is None:
            return daemon_set.rolled_out
        return _HASH in pod.labels and pod.labels[_HASH] in revision.hashes


def _kind_of(pod: Pod) -> Hashable:
    return revision_of(pod), pod.labels.get(_HASH), pod.footprint, pod.constraints.node_selector


def _shareable_selector(pod: Pod) -> tuple[tuple[str, str], ...]:
    # A selector for one host says nothing about the pods of other nodes.
    return tuple(each for each in pod.constraints.node_selector if each[0] != "kubernetes.io/hostname")


def revision_of(pod: Pod) -> tuple[str, str | None]:
    return pod.owner.uid if pod.owner else "", pod.labels.get(GENERATION)
