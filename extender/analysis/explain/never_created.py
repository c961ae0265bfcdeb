"""Why the API server has not created a workload's pods, and what would let it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from extender.analysis.explain.blockers import seconds_since
from extender.analysis.explain.missing_pods import MissingPods, missing_pods
from extender.analysis.explain.templates import admitted
from extender.analysis.explain.typos import Typos
from extender.config.manifests import Workload
from extender.model.api_admission import ApiAdmission, QuotaCharge
from extender.model.kinds import Kind
from extender.model.owners import applied_as
from extender.model.pod import Health, Pod
from extender.model.units import counted, show_amount
from extender.state.cluster import Cluster

SETTLING_SECONDS = 10  # A controller that is not refused makes its next pod within this time.
_LONGEST_MESSAGE = 400
_RETRY = "Its controller may take some minutes to try again."
# These are the API server's words, for refusals that Berth has no model of.
_ADVICE = {
    r'serviceaccount "([^"]+)" not found': "Create ServiceAccount {0}, or correct serviceAccountName.",
    r'violates PodSecurity "([^"]+)"': "Make its template meet the Pod Security level {0}.",
    r'failed calling webhook "([^"]+)"': "Get the webhook {0} working.",
    r'admission webhook "([^"]+)" denied': "Change its template as the webhook {0} demands.",
    r"ValidatingAdmissionPolicy '([^']+)'": "Change its template as ValidatingAdmissionPolicy {0} demands.",
}
_QUOTA = re.compile(r"(?:exceeded|failed|status unknown for) quota: ([^\s,:]+)")


class NeverCreated(NamedTuple):
    missing: MissingPods
    template: Workload | None
    rule: str
    reason: str
    remedy: str

    @property
    def summary(self) -> str:
        return f"{counted(self.missing.number, 'pod')} never created: {self.reason}"


def never_created(cluster: Cluster, namespace: str | None = None) -> list[NeverCreated]:
    """The oldest come first."""
    typos = Typos(cluster)
    found = sorted(missing_pods(cluster, namespace), key=lambda each: (each.since, each[:4]))
    return [answer for each in found if (answer := _diagnose(cluster, each, typos))]


def _diagnose(cluster: Cluster, missing: MissingPods, typos: Typos) -> NeverCreated | None:
    kind = missing.kind if missing.kind in ("Deployment", "StatefulSet", "Job", "DaemonSet") else "ReplicaSet"
    template = admitted(cluster, kind, missing.namespace, missing.name, missing.spec)
    admission = (template and template.pod.admission) or ApiAdmission()
    # The pod's name is random, and would make each report differ.
    message = re.sub(r'^pods? "[^"]*" is forbidden: ', "", missing.failure or "")[:_LONGEST_MESSAGE]
    advice = next(
        (text.format(*m.groups()) for key, text in _ADVICE.items() if (m := re.search(key, message))), ""
    )
    full = [each for each in admission.charges if each.amount > each.room]

    def refused(why: str, remedy: str) -> NeverCreated:
        shown = template and template._replace(
            pod=template.pod.with_admission(replace(admission, refusals=admission.refusals or (why,)))
        )
        return NeverCreated(missing, shown, "admission", f"the API server refuses its pods: {why}", remedy)

    if admission.refusals and template:
        return refused(admission.refusals[0], _for_refusal(cluster, template))
    if advice:
        return refused(message, f"{advice} {_RETRY}")
    if (full or _QUOTA.search(message)) and _frees_quota_soon(cluster, missing):
        return None
    if full and template:
        reason = f"it would exceed ResourceQuota {full[0].quota} for {full[0].entry}"
        steps = [each.text for each in typos.of_cpu(template.pod)]
        text = "; ".join(steps or _raising(cluster, missing, admission.charges))
        return NeverCreated(missing, template, "quota", reason, f"{text[0].upper()}{text[1:]}. {_RETRY}")
    if quota := _QUOTA.search(message):
        remedy = f"If ResourceQuota {quota[1]} has room by now, wait. Otherwise raise it. {_RETRY}"
        return NeverCreated(missing, template, "quota", f"its controller was last told: {message}", remedy)
    events = f"`kubectl describe -n {missing.namespace} {missing.controller}`"
    if missing.failure is not None:
        remedy = f"Correct what the cause names, if it is still so. {events} shows the latest refusal."
        reason = f"its controller was last told: {message}"
        return NeverCreated(missing, template, "admission", reason, remedy)
    age = seconds_since(cluster, missing.since) if cluster.is_dated else None
    if missing.may_be_backing_off or (age is not None and age < SETTLING_SECONDS):
        return None
    remedy = (
        f"Read the events in {events}. A missing ServiceAccount, Pod Security and webhooks show only there."
    )
    return NeverCreated(missing, template, "unknown", "Berth can't tell why its controller made none", remedy)


def _for_refusal(cluster: Cluster, template: Workload) -> str:
    assert template.origin is not None
    spec = template.origin.template["spec"]
    for kind, key in ((Kind.PRIORITY_CLASS, "priorityClassName"), (Kind.RUNTIME_CLASS, "runtimeClassName")):
        store, name = cluster.stores[kind], spec.get(key)
        if name and store.available and name not in store.items and not name.startswith("system-"):
            return f"Create {kind.value} {name}, or correct {key}. {_RETRY}"
    return "Correct its template, or the object that the cause names."


def _pods_of_other_revisions(cluster: Cluster, missing: MissingPods) -> list[Pod]:
    own, key = {pod.uid for pod in missing.pods}, (missing.kind, missing.name)
    return [
        pod for pod in cluster.pods_in(missing.namespace) if applied_as(pod) == key and pod.uid not in own
    ]


def _frees_quota_soon(cluster: Cluster, missing: MissingPods) -> bool:
    """A rollout under a tight quota is refused at each step, and goes on when an old pod has stopped."""
    others = _pods_of_other_revisions(cluster, missing)
    if not others:
        return sum(pod.terminating for pod in missing.pods) >= missing.number
    is_starting = any(pod.node and pod.health is not Health.HEALTHY for pod in missing.pods)
    return is_starting or any(pod.terminating for pod in others)


def _raising(cluster: Cluster, missing: MissingPods, charges: tuple[QuotaCharge, ...]) -> Iterator[str]:
    """Each entry that is too low for all the missing pods, and for the rest of a rollout."""
    old = {pod.uid for pod in _pods_of_other_revisions(cluster, missing)}
    for each in charges:
        # Each old pod will give way to a new one, which may be larger.
        growth = sum(max(each.amount - share, 0) for uid, share in each.holders if uid in old)
        if (short := missing.number * each.amount + growth - each.room) > 0:
            yield f"raise {each.entry} in ResourceQuota {each.quota} by {show_amount(each.resource, short)}"
