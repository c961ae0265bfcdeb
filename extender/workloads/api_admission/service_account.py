"""The ServiceAccount plugin, which refuses a pod whose account does not exist."""

from extender.model.kinds import Kind
from extender.workloads.api_admission.draft import Draft


def lacks_account(draft: Draft, name: str | None) -> bool:
    return bool(name) and f"{draft.namespace}/{name}" not in draft.cluster.stores[Kind.SERVICE_ACCOUNT].items


def check_service_account(draft: Draft, name: str | None) -> None:
    if lacks_account(draft, name) and draft.cluster.stores[Kind.SERVICE_ACCOUNT].available:
        draft.refusals.append(f"ServiceAccount {name} does not exist")
