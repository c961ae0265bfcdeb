"""What a scheduler's configuration requires of every pod, beyond what the pod itself asks for."""

from collections.abc import Iterator

from extender.model.selectors import show_terms
from extender.model.unchecked import Unchecked
from extender.scheduling.rule import CycleState, NodeFilter
from extender_core.fit import Check


class SchedulerProfile(NodeFilter):
    name = "profile"
    selects_nodes = True
    reads = ("scheduler",)

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        profile = cycle.cluster.profile_of(cycle.pod)
        if profile and (terms := profile.required_affinity) is not None:
            yield cycle.cluster.columns.predicate(
                self.reason(f"outside its scheduler's added affinity ({show_terms(terms)})", subject=terms),
                terms,
                lambda node: any(term.matches(node.name, node.labels) for term in terms),
            )

    def unchecked(self, cycle: CycleState) -> Iterator[Unchecked]:
        cluster, requests = cycle.cluster, cycle.pod.footprint.requests
        if not (cluster.scheduler_config and (profile := cluster.profile_of(cycle.pod))):
            return
        reason = "The scheduler's configuration lets it refuse a pod, and Berth has no model of it."
        for name in profile.unknown_filters:
            yield Unchecked(f"Plugin {name}", reason)
        for position, resources, may_be_berth in cluster.scheduler_config.filtering_extenders:
            is_asked = not resources or any(name in requests for name in resources)
            if is_asked and (cluster.policy.is_stock or not may_be_berth):
                yield Unchecked(f"extenders[{position}]", reason)
