from contextlib import ExitStack
from functools import partial

import pytest

from tests.controllers.control import Control
from tests.queueing.live import WATCH_DELAY_SECONDS, LiveStage
from tests.queueing.stage import Stage


@pytest.fixture(params=["filter", "gates"])
def way(request):
    return request.param


@pytest.fixture
def staged(way):
    """Makes a Stage for each of the two ways in which a pod can wait."""
    return partial(Stage, gated=way == "gates")


@pytest.fixture
def start(plane, api, proxy, start_berth):
    with ExitStack() as stack:

        def start(policy, *nodes, way, **scheduler):
            api.create_all(nodes)
            cluster = LiveStage(api, way != "filter")
            if way != "filter":
                cluster.control = stack.enter_context(Control(plane, policy, "gates.yaml"))
                cluster.control.proxy.delay_watches(WATCH_DELAY_SECONDS)
            if way != "gates":
                proxy.delay_watches(WATCH_DELAY_SECONDS)
                cluster.sidecar = start_berth(kubeconfig=proxy.kubeconfig, policy=policy)
            plane.start_scheduler(None if way == "gates" else cluster.sidecar.url, qps=500, **scheduler)
            if way != "filter":
                cluster.control.wait_for(lambda: cluster.control.metric("berth_control_leader"), "to lead")
            return cluster

        yield start
