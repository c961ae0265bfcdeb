"""The dashboard, the alerts and the manual, against what a running sidecar serves."""

import re

import orjson
import yaml

from tests.deploy.tools import DEPLOY, REPOSITORY

METRIC = re.compile(r"\b((?:berth|process)_\w+)(?:\{([^}]*)\})?")
MATCHER = re.compile(r'(\w+)(=|!=|=~)"([^"]*)"')
GROUPING = re.compile(r"\b(?:by|without) \(([^)]*)\)")
FROM_PROMETHEUS = {"job", "instance"}


def queries():
    """Each expression, with the text that names its labels."""
    for group in yaml.safe_load((DEPLOY / "monitoring/alerts.yaml").read_text())["groups"]:
        for rule in group["rules"]:
            yield rule["expr"], re.findall(r"\$labels\.(\w+)", str(rule["annotations"]))
    dashboard = orjson.loads((DEPLOY / "monitoring/dashboard.json").read_bytes())
    yield from ((each["query"], []) for each in dashboard["templating"]["list"] if each["type"] == "query")
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            yield target["expr"], re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", ""))


def test_every_metric_and_label_that_is_named_is_served_and_documented(plane, start_berth):
    queue = {"max": {"cpu": "1"}, "guaranteed": {"cpu": "1"}}
    berth = start_berth(kubeconfig=plane.kubeconfig, policy={"queues": {"root.batch": queue}})
    served = {}
    for sample in berth.metrics():
        for label, value in sample.labels.items():
            served.setdefault(sample.name, {}).setdefault(label, set()).add(value)
        served.setdefault(sample.name, {})

    for expression, shown in queries():
        selectors = METRIC.findall(expression)
        assert selectors or expression.startswith("up{"), expression
        labels = set(FROM_PROMETHEUS)
        for name, matchers in selectors:
            assert name in served, expression
            labels |= served[name].keys()
            for label, _, value in MATCHER.findall(matchers):
                assert label in FROM_PROMETHEUS or value in served[name][label], expression
        grouped = re.findall(r"\w+", " ".join(GROUPING.findall(expression)))
        assert {*grouped, *shown} <= labels, expression

    manual = (REPOSITORY / "docs/metrics.md").read_text()
    families = {re.sub("_(bucket|count|sum)$", "", name) for name in served if name.startswith("berth_")}
    assert set(re.findall(r"^\| `(berth_\w+)`", manual, re.MULTILINE)) == families
    assert all(f"`{rule}`" in manual for rule in served["berth_refusals_total"]["rule"])
