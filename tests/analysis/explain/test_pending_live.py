"""`pending` on a real control plane, where each pod waits for another cause."""

from tests.cli.commands import pod_term, required, spread
from tests.e2e.observing import is_unschedulable, node_of
from tests.harness import storage, wait_until
from tests.harness.objects import daemon_set, deployment, node, pod, priority_class
from tests.harness.storage import DRIVER, HOST, ZONE, among, bound_pair, create_storage, mounts
from tests.harness.volumes import SLOW_CLASS, selected_node, slow_claim

POLICY = {"queues": {"root.batch": {"max": {"cpu": "1"}}}}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def on(name):
    return {"nodeSelector": {HOST: name}}


# Each has the rule, words from the reason, and the pod's options.
WAITING = {
    "large": ("resources", "insufficient cpu", {"cpu": "64"}),
    "selective": ("node_selector", "disk=ssd", {"nodeSelector": {"disk": "ssd"}}),
    "picky": (
        "node_affinity",
        "zone=c",
        {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [among(ZONE, "c")]}}}},
    ),
    "intolerant": ("taint", "team", on("kept")),
    "shut-out": ("cordon", "cordoned", on("closed")),
    "listener": ("host_ports", "8080", on("a") | {"ports": [8080]}),
    "lonely": (
        "pod_affinity",
        "app=cache",
        {"affinity": required("podAffinity", pod_term(HOST, app="cache"))},
    ),
    "aloof": (
        "pod_anti_affinity",
        "app=db",
        on("a") | {"affinity": required("podAntiAffinity", pod_term(HOST, app="db"))},
    ),
    "spreading": ("spread", "rack", {"topologySpreadConstraints": [spread("rack", app="db")]}),
    "claimless": ("volume", "claim absent does not exist", {"volumes": mounts("absent")}),
    "classless": ("volume", "StorageClass gone does not exist", {"volumes": mounts("unbound")}),
    "far": ("volume", "zone=c", {"volumes": mounts("zonal")}),
    "second": ("volume", "ReadWriteOncePod", {"volumes": mounts("single")}),
    "one-more": ("volume", "can attach no more", on("a") | {"volumes": mounts("spare")}),
    "slow": ("volume", "waits for example.com/slow", {"volumes": mounts("slow")}),
    "gated": ("gate", "example.com/wait", {"schedulingGates": [{"name": "example.com/wait"}]}),
    "orphan": ("scheduler", "volcano", {"schedulerName": "volcano"}),
    "urgent": (
        "resources",
        "victims to leave busy: default/low",
        on("busy") | {"cpu": "3", "priorityClassName": "high"},
    ),
    "queued": (
        "queue",
        "root.batch",
        {"cpu": "2", "annotations": {"yunikorn.apache.org/queue": "root.batch"}},
    ),
    "greedy": ("daemonset", "default/logs", on("b") | {"cpu": "3500m"}),
}


def test_pending_is_right_about_each_cause_and_says_the_same_from_a_snapshot(plane, api, start_berth, berth):
    waiting = dict(WAITING)
    if plane.minor_version >= 34:
        uses = [{"name": "gpu", "resourceClaimName": "gpu"}]
        waiting["deviceless"] = ("resource_claim", "gpu does not exist", {"resourceClaims": uses})
    nodes = [node(name, labels={ZONE: name}) for name in ("a", "b", "busy")]
    api.create_all([*nodes, node("kept", taints=["team"]), node("closed", unschedulable=True)])
    api.create_all([priority_class("high", 100), daemon_set("logs", cpu="1", **on("b"))])
    volumes = [
        *bound_pair("zonal", among(ZONE, "c")),
        *bound_pair("single", accessModes=["ReadWriteOncePod"]),
    ]
    volumes += [*bound_pair("spare"), storage.claim("unbound", "gone"), storage.csi_node("a", {DRIVER: 1})]
    create_storage(api, [*volumes, SLOW_CLASS, slow_claim("slow")])
    api.create(pod("db", labels={"app": "db"}, node="a", ports=[8080], volumes=mounts("single")))
    api.create(pod("low", cpu="3", node="busy"))
    api.create_all([pod(name, **options) for name, (_, _, options) in waiting.items()])
    plane.start_scheduler(start_berth(kubeconfig=plane.kubeconfig, policy=POLICY).url)

    def untried():
        names = {each["metadata"]["name"] for each in api.list("pods") if not is_unschedulable(each)}
        return names - {"db", "low", "slow", "gated", "orphan", "deviceless"}

    wait_until(lambda: not untried(), what=untried)
    wait_until(lambda: selected_node(api.get("persistentvolumeclaims", "slow")), what="a node to be selected")
    wait_until(lambda: api.get("pods", "low")["metadata"].get("deletionTimestamp"), what="a victim")
    wait_until(lambda: api.get("pods", "urgent")["status"].get("nominatedNodeName"), what="a nomination")

    live = "--kubeconfig", plane.kubeconfig
    items = berth.json("pending", *live, policy=POLICY)["items"]
    found = {item["workload"].removeprefix("Pod/"): item for item in items}
    assert {name: item["rule"] for name, item in found.items()} == {
        name: each[0] for name, each in waiting.items()
    }
    for name, (_, words, _) in waiting.items():
        assert words in found[name]["reason"]
        assert not found[name]["remedy"].startswith("No small change"), name
    assert "Insufficient cpu" in found["large"]["schedulerMessage"]

    saved = berth.write("saved.json", berth.run("snapshot", *live).out)
    offline = berth.json("pending", "--snapshot", saved, policy=POLICY)["items"]
    # kube-scheduler may reword its message when it tries a pod again.
    assert [each | {"schedulerMessage": ""} for each in offline] == [
        each | {"schedulerMessage": ""} for each in items
    ]
    answer = berth.json("explain", "urgent", "--snapshot", saved)
    assert answer["preemption"] == {"node": "busy", "victims": ["default/low"], "underWay": True}

    api.create(deployment("idle", replicas=0, cpu="64"))
    assert berth.json("explain", "deploy/idle", *live)["cause"]["rule"] == "resources"
    assert "no Job idle in namespace default" in berth.error("explain", "job/idle", *live)

    assert found["shut-out"]["remedy"] == "Uncordon closed."
    api.patch("nodes", "closed", {"spec": {"unschedulable": False}})
    assert node_of(api, "shut-out") == "closed"
