"""Asks the API server what it would make of a pod. It stores nothing, but it calls the webhooks."""

import re
from typing import Any

from extender.config.manifests import Workload
from extender.kube import api
from extender.kube.connection import Connection
from extender.kube.errors import ApiError

_LACKS_THE_RIGHT = 'cannot create resource "pods"'


async def dry_run(connection: Connection, workloads: list[Workload]) -> list[api.Object | str]:
    """Returns each workload's admitted pod, or the server's reason for refusing it."""
    return [await _admit(connection, each, each.origin.template) for each in workloads if each.origin]


async def _admit(connection: Connection, workload: Workload, template: api.Object) -> api.Object | str:
    pod, claim_templates = workload.pod, workload.spec.get("volumeClaimTemplates")
    given = template["metadata"]
    metadata = {key: given[key] for key in ("labels", "annotations", "ownerReferences") if given.get(key)}
    # A StatefulSet's controller adds these volumes, and the containers' mounts are invalid without them.
    names = [(each.get("metadata") or {}).get("name") for each in claim_templates or ()]
    claims = [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in names]
    spec = template["spec"] | {"volumes": claims + _volumes_except(template["spec"], names)}
    body = {"metadata": metadata | {"generateName": f"{pod.name[:57].rstrip('.-')}-"}, "spec": spec}
    try:
        admitted = await api.create(connection, api.PODS, pod.namespace, body, dry_run=True)
    except ApiError as error:
        if error.status not in (400, 403, 422) or _LACKS_THE_RIGHT in str(error):
            raise
        # The pod's name is random, so it is left out.
        return re.sub(
            r'^(pods "[^"]*" is forbidden|Pod "[^"]*" is invalid): ', "", str(error).partition(": ")[2]
        )
    for key in ("affinity", "topologySpreadConstraints"):
        _unmerge_label_keys(admitted["spec"].get(key))
    spec = admitted["spec"] | {"volumes": _volumes_except(admitted["spec"], names)}
    return {"metadata": admitted["metadata"], "spec": spec}


def _volumes_except(spec: api.Object, names: list[Any]) -> list[api.Object]:
    return [each for each in spec.get("volumes") or () if each and each.get("name") not in names]


def _unmerge_label_keys(part: Any) -> None:
    """The server writes this one pod's values of `matchLabelKeys` into selectors, but replicas differ."""
    if isinstance(part, dict) and (selector := part.get("labelSelector")):
        keys = [*part.get("matchLabelKeys", ()), *part.get("mismatchLabelKeys", ())]
        expressions = selector.get("matchExpressions", ())
        selector["matchExpressions"] = [each for each in expressions if each["key"] not in keys]
    for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        _unmerge_label_keys(inner)
