"""`-o html` and `berth report`."""

import html
import re

import pytest
import yaml

from extender.reports.audit import TITLES
from tests.cli.commands import EXAMPLES
from tests.disruption.clusters import budget, replica, rolling, waiting_on, with_owners, worker
from tests.harness.objects import deployment, node, stored


def verdict_in(document):
    tone, sentences = re.search(r'(?s)<div class="verdict (\w+)">(.*?)</div>', document).groups()
    return tone, html.unescape(" ".join(re.findall(r"<p>(.*?)</p>", sentences)))


@pytest.mark.parametrize(
    ("command", "tone"),
    [
        ("simulate --drain pool=old --add new-1 --snapshot pools.yaml", "bad"),
        ("simulate --lose-each node --snapshot roomy.yaml", "good"),
        ("simulate --spare --snapshot roomy.yaml", "good"),
        ("drain n1 --snapshot roomy.yaml", "good"),
        ("drain n2 --snapshot roomy.yaml", "bad"),
        ("consolidate --prices prices.yaml --snapshot roomy.yaml", "good"),
        ("make-room --snapshot cluster.yaml", "good"),
        ("make-room job/train -n ml --snapshot scattered.yaml", "good"),
    ],
)
def test_a_file_leads_with_the_verdict_of_the_table_and_keeps_its_exit_code(
    berth, monkeypatch, command, tone
):
    monkeypatch.chdir(EXAMPLES)
    table, file = berth.run(*command.split()), berth.run(*command.split(), "-o", "html")
    shown, sentences = verdict_in(file.out)
    assert (shown, file.code) == (tone, table.code) and sentences in " ".join(table.out.split())
    assert re.search(r'<article class="stack">\s*<div class="verdict', file.out)
    assert ".yaml" not in file.out and not re.search(r"<script|<link|src=|https?:", file.out)


def drawn_in(document):
    """Each node's tag, its cpu before and after, and the pods that are marked on each side."""
    drawn = {}
    for name, text in re.findall(r'(?s)data-node="(.*?)">(.*?)\n  </div>', document):
        tag = re.search(r'class="tag.*?">(\w+)', text)
        cpu = re.findall(r"(?s)<span>cpu</span>(.*?)<span>(\d+)%", text)
        sides = [(int(share), bar.count('class="marked"')) for bar, share in cpu]
        drawn[name] = tag and tag[1], *sides
    return drawn


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--drain a", {"a": ("drained", (25, 1), (0, 0)), "b": (None, (50, 0), (75, 1))}),
        ("--drain b", {"b": ("blocked", (50, 0), (50, 0))}),
        ("--lose a", {"a": ("lost", (25, 1)), "b": (None, (50, 0), (75, 1))}),
        ("--lose a --outage", {"a": ("lost", (25, 1)), "b": (None, (50, 0), (75, 1))}),
        (
            "--lose a,b --add a=1",
            {"a": ("lost", (25, 1)), "b": ("lost", (50, 1)), "a-copy-1": ("new", (75, 2))},
        ),
    ],
)
def test_a_simulation_draws_each_node_that_changes(berth, flags, expected):
    nodes = [node("a", cpu="4"), node("b", cpu="4"), node("small", cpu="100m")]
    cluster = with_owners([*nodes, replica("web", "a", "1"), replica("db", "b", "2"), budget("db", 0)])
    result = berth.run("simulate", *flags.split(), "-o", "html", cluster=cluster)
    assert drawn_in(result.out) == expected


@pytest.mark.parametrize(
    ("daemon_set", "before"), [(waiting_on("a", cpu="2"), (75, 1)), (rolling("1", "2", "a"), (100, 2))]
)
def test_a_plan_draws_the_daemon_sets_pod_that_it_makes_room_for(berth, daemon_set, before):
    cluster = with_owners([worker("a"), node("b", cpu="4"), replica("web", "a", "3"), *daemon_set])
    document = berth.run("make-room", "--allow-downtime", "-o", "html", cluster=cluster).out
    assert drawn_in(document) == {"a": (None, before, (50, 1)), "b": (None, (0, 0), (75, 1))}


def test_a_file_has_nothing_of_a_release_that_a_snapshot_leaves_out(berth):
    container = {
        "name": "web",
        "image": "web",
        "args": ["s3cret"],
        "env": [{"name": "KEY", "value": "s3cret"}],
    }
    release = deployment("web", containers=[container], annotations={"token": "s3cret"})
    result = berth.run("simulate", "-o", "html", cluster=[stored(node())], manifest=release)
    assert "Release Deployment web." in result.out and "s3cret" not in result.out


def test_a_report_that_could_not_see_the_pods_does_not_say_that_all_is_well(berth):
    tone, sentences = verdict_in(berth.run("report", cluster=[stored(node())], as_given=True).out)
    assert tone == "warn" and sentences.startswith("Unchecked")
    assert verdict_in(berth.run("report", cluster=[stored(node())]).out)[0] == "good"


def test_a_plan_that_could_not_be_checked_leads_with_that(berth):
    cluster = yaml.safe_load((EXAMPLES / "roomy.yaml").read_text())["items"]
    cluster = [each for each in cluster if not each["kind"].endswith("List")]
    result = berth.run("drain", "n1", "-o", "html", cluster=cluster, without=["PodDisruptionBudget"])
    tone, sentences = verdict_in(result.out)
    assert (
        (result.code, tone) == (1, "warn")
        and sentences.startswith("Unchecked")
        and "PodDisruptionBudgets" in result.out
    )


def test_every_kind_of_finding_has_a_title():
    source = (EXAMPLES.parents[1] / "extender/analysis/audit.py").read_text()
    assert set(re.findall(r'Finding\(\s*"(\w+)"', source)) == set(TITLES)
