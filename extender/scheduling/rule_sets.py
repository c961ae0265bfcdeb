"""Which rules bind a pod, and which of their checks can serve the next pod that is alike."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from operator import attrgetter

from extender.model.pod import Pod
from extender.scheduling.registry import RULES
from extender.scheduling.rule import CycleState, Rule, Scope
from extender.state.cluster import Cluster
from extender_core import fit as core

_MOST_REMEMBERED, _MOST_REMEMBERED_IN_A_FORK = 1024, 8192

Steps = list[Rule | list[core.Check]]


def rules_for(cluster: Cluster, pod: Pod, scope: Scope, last_resort: bool = False) -> "RuleSet":
    of_daemon_set, names_its_node = pod.daemon_set is not None, pod.node is not None and scope is Scope.ALL
    has_placeholders = bool(cluster.placeholders.items)
    key = scope, of_daemon_set, names_its_node, last_resort, has_placeholders
    rule_set: RuleSet | None = cluster.memo.get(key)
    if rule_set is None:
        rules = [
            rule
            for rule in RULES
            if rule.scope <= scope
            and (rule.binds_daemon_set_pods or not of_daemon_set)
            and (rule.checked_by_kubelet or not names_its_node)
            and (rule.binds_critical_pods or not last_resort)
            and (has_placeholders or not rule.needs_placeholders)
            # Where Berth is not installed, only a command's own plan has placeholders.
            and (rule.scope > Scope.POLICY or rule.needs_placeholders or not cluster.policy.is_stock)
        ]
        rule_set = cluster.memo[key] = rule_set_of(tuple(rules))
    return rule_set


class RuleSet:
    """What some rules have in common. Every pod waits for the evaluator, so this is worked out once."""

    def __init__(self, rules: tuple[Rule, ...]) -> None:
        self.rules = rules
        self.final = [rule for rule in rules if type(rule).final_checks is not Rule.final_checks]
        self.asked = [rule for rule in rules if type(rule).checks is not Rule.checks]
        self.names = " ".join(rule.name for rule in rules)
        self.reading_more = [rule for rule in rules if type(rule).depends_on is not Rule.depends_on]
        reading_fields = set(rules).difference(self.reading_more)
        self.reusable = {rule for rule in reading_fields if rule.reusable}
        self.read, self.read_by_all = _reader_for(self.reusable), _reader_for(reading_fields)

    def steps(self, cycle: CycleState) -> Steps:
        """In order: the checks that can serve the next pod that is alike, and the rules to ask each time."""
        steps = (list(rule.checks(cycle)) if rule in self.reusable else rule for rule in self.asked)
        return [step for step in steps if step]

    def for_class(self, cycle: CycleState) -> tuple[Steps, list[Rule]]:
        """The steps of one equivalence class, which ask far fewer rules, and those with final checks."""
        cluster, pod, memo = cycle.cluster, cycle.pod, cycle.cluster.memo
        key = self, self.read(pod), cluster.ledger.layout
        if (shared := memo.get(key)) is None:
            if len(memo) >= (_MOST_REMEMBERED_IN_A_FORK if cluster.is_forked else _MOST_REMEMBERED):
                memo.clear()
            shared = memo[key] = self.steps(cycle)
        steps: Steps = []
        for step in shared:
            if isinstance(step, Rule) and step.has_lasting_checks(cluster, pod):
                step = list(step.checks(cycle))
            if isinstance(step, list) and steps and isinstance(steps[-1], list):
                steps[-1] = steps[-1] + step
            elif step:
                steps.append(step)
        return steps, [rule for rule in self.final if not rule.has_lasting_checks(cluster, pod)]


def _reader_for(rules: set[Rule]) -> Callable[[Pod], Hashable]:
    fields = sorted({field for rule in rules for field in rule.reads})
    return attrgetter(*fields) if fields else lambda pod: None


rule_set_of = lru_cache(maxsize=256)(RuleSet)
