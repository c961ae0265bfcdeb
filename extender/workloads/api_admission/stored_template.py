"""Pod Security and the ServiceAccount for a stored template, whose pods show what webhooks make of it."""

from typing import NamedTuple

from msgspec.structs import replace

from extender.model.api_admission import ApiAdmission
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.model.pod_security import Security
from extender.model.shapes import PodSpec
from extender.model.unchecked import Unchecked
from extender.model.with_security import security_in
from extender.state.cluster import Cluster
from extender.workloads.api_admission.draft import Draft
from extender.workloads.api_admission.pod_security import enforced_level, pod_security_refusal
from extender.workloads.api_admission.service_account import check_service_account
from extender.workloads.controllers import CannotTell, Controllers, NotReplaced


class Sibling(NamedTuple):
    pod: Pod
    template: PodSpec
    same_revision: bool  # The pod is known to have come from that very template.

    @property
    def has_more_containers(self) -> bool:
        return not _container_names(self.pod.sizing) <= _container_names(self.template)


def _container_names(spec: PodSpec) -> set[str | None]:
    return {each.name for each in (*(spec.init_containers or ()), *(spec.containers or ()))}


def check_security(draft: Draft, written: Security | None, sibling: Sibling | None) -> tuple[str, ...]:
    """Returns the kinds that this needed and did not have. Raises CannotTell."""
    had = security_in(sibling.pod) if sibling else None
    # The sibling shows what webhooks make of its template, for better or for worse.
    gets = had if had and sibling and sibling.same_revision else written
    # The plugin looks for the account both before and after the webhooks.
    accounts = dict.fromkeys(each.service_account for each in (written, gets) if each)
    for name in accounts:
        check_service_account(draft, name)
    refusal = pod_security_refusal(draft, gets) if gets else None
    if not draft.refusals and (level := enforced_level(draft)):
        enforced = f"is in a namespace that enforces Pod Security {level}"
        if gets is None:
            raise CannotTell(f"{enforced}, and the snapshot does not show whether it passes (take a new one)")
        old_refusal = pod_security_refusal(draft, had) if had else refusal
        if refusal and not old_refusal:
            raise CannotTell(f"{enforced}, which its template passes only if a webhook changes it")
        if old_refusal and not refusal and sibling and sibling.has_more_containers:
            raise CannotTell(f"{enforced}, which the containers that a webhook adds may not pass")
    if refusal:
        draft.refusals.append(refusal)
    needed = {
        Kind.SERVICE_ACCOUNT: any(accounts),
        Kind.NAMESPACE: gets is not None and bool(gets.baseline or gets.restricted),
    }
    return tuple(kind.value for kind in needed if needed[kind] and not draft.cluster.stores[kind].available)


def with_security_checked(
    cluster: Cluster, pod: Pod, workload: str, written: Security | None, sibling: Sibling | None
) -> Pod:
    """Adds the verdict to the admission of a workload's next pod. `workload` is its kind and its key."""
    before = pod.admission or ApiAdmission()
    draft = Draft(cluster, pod.namespace, pod.sizing, refusals=list(before.refusals))
    try:
        depends_on = tuple(dict.fromkeys(before.depends_on + check_security(draft, written, sibling)))
        after = replace(before, refusals=tuple(dict.fromkeys(draft.refusals)), depends_on=depends_on)
    except CannotTell as error:
        after = replace(before, doubt=Unchecked(workload, f"Its next pod {error}."))
    return pod if after == before else pod.with_admission(after)


def as_sibling(cluster: Cluster, pod: Pod, written: Security | None) -> Sibling:
    """For a pod whose owner's template may be older than the one that gives `written`."""
    try:
        made = Controllers(cluster).next_pod(pod)
    except NotReplaced:
        return Sibling(pod, pod.sizing, same_revision=False)
    return Sibling(pod, made.spec, made.same_revision and made.security == written)
