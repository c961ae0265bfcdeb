"""Pod Security: the level that a namespace's label enforces. The API server's own defaults can't be seen."""

import re

from extender.model.kinds import Kind
from extender.model.namespace import Namespace
from extender.model.pod_security import Security
from extender.model.versions import NEWEST_MINOR_VERSION
from extender.workloads.api_admission.draft import Draft

_LEVEL = "pod-security.kubernetes.io/enforce"


def enforced_level(draft: Draft) -> str | None:
    namespace: Namespace | None = draft.cluster.stores[Kind.NAMESPACE].items.get(draft.namespace)
    level = namespace.labels.get(_LEVEL) if namespace else None
    if level in (None, "privileged"):
        return None
    # The API server takes a level that it can't read for the strictest.
    return level if level == "baseline" else "restricted"


def pod_security_refusal(draft: Draft, security: Security) -> str | None:
    if (level := enforced_level(draft)) is None:
        return None
    namespace: Namespace = draft.cluster.stores[Kind.NAMESPACE].items[draft.namespace]
    version = draft.cluster.server_version or NEWEST_MINOR_VERSION
    if pinned := re.fullmatch(r"v1\.([0-9]{1,4})", namespace.labels.get(f"{_LEVEL}-version", "")):
        version = min(version, int(pinned[1]))
    violations = security.baseline
    # OpenShift fills in the security context first.
    is_filled_in = namespace.metadata.annotations and namespace.metadata.annotations.openshift_uid_range
    if level == "restricted" and not is_filled_in:
        violations += security.restricted
    listed = ", ".join(dict.fromkeys(each.words for each in violations if each.holds_in(version)))
    return (
        f"namespace {draft.namespace} enforces Pod Security {level}, and it has {listed}" if listed else None
    )
