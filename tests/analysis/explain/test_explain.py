from tests.cli.commands import daemon_pod, pod_term, required, spread
from tests.harness.objects import daemon_set, deployment, namespace, node, pod, stored

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"


def reasons(answer):
    return {
        each["reason"]: {node["name"]: node["detail"] for node in each["nodes"]} for each in answer["reasons"]
    }


def test_a_shortage_has_its_numbers_its_holders_and_the_nearest_miss(berth):
    cluster = [node("n1"), node("n7"), node("tiny", cpu="500m")]
    cluster += [
        pod("big", cpu="3500m", node="n1"),
        pod("a", cpu="3", node="n7"),
        pod("b", cpu="120m", node="n7"),
    ]
    cluster += [pod("web", cpu="1")]
    answer = berth.json("explain", "web", cluster=cluster)
    assert (answer["schedulable"], answer["nearestMiss"]) == (False, {"node": "n7", "short": {"cpu": 120}})
    assert answer["reasons"][0]["nodes"][1] == {
        "name": "n7",
        "detail": "120m cpu short: 880m of 4 free; default/a holds 3",
        "short": 120,
        "holders": ["default/a", "default/b"],
    }
    result = berth.run("explain", "pod/web", "--verbose", cluster=cluster)
    assert result.code == 0
    assert "Nearest node: n7 is 120m cpu short." in result.out


def test_a_node_that_the_pod_may_not_use_is_no_near_miss(berth):
    cluster = [node("near", cpu="990m", unschedulable=True), node("far", cpu="100m")]
    assert berth.json("explain", cluster=cluster, manifest=pod(cpu="1"))["nearestMiss"]["node"] == "far"


def test_a_port_names_the_pod_or_daemon_set_that_has_it(berth):
    logs = stored(daemon_set("logs", ports=[2020]))
    cluster = [node("n1"), node("n2"), logs, daemon_pod(logs, "n1")]
    assert reasons(berth.json("explain", cluster=cluster, manifest=pod(ports=[2020]))) == {
        "host port 2020/TCP is taken": {"n1": "held by default/logs-n1"},
        "a host port reserved for DaemonSet default/logs": {"n2": "host port 2020/TCP"},
    }


def test_berths_own_rules_are_explained(berth):
    cluster = [node("n1"), daemon_set("logs", cpu="1500m"), pod("old", cpu="1", node="n1")]
    policy = {
        "limitRatios": {"memory": 1.5},
        "reservedPorts": [22],
        "queues": {"root": {"max": {"cpu": 2.5}}},
    }
    manifest = pod(cpu="2", memory="1Gi", limits={"memory": "25Gi"}, ports=[22])
    assert reasons(berth.json("explain", cluster=cluster, manifest=manifest, policy=policy)) == {
        "room reserved for DaemonSet default/logs": {"n1": "500m cpu short: 3 left, 1.5 reserved"},
        "would exceed the limit ratio for memory": {
            "n1": "1Gi memory short: its limit is 25Gi, 24Gi is left"
        },
        "queue root would exceed its max for cpu": {"n1": "500m cpu short: 1.5 left"},
        "host port 22/TCP is reserved by policy": {"n1": ""},
    }


def test_affinity_and_spread_name_what_is_in_the_way(berth):
    cluster = [node(name, labels={ZONE: name[0]}) for name in ("a1", "a2", "b1")] + [node("bare")]
    cluster += [
        pod("web-1", labels={"app": "web"}, node="a1"),
        pod("loner", node="b1", affinity=required("podAntiAffinity", pod_term(HOST, app="web"))),
    ]
    manifest = deployment("web", topologySpreadConstraints=[spread(ZONE, app="web")])
    assert reasons(berth.json("explain", cluster=cluster, manifest=manifest)) == {
        f"topology spread (app=web by {ZONE})": {
            "a1": "a has 1, the emptiest has 0, maxSkew 1",
            "a2": "a has 1, the emptiest has 0, maxSkew 1",
            "bare": f"has no {ZONE} label",
        },
        f"another pod's anti-affinity (by {HOST})": {"b1": "default/loner"},
    }


