"""The JSON of `berth simulate`."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from msgspec.structs import asdict

from extender.analysis.simulate.losses import Loss
from extender.analysis.simulate.outcome import Outcome, Unplaced, Usage
from extender.analysis.simulate.release import title_of
from extender.analysis.simulate.simulation import Simulation
from extender.model.units import counted
from extender.reports.nodes import PLANES
from extender.scheduling.registry import in_words, rule_named


def simulation_data(answer: Simulation) -> dict[str, Any]:
    outcome, question = answer.outcome, answer.question

    def unplaced(each: Unplaced) -> dict[str, Any]:
        about = {"pod": each.pod.key, "workload": title_of(each.pod), "reasons": reasons_of(each)}
        about["rules"] = (
            sorted({reason.rule for reason in each.refusals}) if not each.cause else ["controller"]
        )
        return about | ({"node": each.only_node} if each.only_node else {})

    data: dict[str, Any] = {
        "succeeds": outcome.succeeds and not answer.unchecked,
        "result": answer.result.value,
        "orders": {"tried": outcome.orders_tried, "fit": outcome.orders_that_fit},
        "placements": _by_pod(
            {"pod": each.pod.key, "from": each.origin, "to": each.pod.node} for each in outcome.placements
        ),
        "stranded": _by_pod(map(unplaced, outcome.stranded)),
        "blocked": _by_pod(
            {"pod": pod.key, "node": pod.node, "reason": why[0], "reasons": why}
            for pod, why in outcome.blocked
        ),
        "lost": _by_pod({"pod": pod.key, "node": pod.node} for pod in outcome.lost),
        "preempted": _by_pod({"pod": pod.key, "node": pod.node, "by": by.key} for pod, by in outcome.victims),
        "casualties": _by_pod(map(unplaced, outcome.casualties)),
        "workloads": _workloads_data(outcome),
        "stillPending": _by_pod(map(unplaced, outcome.still_pending)),
    }
    if outcome.loss_kind:
        data["loss"] = outcome.loss_kind.value
    if question.add:
        data |= {"addedNodes": sum(answer.added.values()), "added": dict(answer.added)}
    if question.spare:
        data["spare"] = answer.spare
    if question.lose_each:
        data["losses"] = list(map(_loss_data, answer.losses))
    return data | {
        "before": _usage_data(answer.before),
        "after": _usage_data(outcome.after),
        "notes": answer.notes,
    }


def _by_pod(items: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(items, key=lambda item: item["pod"])


def _workloads_data(outcome: Outcome) -> list[dict[str, Any]]:
    return [asdict(each) | {"state": each.state} for each in sorted(outcome.workloads)]


def _loss_data(loss: Loss) -> dict[str, Any]:
    return {
        "name": loss.name,
        "nodes": loss.nodes,
        "succeeds": loss.outcome.succeeds and not loss.outcome.unchecked,
        "result": loss.outcome.result.value,
        "loss": loss.outcome.loss_kind and loss.outcome.loss_kind.value,
        "workloads": _workloads_data(loss.outcome),
        "casualties": sorted(each.pod.key for each in loss.outcome.casualties),
        "placed": len(loss.outcome.placements),
        "preempted": len(loss.outcome.victims),
        "stranded": sorted(each.pod.key for each in loss.outcome.stranded),
        "lost": sorted(pod.key for pod in loss.outcome.lost),
    }


def _usage_data(usage: Usage | None) -> dict[str, Any] | None:
    if usage is None:
        return None
    return {"nodes": usage.nodes} | {
        key: dict(sorted(usage.planes[each].items())) for key, each in PLANES.items()
    }


def reasons_of(unplaced: Unplaced) -> list[str]:
    """Shortages come before the reasons that no pod's leaving would change."""
    if unplaced.cause:
        return [unplaced.cause]
    counts: Counter[tuple[bool, str]] = Counter()
    for reason, nodes in unplaced.refusals.items():
        counts[rule_named(reason.rule).reads_only_the_node, in_words(reason)] += nodes
    ordered = sorted(counts, key=lambda key: (key[0], -counts[key], key[1]))
    if unplaced.only_node:
        return [f"{unplaced.only_node}: {text}" for _, text in ordered] or [f"no node {unplaced.only_node}"]
    return [f"{counted(counts[key], 'node')}: {key[1]}" for key in ordered] or ["no nodes are left"]
