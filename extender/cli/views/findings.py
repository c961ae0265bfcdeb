"""The report of `berth audit`."""

from extender.analysis.audit import Finding
from extender.cli.output import GREEN, RED, YELLOW, say, say_rest
from extender.model.units import counted
from extender.reports.audit import TITLES
from extender.state.cluster import Cluster

SHOWN_FINDINGS = 20


def print_findings(cluster: Cluster, findings: list[Finding]) -> None:
    for kind, title in TITLES.items():
        found = [finding for finding in findings if finding.kind == kind]
        if not found:
            continue
        say(f"{title} ({len(found):,})", YELLOW)
        for finding in found[:SHOWN_FINDINGS]:
            say(finding.message, indent=2, hang=4)
            for cause in finding.causes:
                say(cause, indent=4, hang=2)
        say_rest(len(found) - SHOWN_FINDINGS)
        print()
    nodes, pods = counted(len(cluster.nodes), "node"), counted(len(cluster.pods), "pod")
    looked_at = f"{nodes}, {pods} and {counted(len(cluster.daemon_sets), 'DaemonSet')}"
    if findings:
        say(f"{counted(len(findings), 'problem')} in {looked_at}.", RED)
    else:
        say(f"No problems in {looked_at}.", GREEN)
