from extender.config.policy import Policy
from extender.kube.connection import connect
from extender.kube.feed import Feed
from extender.state.cluster import Cluster
from tests.harness.objects import node


async def test_a_node_with_a_bad_available_annotation_is_logged_as_used(plane, api, caplog):
    api.create(node("n1", annotations={"berth.internal/available": '{"cpu": "lots"}'}))
    cluster = Cluster(Policy())
    async with await connect(plane.kubeconfig, None) as connection:
        await Feed(connection, cluster).load()
    assert "n1" in cluster.nodes
    [message] = [each for each in caplog.messages if "n1" in each]
    assert message.startswith("using the rest of Node n1")
    assert "berth.internal/available is ignored: cpu: 'lots' is not a quantity" in message
