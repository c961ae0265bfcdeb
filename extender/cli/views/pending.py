"""The report of `berth pending`."""

from collections import Counter

from extender.analysis.explain.blockers import seconds_since
from extender.analysis.explain.never_created import NeverCreated
from extender.analysis.explain.pending import Waiting
from extender.cli.output import BOLD, GREEN, YELLOW, print_notes, say
from extender.model.units import counted, show_duration
from extender.state.cluster import Cluster

SHOWN_GROUPS = 20


def print_pending(
    cluster: Cluster,
    groups: list[Waiting],
    refused: list[NeverCreated],
    namespace: str | None,
    *,
    verbose: bool,
) -> None:
    where = f" in namespace {namespace}" if namespace else ""
    if groups:
        _print_waiting(cluster, groups, where, verbose=verbose)
    if refused:
        print("\n" * bool(groups), end="")
        _print_never_created(refused, where, verbose=verbose)
    if not (groups or refused):
        say(f"No pod{where} is waiting for a node.", GREEN)


def _print_never_created(refused: list[NeverCreated], where: str, *, verbose: bool) -> None:
    pods = sum(each.missing.number for each in refused)
    say(f"{counted(pods, 'pod')}{where} {'was' if pods == 1 else 'were'} never created.", BOLD)
    print()
    shown = refused if verbose else refused[:SHOWN_GROUPS]
    for each in shown:
        missing = each.missing
        who = f"{missing.namespace} {missing.kind}/{missing.name} ({counted(missing.number, 'pod')})"
        say(f"{who}: {each.reason}", YELLOW, hang=4)
        say(each.remedy, indent=2, hang=2)
    if rest := len(refused) - len(shown):
        print()
        say(f"And {counted(rest, 'more workload')} (--verbose shows all).")


def _print_waiting(cluster: Cluster, groups: list[Waiting], where: str, *, verbose: bool) -> None:
    pods = sum(len(each.pods) for each in groups)
    say(f"{counted(pods, 'pod')}{where} {'is' if pods == 1 else 'are'} waiting for a node.", BOLD)
    print()
    shown = groups if verbose else groups[:SHOWN_GROUPS]
    for group in shown:
        oldest = group.pods[0]
        age = seconds_since(cluster, oldest.created) if cluster.is_dated else None
        waited = (
            f", {show_duration(age)}"
            if age is not None
            else f", since {oldest.created}" * bool(oldest.created)
        )
        who = f"{oldest.namespace} {group.workload} ({counted(len(group.pods), 'pod')}{waited})"
        say(f"{who}: {group.reason}", YELLOW, hang=4)
        place = group.place
        position = f" (Number {place.position:,} of {place.length:,} in {place.queue}.)" if place else ""
        say(group.remedy + position, indent=2, hang=2)
        if verbose:
            say(f"Pods: {', '.join(sorted(pod.name for pod in group.pods))}", indent=2, hang=6)
    if rest := groups[len(shown) :]:
        by_rule = Counter(group.rule for group in rest for _ in group.pods)
        rules = ", ".join(f"{rule} {count:,}" for rule, count in by_rule.most_common())
        print()
        say(f"And {counted(by_rule.total(), 'newer pod')} (--verbose shows all), by rule: {rules}.")
    print_notes(list(dict.fromkeys(note for group in shown for note in group.notes)))
