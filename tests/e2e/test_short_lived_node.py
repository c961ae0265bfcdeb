"""A node may come and go without Berth's watch ever showing it."""

from tests.harness import wait_until
from tests.harness.objects import node, pod


def test_berth_is_not_left_stale_by_a_node_that_has_gone_unseen(api, proxy, start_berth):
    api.create(node("n1"))
    berth = start_berth(kubeconfig=proxy.kubeconfig, policy={})
    proxy.hold("nodes")
    api.create(node("brief"))
    berth.filter(api.create(pod("web")), ["n1", "brief"])
    wait_until(lambda: not berth.ready(), what="Berth to go stale")

    api.delete("nodes", "brief")

    wait_until(berth.ready, 30, "Berth to recover")
    assert list(berth.nodes()) == ["n1"]
