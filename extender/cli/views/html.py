"""The answers of `-o html`. Each leads with the verdict that its table has."""

import sys
from collections.abc import Iterable
from typing import Any

from extender.analysis.simulate.simulation import Simulation
from extender.cli.output import GREEN, RED, YELLOW, Sentence
from extender.cli.views.simulation import in_a_word, verdict_of
from extender.disruption.plan import MovePlan
from extender.state.cluster import Cluster
from extender.web.documents import Verdict, plan_report, simulation_report

_TONES = {GREEN: "good", YELLOW: "warn", RED: "bad", None: "plain"}


def print_html(html: str) -> None:
    """The file says that it is UTF-8, whatever the terminal's encoding is."""
    sys.stdout.buffer.write(html.encode())
    sys.stdout.buffer.flush()


def print_simulation_html(cluster: Cluster, answer: Simulation, data: dict[str, Any]) -> None:
    results = {each.name: in_a_word(each.outcome) for each in answer.losses}
    print_html(simulation_report(cluster, answer, data, _with_tones(verdict_of(answer)), results))


def print_plan_html(
    cluster: Cluster, heading: str, verdict: Sentence, data: dict[str, Any], plan: MovePlan
) -> None:
    headline, _, rest = verdict[0].partition(". ")
    sentences = [(f"{headline}.", verdict[1]), (rest, None)] if rest else [verdict]
    if data["unchecked"] and verdict[1] == GREEN:
        sentences = [("Unchecked: what is listed below could change this plan.", YELLOW), (verdict[0], None)]
    print_html(plan_report(cluster, heading, data, _with_tones(sentences), plan))


def _with_tones(sentences: Iterable[Sentence]) -> Verdict:
    return [(text, _TONES[colour]) for text, colour in sentences]
