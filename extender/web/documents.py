"""The files of `berth report` and `-o html`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from extender.analysis.simulate.simulation import Question
from extender.disruption.goals.fit_pod import FitPod
from extender.disruption.plan import MovePlan
from extender.model.owners import applied_as
from extender.model.pod import Pod
from extender.model.units import counted, some
from extender.reports.nodes import node_item
from extender.reports.usage import Use, totals, use_of
from extender.state.cluster import Cluster
from extender.web.drawing import Part, percent
from extender.web.held import HeldCluster
from extender.web.render import document
from extender.web.views.audit import audit_view
from extender.web.views.cluster import MOST_DRAWN, bound_to, cluster_view, parts_of
from extender.web.views.queues import queues_view
from extender.web.views.waiting import waiting_view

Verdict = Sequence[tuple[str, str]]  # Each sentence comes with its tone: good, warn, bad or plain.


class Change(NamedTuple):
    """One resource of a node, before a plan and after it. The pods that move are marked."""

    before: Use
    before_pods: list[Part]
    after: Use
    after_pods: list[Part]


def cluster_report(held: HeldCluster) -> str:
    context: dict[str, Any] = {}
    # The last of these may put a stock scheduler in place of the default policy.
    for view in (cluster_view, queues_view, audit_view, waiting_view):
        context |= view(held, {})
    del context["command"]
    return document("report.html", held.cluster, verdict=_cluster_verdict(context), **context)


def _cluster_verdict(views: dict[str, Any]) -> Verdict:
    lacking, problems = views["waiting"] + views["never_created"], len(views["audit"]["items"])
    pods = (
        f"{counted(lacking, 'pod')} {'is' if lacking == 1 else 'are'} waiting"
        if lacking
        else "No pod is waiting"
    )
    headline = f"{pods}, and the audit finds {counted(problems, 'problem') if problems else 'no problems'}."
    sentences = [(headline, "bad" if problems else "warn" if lacking else "good")]
    if views["pending"]["unchecked"] or views["audit"]["unchecked"]:
        sentences.insert(0, ("Unchecked: Berth could not see all of this cluster.", "warn"))
    cpu, memory = (percent(views["totals"][each]) for each in ("cpu", "memory"))
    nodes = counted(views["all_nodes"], "node")
    size = f"Pods request {cpu} of the cpu and {memory} of the memory of {nodes}."
    return [*sentences, (size if views["all_nodes"] else "The cluster has no nodes.", "plain")]


def simulation_report(
    cluster: Cluster, question: Question, data: dict[str, Any], verdict: Verdict, results: dict[str, str]
) -> str:
    """`results` has a word for each loss that was tried."""
    before = totals([{"devices": {}} | data["before"]])
    after = totals([{"devices": {}} | data["after"]]) if data["after"] else {}
    nothing = Use(0, 0)
    uses = {name: (before.get(name, nothing), after.get(name, nothing)) for name in before | after}
    return document(
        "simulation.html",
        cluster,
        data=data,
        verdict=verdict,
        asked=_asked(question),
        uses=uses,
        results=results,
    )


def plan_report(
    cluster: Cluster, heading: str, data: dict[str, Any], verdict: Verdict, plan: MovePlan
) -> str:
    moves, emptied = plan.moves, plan.emptied
    leaving: dict[str, list[Pod]] = {name: [] for name in emptied}
    arriving: dict[str, list[Pod]] = {}
    for move in moves:
        leaving.setdefault(move.pod.node or "", []).append(move.pod)
        arriving.setdefault(move.to or "", []).append(move.replacement)
    for goal in plan.goals:
        # A DaemonSet's pod may take the place of an older one, so only the room for it is drawn.
        if isinstance(goal, FitPod) and not goal.pod.daemon_set:
            arriving.setdefault(goal.node, []).append(goal.pod)
    touched = [name for name in dict.fromkeys([*leaving, *sorted(arriving)]) if name in cluster.nodes]
    # A long plan draws some of the nodes that pods leave, and as many of those that they go to.
    drawn = (
        touched if len(touched) <= MOST_DRAWN else touched[: MOST_DRAWN // 2] + touched[-MOST_DRAWN // 2 :]
    )
    items = {name: node_item(cluster, cluster.nodes[name]) for name in drawn}
    asked = {name for move in moves for name, amount in move.pod.footprint.requests.items() if amount}
    resources = [
        name for name in totals(list(items.values())) if name in {"cpu", "memory", *asked} - {"pods"}
    ]
    changes = {
        name: {
            each: _change(
                cluster, name, use_of(item, each), each, leaving.get(name, []), arriving.get(name, [])
            )
            for each in resources
        }
        for name, item in items.items()
    }
    context = {"heading": heading, "data": data, "verdict": verdict, "emptied": set(emptied)}
    requests = [move.pod.footprint.requests for move in moves]
    return document("plan.html", cluster, changes=changes, touched=len(touched), requests=requests, **context)


def _change(
    cluster: Cluster, node: str, use: Use, resource: str, leaving: list[Pod], arriving: list[Pod]
) -> Change:
    gone, new, pods = {pod.uid for pod in leaving}, set(map(id, arriving)), bound_to(cluster, node)
    later = [*(pod for pod in pods if pod.uid not in gone), *arriving]
    before, after = (sum(pod.footprint.requests.get(resource, 0) for pod in each) for each in (pods, later))
    return Change(
        use,
        parts_of(pods, resource, lambda pod: pod.uid in gone),
        use._replace(requested=use.requested + after - before),
        parts_of(later, resource, lambda pod: id(pod) in new),
    )


def _asked(question: Question) -> list[str]:
    released = sorted({"{} {}".format(*applied_as(each.pod)) for each in question.workloads})
    added = [
        f"{'enough nodes' if count is None else counted(count, 'node')} like {name}"
        for name, count in question.add.items()
    ]
    lose_each = [f"each {question.lose_each} in turn"] if question.lose_each else []
    parts = {
        "Drain": question.drain,
        "Lose, perhaps in an outage," if question.outage else "Lose": [*question.lose, *lose_each],
        "Release": released,
        "Add": added,
        "Find": ["spare nodes"] * question.spare,
        "Put": ["every autoscaler at its maximum"] * question.at_max,
        "Delete": ["what emptyDir volumes hold"] * question.delete_emptydir_data,
    }
    return [f"{verb} {some(names)}." for verb, names in parts.items() if names]
