"""A real kube-scheduler and Berth, started with one configuration file."""

from collections import Counter

import yaml

from tests.harness import wait_until
from tests.harness.components import SHIPPED_CONFIG
from tests.harness.objects import node, pod
from tests.harness.volumes import SELECTED_NODE, SLOW_CLASS, mounting, provision, selected_node, slow_claim
from tests.scheduling.scores.test_choice import PACKING


def test_a_burst_is_packed_or_spread_by_its_profile_though_the_watch_is_late(plane, api, proxy, start_berth):
    profiles = [
        {"schedulerName": "packing", "pluginConfig": [PACKING]},
        {"schedulerName": "default-scheduler"},
    ]
    config = yaml.safe_load(SHIPPED_CONFIG.read_text()) | {"profiles": profiles}
    template = {"metadata": {"labels": {"app": "web"}}, "spec": pod()["spec"]}
    spec = {"selector": {"matchLabels": {"app": "web"}}, "template": template}
    owner = api.create({"kind": "ReplicaSet", "metadata": {"name": "web"}, "spec": spec})
    api.create_all([node(f"n{each}", cpu="4", memory="4Gi") for each in range(16)])
    proxy.delay_watches(0.3)
    flags = ["--scheduler-config", plane.write("scheduler.yaml", yaml.safe_dump(config))]
    berth = start_berth(kubeconfig=proxy.kubeconfig, flags=flags)
    plane.start_scheduler(berth.url, config=config, qps=500)

    def nodes_of(app, count, **options):
        api.create_all([pod(f"{app}-{each}", labels={"app": app}, **options) for each in range(count)])
        wait_until(lambda: not api.list("pods", fields="spec.nodeName="), what=f"{app} to be bound")
        return Counter(each["spec"]["nodeName"] for each in api.list("pods", labels=f"app={app}"))

    assert list(nodes_of("web", 16, owner=owner, cpu="0", memory="0").values()) == [1] * 16
    assert list(nodes_of("job", 32, schedulerName="packing", cpu="500m", memory="512Mi").values()) == [8] * 4
    assert berth.metric("berth_chosen_nodes_total") == 48
    assert berth.metric("berth_request_duration_seconds_count", verb="prioritize") == 0


def test_pods_with_claims_get_the_nodes_that_kube_scheduler_alone_chooses(plane, api, start_berth):
    sizes = {"a": 1, "b": 3, "c": 5}
    api.create_all([SLOW_CLASS, *(node(name, cpu="8", memory="8Gi") for name in sizes)])
    api.create_all([pod(name, node=name, cpu=str(size), memory=f"{size}Gi") for name, size in sizes.items()])
    berth = start_berth(kubeconfig=plane.kubeconfig, flags=["--scheduler-config", SHIPPED_CONFIG])
    plane.start_scheduler(berth.url, podMaxBackoffSeconds=1)
    plane.start_scheduler(profiles=[{"schedulerName": "alone"}], podMaxBackoffSeconds=1)

    def selected_for(name):
        return wait_until(lambda: selected_node(api.get("persistentvolumeclaims", name)), what="a node")

    def bound_to(name):
        return wait_until(lambda: api.get("pods", name)["spec"].get("nodeName"), what=f"{name} to be bound")

    for name in ("alone", "default-scheduler"):
        stateful = {"cpu": "100m", "memory": "100Mi", "volumes": mounting(name), "schedulerName": name}
        api.create(slow_claim(name))
        api.create(pod(name, **stateful))
        assert selected_for(name) == "a"
        # The provisioner gives up, so the pod is scheduled again.
        api.patch("persistentvolumeclaims", name, {"metadata": {"annotations": {SELECTED_NODE: None}}})
        assert selected_for(name) == "a"
        provision(api, name)
        assert bound_to(name) == "a"
        api.create(pod(f"{name}-again", **stateful))
        assert bound_to(f"{name}-again") == "a"
    # From 1.37 only the pod whose claim is bound gets one node.
    if int(api.request("GET", "/version")["minor"].rstrip("+")) < 37:
        assert berth.metric("berth_full_replies_total") == 0
    assert berth.metric("berth_chosen_nodes_total") > 0
