"""The pod that a stored workload would make now."""

from typing import Any

import msgspec

from extender.config.manifests import Workload, workloads_of
from extender.model.errors import InputError
from extender.model.kinds import Kind
from extender.state.cluster import Cluster
from extender.workloads.api_admission.chain import admit

# Finding a workload's missing pods, and playing its rollout, take these beside ANSWER_KINDS.
OWNER_KINDS = (Kind.DEPLOYMENT, Kind.JOB)


def admitted(cluster: Cluster, kind: str, namespace: str, name: str, spec: Any) -> Workload | None:
    """None if the source lacks the template, as an older snapshot does, or if Berth can't read it."""
    written = msgspec.json.decode(msgspec.json.encode(spec))
    try:
        [workload] = workloads_of({"kind": kind, "metadata": {"name": name}, "spec": written}, namespace, "")
        return admit(cluster, workload, thorough=True)
    except InputError:
        return None
