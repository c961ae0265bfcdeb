"""The files of `berth report` and `-o html`."""

from collections.abc import Sequence
from typing import Any

from extender.analysis.simulate.simulation import Question, Simulation
from extender.disruption.consolidation import ALREADY_EMPTY
from extender.disruption.plan import MovePlan
from extender.model.owners import applied_as
from extender.model.units import counted, some
from extender.reports.usage import Use, totals
from extender.state.cluster import Cluster
from extender.web.changes import changes_of_plan, changes_of_simulation
from extender.web.drawing import percent
from extender.web.held import HeldCluster
from extender.web.render import document
from extender.web.views.audit import audit_view
from extender.web.views.cluster import cluster_view
from extender.web.views.queues import queues_view
from extender.web.views.waiting import waiting_view

Verdict = Sequence[tuple[str, str]]  # Each sentence comes with its tone: good, warn, bad or plain.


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
    cluster: Cluster, answer: Simulation, data: dict[str, Any], verdict: Verdict, results: dict[str, str]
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
        asked=_asked(answer.question),
        changes=changes_of_simulation(answer),
        uses=uses,
        results=results,
    )


def plan_report(
    cluster: Cluster, heading: str, data: dict[str, Any], verdict: Verdict, plan: MovePlan
) -> str:
    # As in the verdict, a node that only waits to be deleted does not count as staying.
    staying = sum(each["reason"] != ALREADY_EMPTY for each in data.get("kept", ()))
    context = {"heading": heading, "data": data, "verdict": verdict, "staying": staying}
    requests = [move.pod.footprint.requests for move in plan.moves]
    changes = changes_of_plan(cluster, plan)
    return document("plan.html", cluster, changes=changes, requests=requests, **context)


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
