"""As the chart runs it: Berth's kube-scheduler places the workloads, and the default one the DaemonSets."""

from tests.e2e.observing import wait_for_decisions
from tests.harness import wait_until
from tests.harness.objects import daemon_set, node, pod

NODES = [f"n{number}" for number in range(8)]
WORK, AGENT = "app=work", "app=agent"


def test_no_joining_node_is_overcommitted_by_a_scheduler_that_sees_pods_late(plane, api, proxy, start_berth):
    berth = start_berth(kubeconfig=plane.kubeconfig, policy={}, flags=["--scheduler-name=berth"])
    plane.start_scheduler(qps=500)
    # At this rate its bindings lag, so that many pods are assumed at once.
    plane.start_scheduler(
        berth.url, kubeconfig=proxy.kubeconfig, qps=25, profiles=[{"schedulerName": "berth"}]
    )
    plane.start_controllers("daemonset")
    api.create(daemon_set("agent", cpu="1", tolerations=[{"operator": "Exists"}]))
    work = {"labels": {"app": "work"}, "cpu": "1", "schedulerName": "berth"}
    api.create_all([pod(f"work-{number}", **work) for number in range(40)])
    wait_for_decisions(api, WORK)

    proxy.delay_watches(2, "pods")
    api.create_all([node(name, cpu="4", taints=["node.kubernetes.io/not-ready"]) for name in NODES])
    # Berth sees each DaemonSet's pod bound, and ends its reservation, before its kube-scheduler does.
    wait_until(
        lambda: [each["daemonSetRequested"].get("cpu") for each in berth.nodes().values()] == [1000] * 8
    )
    for name in NODES:
        api.patch("nodes", name, {"spec": {"taints": None}})

    wait_for_decisions(api, WORK, bound=24)
    wait_until(lambda: berth.metric("berth_claims") == 0, what="the last bindings")
    assert wait_for_decisions(api, WORK) == dict.fromkeys(NODES, 3)
    assert wait_for_decisions(api, AGENT) == dict.fromkeys(NODES, 1)