def test_a_deployments_manifest_is_a_new_revision(berth):
    cluster = [node("n1"), node("n2"), pod(labels={"app": "web", "pod-template-hash": "old"}, node="n1")]
    by_revision = spread(HOST, options={"matchLabelKeys": ["pod-template-hash"]}, app="web")
    manifest = deployment("web", topologySpreadConstraints=[by_revision])
    assert berth.json("explain", cluster=cluster, manifest=manifest)["fits"] == ["n1", "n2"]


def test_a_nominated_pod_is_in_the_way_unless_it_is_outranked(berth):
    nominee = pod(
        "nominee", labels={"app": "db"}, ports=[80], priority=10, status={"nominatedNodeName": "n1"}
    )
    wishes = {"ports": [80], "affinity": required("podAntiAffinity", pod_term(HOST, app="db"))}
    cluster = [node("n1"), nominee]
    files = {"cluster": cluster, "without": ["PriorityClass"]}
    assert reasons(berth.json("explain", **files, manifest=pod(priority=10, **wishes))) == {
        "host port 80/TCP is taken": {"n1": "held by default/nominee"},
        f"pod anti-affinity (app=db by {HOST})": {"n1": "default/nominee is nominated here"},
    }
    assert berth.json("explain", **files, manifest=pod(priority=11, **wishes))["fits"] == ["n1"]


def test_a_running_pod_is_not_in_its_own_way(berth):
    apart = required("podAntiAffinity", pod_term(HOST, app="db"))
    cluster = [node("n1"), pod("db", labels={"app": "db"}, cpu="3", ports=[5432], affinity=apart, node="n1")]
    answer = berth.json("explain", "db", cluster=cluster)
    assert answer["fits"] == ["n1"]
    assert "already on n1" in answer["notes"][0]


def test_a_daemon_sets_manifest_replaces_its_own_pods_and_tolerates_a_cordon(berth):
    logs = stored(daemon_set("logs", cpu="3", ports=[2020]))
    cluster = [node("n1"), node("n2", unschedulable=True), logs, daemon_pod(logs, "n1")]
    assert berth.json("explain", cluster=cluster, manifest=logs)["fits"] == ["n1", "n2"]


def test_a_pod_that_names_its_node_faces_only_the_kubelet(berth):
    cluster = [node("n1", taints=["dedicated"]), node("n2"), daemon_set("logs", cpu="3")]
    answer = berth.json("explain", cluster=cluster, manifest=pod(cpu="2", node="n1"))
    assert answer["fits"] == ["n1"]
    assert "bypasses the scheduler" in answer["notes"][0]


def test_what_could_not_be_checked_is_said(berth):
    manifest = pod(
        volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
        resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}],
    )
    answer = berth.json(
        "explain", cluster=[node()], manifest=manifest, without=["PersistentVolumeClaim", "ResourceClaim"]
    )
    assert answer["fits"] == ["node"]
    assert answer["unchecked"][0]["what"] == "PersistentVolumeClaims"
    assert "can't see resourceclaims" in str(answer["notes"] + answer["unchecked"])


def test_unknown_namespace_labels_are_said(berth):
    term = pod_term(HOST, app="db") | {"namespaceSelector": {"matchLabels": {"team": "a"}}}
    manifest = pod(affinity=required("podAffinity", term))
    cluster = [node("n1"), pod(namespace="data", labels={"app": "db"}, node="n1")]
    answer = berth.json("explain", cluster=cluster, manifest=manifest, without=["Namespace"])
    assert "their labels are unknown" in str(answer["unchecked"])
    answer = berth.json("explain", cluster=[*cluster, namespace("data", {"team": "a"})], manifest=manifest)
    assert (answer["fits"], answer["unchecked"]) == (["n1"], [])


def test_a_missing_pod_is_looked_for_in_other_namespaces(berth):
    cluster = [pod("web", namespace="shop")]
    expected = "error: no pod web in namespace default (did you mean shop/web?)"
    assert berth.error("explain", "web", cluster=cluster) == expected
    assert berth.error("explain", cluster=cluster) == "error: give either a pod's name or -f FILE"
