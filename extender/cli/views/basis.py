"""What every answer says of its own grounds: which scheduler it is for, and what was not checked."""

from collections.abc import Sequence

from extender.cli.output import DIM, YELLOW, say, say_rest
from extender.model.unchecked import Unchecked
from extender.state.cluster import Cluster

SHOWN_UNCHECKED = 20


def print_basis(cluster: Cluster, unchecked: Sequence[Unchecked]) -> None:
    if unchecked:
        print()
        say("Not checked:", YELLOW)
    for what, reason in unchecked[:SHOWN_UNCHECKED]:
        say(f"{what}: {reason}", indent=2, hang=2)
    say_rest(len(unchecked) - SHOWN_UNCHECKED)
    if cluster.policy.is_stock:
        print()
        say("This is for a stock scheduler: no policy of Berth's was found or given.", DIM)
