"""Missing pods and remedies for whole workloads, under the real controllers."""

import re

from extender.analysis.explain import never_created
from tests.cli.commands import pod_term, required
from tests.e2e.observing import is_unschedulable
from tests.harness import wait_until
from tests.harness.objects import daemon_set, deployment, namespace, node, priority_class
from tests.harness.storage import HOST

CONTROLLERS = "deployment", "replicaset", "statefulset", "daemonset", "job", "resourcequota"
KINDS = {"Deployment": "deployments", "StatefulSet": "statefulsets", "Job": "jobs", "DaemonSet": "daemonsets"}


def workload(kind, name, replicas=2, spec=None, **options):
    made = (
        daemon_set(name, **options) if kind == "DaemonSet" else deployment(name, replicas=replicas, **options)
    )
    if kind == "Job":
        template = made["spec"]["template"]
        template["spec"]["restartPolicy"] = "Never"
        made |= {"apiVersion": "batch/v1", "spec": {"template": template, "parallelism": replicas}}
    return made | {"kind": kind, "spec": made["spec"] | (spec or {})}


def test_pending_shows_the_pods_that_admission_refuses(plane, berth, monkeypatch):
    api, live = plane.api, ("--kubeconfig", plane.kubeconfig)
    monkeypatch.setattr(never_created, "SETTLING_SECONDS", 0)
    strict = namespace("strict", {"pod-security.kubernetes.io/enforce": "baseline"})
    api.create_all([node("n1"), node("n2"), namespace("capped"), strict])
    metadata = {"name": "team", "namespace": "capped"}
    hard = {"requests.cpu": "150m"}
    api.create({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}})
    plane.start_controllers(*CONTROLLERS)
    plane.start_scheduler()
    plane.start_kubelet()
    wait_until(lambda: api.get("resourcequotas", "team", "capped").get("status", {}).get("used"))
    causes = {
        "quota": ({"namespace": "capped", "cpu": "200m"}, "quota", "ResourceQuota team by 250m"),
        "class": ({"priorityClassName": "gone"}, "admission", "Create PriorityClass gone"),
        "secure": ({"namespace": "strict", "hostNetwork": True}, "admission", "Pod Security level baseline"),
    }
    wanted = {}
    for kind in KINDS:
        for name, (options, rule, words) in causes.items():
            api.create(workload(kind, name, **options))
            is_known = kind == "Deployment" or name != "secure"
            wanted[f"{kind}/{name}"] = (
                (rule, words) if is_known else ("unknown", "kubectl describe -n strict")
            )
    api.create(workload("Job", "suspended", spec={"suspend": True}, priorityClassName="gone"))
    api.create(workload("Job", "finished", spec={"completions": 0}, priorityClassName="gone"))
    api.create(workload("StatefulSet", "in-order", cpu="9"))
    api.create(workload("DaemonSet", "nowhere", nodeSelector={"a": "b"}, priorityClassName="gone"))
    api.create_all([workload(kind, "well") for kind in KINDS])

    def missing(*source):
        items = berth.json("pending", *(source or live))["items"]
        return {each["workload"]: each for each in items if each["neverCreated"]}

    wait_until(lambda: missing().keys() == wanted.keys(), what=lambda: missing().keys() ^ wanted.keys())
    found = missing()
    for name, (rule, words) in wanted.items():
        assert (found[name]["rule"], found[name]["neverCreated"]) == (rule, 2), name
        assert words in found[name]["remedy"], name
    saved = "--snapshot", berth.write("saved.json", berth.run("snapshot", *live).out)
    assert missing(*saved) == found
    assert "24 pods were never created" in berth.run("pending", *saved).out
    for name, item in found.items():
        answer = berth.json("explain", name, "-n", item["namespace"], *saved)
        assert (answer["cause"]["rule"], answer["remedies"]) == (item["rule"], [item["remedy"]])

    api.create(priority_class("gone", 0))
    for kind in list(KINDS.values())[1:]:
        api.delete(kind, "quota", "capped")
    api.patch("resourcequotas", "team", {"spec": {"hard": {"requests.cpu": "400m"}}}, "capped")
    wait_until(lambda: all(name.endswith("/secure") for name in missing()), what=missing)
    assert len(api.list("pods", "capped")) == 2


def test_a_rollout_ends_when_its_remedy_is_followed(plane, api, berth):
    api.create_all([node(f"n{n}") for n in range(3)])
    plane.start_controllers(*CONTROLLERS)
    plane.start_scheduler()
    plane.start_kubelet()
    apart = required("podAntiAffinity", pod_term(HOST, app="web"))
    api.create_all([deployment("web", replicas=4, affinity=apart), workload("StatefulSet", "db", cpu="500")])

    def pods(app):
        return api.list("pods", labels=f"app={app}")

    def remedy(name):
        items = berth.json("pending", "--kubeconfig", plane.kubeconfig)["items"]
        return [each["remedy"] for each in items if each["workload"] == name]

    def is_running(app, count, has_changed):
        found = [each["spec"] for each in pods(app)]
        return len(found) == count and all(each.get("nodeName") and has_changed(each) for each in found)

    wait_until(lambda: sum(map(is_unschedulable, api.list("pods"))) == 2 and len(api.list("pods")) == 5)
    wait_until(lambda: api.get("deployments", "web")["status"].get("availableReplicas") == 3)
    [said] = remedy("Deployment/web")
    most = re.match(r"Make its anti-affinity preferred; set its maxUnavailable to (\d)\.", said)
    assert most, said
    # The first half alone stalls the rollout, and the remedy is then the second half.
    api.patch("deployments", "web", {"spec": {"template": {"spec": {"affinity": None}}}})
    rest = f"Set its maxUnavailable to {most[1]}."
    wait_until(lambda: any(each.startswith(rest) for each in remedy("Deployment/web")))
    api.patch(
        "deployments", "web", {"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": int(most[1])}}}}
    )
    # kube-scheduler retries a pod only after five minutes if another pod's anti-affinity has refused it.
    wait_until(lambda: sum("affinity" in each["spec"] for each in pods("web")) < 3)
    for each in filter(is_unschedulable, pods("web")):
        api.delete("pods", each["metadata"]["name"])
    wait_until(lambda: is_running("web", 4, lambda spec: "affinity" not in spec))

    [said] = remedy("StatefulSet/db")
    assert said.startswith("Write its cpu as 500m")
    assert "; then delete pod db-0" in said
    fixed = workload("StatefulSet", "db", cpu="500m")["spec"]["template"]
    api.patch("statefulsets", "db", {"spec": {"template": fixed}})
    wait_until(lambda: api.get("statefulsets", "db")["status"]["observedGeneration"] == 2)
    assert [is_unschedulable(each) for each in pods("db")] == [True]
    assert remedy("StatefulSet/db")[0].startswith("Delete pod db-0")
    api.delete("pods", "db-0")
    wait_until(lambda: is_running("db", 2, lambda spec: True))
