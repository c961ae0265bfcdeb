"""`-o html` and `berth report`."""

import html
import re

import pytest
import yaml

from extender.reports.audit import TITLES
from tests.cli.commands import EXAMPLES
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
