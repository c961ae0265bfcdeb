"""The API server makes a claim with `adminAccess` only in a namespace that allows it."""

from collections.abc import Iterator

from extender.model.devices import DeviceClaim
from extender.model.volumes import UNMADE
from extender.workloads.api_admission.draft import Draft

LABEL = "resource.kubernetes.io/admin-access"


def check_admin_access(draft: Draft) -> None:
    requests = (each.exactly for claim in _claims_to_make(draft) for each in claim.requests)
    if any(each and each.admin_access for each in requests):
        labels = draft.cluster.namespaces.get(draft.namespace)
        if labels is not None and labels.get(LABEL) != "true":
            draft.refusals.append(
                f"its claim has adminAccess, and its namespace lacks the label {LABEL}=true"
            )


def _claims_to_make(draft: Draft) -> Iterator[DeviceClaim]:
    devices = draft.cluster.devices
    for each in draft.spec.resource_claims or ():
        if template := devices.templates.get(f"{draft.namespace}/{each.resource_claim_template_name}"):
            yield template.spec.spec.devices
        claim = devices.claims.get(f"{draft.namespace}/{each.resource_claim_name}")
        if claim and claim.uid == UNMADE:
            yield claim.spec.devices
