"""The scores in the answer of `berth explain`."""

from extender.analysis.explain.ranking import Ranking
from extender.cli.output import print_table, say
from extender.config.profile import Plugin
from extender.scheduling.scoring import OWN_SCORE

_TITLES = {
    Plugin.RESOURCES: "RESOURCES",
    Plugin.BALANCE: "BALANCE",
    Plugin.TAINTS: "TAINTS",
    Plugin.NODE_AFFINITY: "NODE-AFFINITY",
    Plugin.POD_AFFINITY: "POD-AFFINITY",
    Plugin.SPREAD: "SPREAD",
    Plugin.IMAGES: "IMAGES",
    OWN_SCORE: "BERTH",
}


def print_ranking(ranking: Ranking) -> None:
    """With one node there is no choice, and nothing is printed."""
    if len(ranking.nodes) < 2:
        return
    shown = [name for name in _TITLES if any(each.plugins.get(name) for each in ranking.nodes)]
    header = ["BEST NODES", "SCORE", *(_TITLES[name] for name in shown)]
    rows = (
        [each.node, str(each.total), *(str(each.plugins[name]) for name in shown)] for each in ranking.nodes
    )
    print()
    print_table(header, rows, right=range(1, len(header)), whole=[0])
    if ranking.caveat:
        say(f"The real choice may differ: {ranking.caveat}.", hang=2)
