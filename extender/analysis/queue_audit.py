"""Queues that are past their max, and pods that seem to name the wrong queue."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from difflib import get_close_matches

from extender.analysis.finding import Finding
from extender.model.units import counted, show_amount
from extender.state.cluster import Cluster
from extender.state.queues.tree import DEFAULT_QUEUE, lineage

_CUTOFF = 0.75


def queues_over_max(cluster: Cluster) -> Iterator[Finding]:
    for name, queue in sorted(cluster.policy.queues.items()):
        used = cluster.usage.by_queue[name]
        causes = tuple(
            f"{resource}: {show_amount(resource, amount)} used, and the max is {show_amount(resource, most)}"
            + (f" ({100 * amount // most}%)" if most else "")
            for resource, most in queue.max.items()
            if (amount := used.get(resource, 0)) > most
        )
        if causes:
            yield Finding("queue_over_max", f"queue {name} is over its max", causes)


def unknown_queues(cluster: Cluster) -> Iterator[Finding]:
    """A queue need not be configured, so one under a configured parent counts only if it looks misspelt."""
    configured = cluster.policy.queues.keys() - {"root"}
    if not configured:
        return
    known = {each for name in (*configured, DEFAULT_QUEUE) for each in lineage(name)}
    pods: dict[tuple[str, str], list[str]] = defaultdict(list)
    for pod in cluster.pods.values():
        if pod.membership.queue and pod.membership.queue[:253] not in known:
            pods[pod.membership.queue[:253], pod.namespace].append(pod.key)
    for (name, namespace), keys in sorted(pods.items()):
        meant = _meant(name, known)
        if not meant and not {*configured, DEFAULT_QUEUE}.isdisjoint(lineage(name)):
            continue
        charged = cluster.queues.route((namespace, name)).charged
        causes = (
            *([f"did you mean {meant}?"] if meant else []),
            f"only the limits of {' and '.join(charged)} apply" if charged else "no queue's limits apply",
        )
        message = (
            f"queue {name} is not in the policy, and is named by {counted(len(keys), 'pod')} in {namespace}"
        )
        yield Finding("unknown_queue", message, causes, pods=tuple(sorted(keys)))


def _meant(name: str, known: Collection[str]) -> str | None:
    """Finds a queue that is like the first unknown part of the name, beside it or under another parent."""
    unknown = [each for each in lineage(name) if each not in known][-1]
    parent, _, leaf = unknown.rpartition(".")
    parts = [each.rpartition(".") for each in sorted(known)]
    if close := get_close_matches(leaf, [last for above, _, last in parts if above == parent], 1, _CUTOFF):
        corrected = f"{parent}.{close[0]}"
        return whole if (whole := corrected + name.removeprefix(unknown)) in known else corrected
    return next(("".join(each) for each in parts if each[2] == leaf and parent == "root"), None)
