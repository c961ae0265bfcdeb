"""Small clusters for `berth simulate`, as a snapshot has them."""

from tests.harness.objects import node, pod, stored

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
UNREADY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}
FITS_ONCE_DELETED = "Nothing is stranded once the lost nodes have been deleted from the API."


def nodes(*names, **options):
    return [node(name, **options) for name in names]


def zoned(**zones):
    return [node(name, labels={ZONE: zone}) for name, zone in zones.items()]


def owner(kind, name, api_version="apps/v1"):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "uid": f"uid-{name}"}}


def replicas(name, *places, kind="ReplicaSet", status=READY, **spec):
    """The pods NAME-0, NAME-1 and so on, of a Deployment by default. A place of None is Pending."""
    controller = owner(kind, f"{name}-5d8f" if kind == "ReplicaSet" else name)
    labels = {"app": name} | ({"pod-template-hash": "5d8f"} if kind == "ReplicaSet" else {})
    return [
        stored(
            pod(
                f"{name}-{n}",
                node=place,
                owner=controller,
                labels=labels,
                status=place and status,
                **spec,
            )
        )
        for n, place in enumerate(places)
    ]


def budget(app, *, healthy=None, desired=None, name=None, **spec):
    """Without `healthy` it has no status."""
    body = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
    body["metadata"] = {"name": name or app, "namespace": "default"}
    body["spec"] = {"selector": {"matchLabels": {"app": app}}} | spec
    if healthy is not None:
        body["status"] = {"observedGeneration": 1, "currentHealthy": healthy, "desiredHealthy": desired}
        body["status"]["disruptionsAllowed"] = max(healthy - desired, 0)
    return stored(body)


def names(entries):
    return [each["pod"].removeprefix("default/") for each in entries]


def moves(answer):
    return {each["pod"].removeprefix("default/"): (each["from"], each["to"]) for each in answer["placements"]}
