"""Stored objects for plans: a DaemonSet, and pods that a ReplicaSet owns."""

from tests.cli.commands import daemon_pod
from tests.harness.components import DEFAULT_CONFIG
from tests.harness.objects import daemon_set, node, pod, stored

RUNNING = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
_MOST_ALLOCATED = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
PACKING = DEFAULT_CONFIG | {"profiles": [{"pluginConfig": [_MOST_ALLOCATED]}]}


def owner(name, kind="ReplicaSet", version="apps/v1"):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "uid": f"uid-{name}"}}


def replica(name, on, cpu="1", **options):
    """Its workload and its app label are its name up to the first dash."""
    app = name.partition("-")[0]
    defaults = {"owner": owner(app), "labels": {"app": app}, "status": RUNNING if on else None}
    return stored(pod(name, node=on, cpu=cpu, **defaults | options))


def with_owners(objects):
    """Adds each ReplicaSet that the pods name and that is not there. Its last pod is its template."""
    given = {each["metadata"]["name"] for each in objects if each["kind"] == "ReplicaSet"}
    owned = {}
    for each in objects:
        for reference in each["metadata"].get("ownerReferences", ()):
            if reference["kind"] == "ReplicaSet" and reference["name"] not in given:
                owned.setdefault(reference["name"], []).append(each)
    return [*objects, *(replica_set(name, pods[-1], len(pods)) for name, pods in owned.items())]


def replica_set(name, like, replicas=1):
    metadata = {key: like["metadata"].get(key) for key in ("labels", "annotations")}
    template = {"metadata": metadata, "spec": like["spec"] | {"nodeName": None, "priority": None}}
    return stored(owner(name) | {"spec": {"replicas": replicas, "template": template}}, namespace="default")


def worker(name, cpu="4", **options):
    """A node that the DaemonSets here select. They select no other."""
    return node(name, cpu=cpu, labels={"role": "worker"} | options.pop("labels", {}), **options)


def agent(name="agent", cpu="1", **options):
    return daemon_set(name, cpu=cpu, nodeSelector={"role": "worker"}, **options)


def waiting_on(*nodes, name="agent", **options):
    made = stored(agent(name, **options))
    return [made, *(daemon_pod(made, each, bound=False) for each in nodes)]


def rolling(old_cpu, new_cpu, *nodes, name="agent", **options):
    """A DaemonSet with a new template, whose old pods are all still there."""
    old = stored(agent(name, old_cpu, **options))
    pods = [daemon_pod(old, each, labels={"pod-template-generation": "1"}, status=RUNNING) for each in nodes]
    annotations = {"deprecated.daemonset.template.generation": "2"}
    return [
        stored(agent(name, new_cpu, **options), uid=old["metadata"]["uid"], annotations=annotations),
        *pods,
    ]


def budget(app, allowed, name=None):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name or app, "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": app}}},
        "status": {"disruptionsAllowed": allowed, "observedGeneration": 1},
    }
