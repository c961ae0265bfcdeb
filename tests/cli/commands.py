"""Runs `berth` in this process, on files that a test describes."""

import json
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from extender.cli.main import main
from extender.model.kinds import Kind
from tests.harness.objects import pod, stored

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


class Result(NamedTuple):
    code: int
    out: str
    err: str


def complete(objects, *, without=()):
    """Adds an empty list of each kind that has no object, as `berth snapshot` does. Drops those `without`."""
    kept = [each for each in objects if each.get("kind") not in without]
    skipped = {*without, *(each.get("kind") for each in kept)}
    return kept + [
        {"apiVersion": kind.served.api_version, "kind": f"{kind.api_kind}List", "items": []}
        for kind in Kind
        if kind.value not in skipped
    ]


def with_controllers(objects):
    """Adds the pods' ReplicaSets and StatefulSets, if the kind is missing. The last pod is the model."""
    missing, owned = {"ReplicaSet", "StatefulSet"} - {each.get("kind") for each in objects}, {}
    for each in (each for each in objects if each.get("kind") == "Pod"):
        for owner in each["metadata"].get("ownerReferences", ()):
            if owner["kind"] in missing and owner["apiVersion"] == "apps/v1":
                key = owner["kind"], each["metadata"].get("namespace"), owner["name"], owner["uid"]
                owned.setdefault(key, []).append(each)
    made = []
    for (kind, namespace, name, uid), pods in owned.items():
        template = {
            "metadata": {key: pods[-1]["metadata"].get(key) for key in ("labels", "annotations")},
            "spec": pods[-1]["spec"] | {"nodeName": None, "priority": None},
        }
        if priority := pods[-1]["spec"].get("priority"):
            template["spec"]["priorityClassName"] = f"of-{name}"
            policy = pods[-1]["spec"].get("preemptionPolicy")
            its_class = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": priority}
            made.append(its_class | {"metadata": {"name": f"of-{name}"}, "preemptionPolicy": policy})
        spec = {"replicas": len(pods), "template": template}
        if kind == "StatefulSet":
            spec["podManagementPolicy"] = "Parallel"
            template["spec"]["volumes"] = None
        metadata = {"name": name, "namespace": namespace, "uid": uid}
        made.append({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec})
    return [*objects, *made]


class Commands:
    def __init__(self, folder, capsys, monkeypatch):
        self._folder, self._capsys, self._monkeypatch = folder, capsys, monkeypatch

    def write(self, name, content):
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        path = self._folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def run(self, *arguments, cluster=None, manifest=None, policy=None, without=(), as_given=False):
        """Unless `as_given` is set, `cluster` lacks only the kinds `without`, and Berth is installed."""
        if cluster is not None and not as_given:
            cluster = with_controllers(cluster) if arguments[0] == "simulate" else cluster
            cluster = complete(cluster, without=without)
            is_installed = any(each.get("kind") == "ConfigMap" for each in cluster)
            if policy is None and not is_installed and "--policy" not in arguments:
                policy = "{}"
        if cluster is not None:
            snapshot = {"apiVersion": "v1", "kind": "List", "items": cluster}
            arguments += ("--snapshot", self.write("cluster.json", snapshot))
        if manifest is not None:
            arguments += ("-f", self.write("manifest.yaml", manifest))
        if policy is not None:
            arguments += ("--policy", self.write("policy.yaml", policy))
        self._monkeypatch.setattr(sys, "argv", ["berth", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        return Result(exit.value.code, *self._capsys.readouterr())

    def json(self, *arguments, **files):
        result = self.run(*arguments, "-o", "json", **files)
        assert result.out, result.err
        return json.loads(result.out)

    def error(self, *arguments, **files):
        """The one line that a refused command prints."""
        result = self.run(*arguments, **files)
        assert (result.code, result.out, result.err.count("\n")) == (2, "", 1), result
        return result.err.strip().replace(f"{self._folder}/", "")


def daemon_pod(daemon_set, node, *, bound=True, **options):
    """The pod that a stored DaemonSet's controller makes for a node."""
    metadata = daemon_set["metadata"]
    made = pod(f"{metadata['name']}-{node}", namespace=metadata["namespace"], owner=daemon_set, **options)
    made["spec"] = daemon_set["spec"]["template"]["spec"] | ({"nodeName": node} if bound else {})
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    made["spec"]["affinity"] = {"nodeAffinity": required}
    return stored(made)


def pod_term(key, **labels):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}}


def required(kind, *terms):
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": list(terms)}}


def spread(key, max_skew=1, options=None, **labels):
    return (
        pod_term(key, **labels)
        | {"maxSkew": max_skew, "whenUnsatisfiable": "DoNotSchedule"}
        | (options or {})
    )
