import orjson
import pytest

from extender.model.errors import InputError
from extender.model.pod import read_pod
from extender_core.ports import HostPorts
from tests.harness.objects import container, host_port, pod, sidecar

INFEASIBLE = {"type": "PodResizePending", "status": "True", "reason": "Infeasible"}


def footprint(**options):
    return read_pod(orjson.dumps(pod(**options))).footprint


def cpu(**options):
    return footprint(**options).requests["cpu"]


def resized(actual, allocated=None, *, name="main", key="containerStatuses", conditions=()):
    status = {"name": name, "resources": actual and {"requests": {"cpu": actual}}}
    return {key: [status | {"allocatedResources": {"cpu": allocated}}], "conditions": conditions}


def clash(one, other):
    taken = HostPorts()
    taken.add("one", 1, footprint(**one).ports)
    return taken.clash(1, footprint(**other).ports) is not None


def test_a_pod_that_asks_for_nothing_takes_a_slot():
    assert footprint(cpu="0").requests == {"pods": 1}


def test_containers_add_up_and_the_largest_init_container_wins_for_each_resource():
    init = [container(cpu="3", memory="1"), container(cpu="1", memory="2")]
    found = footprint(init=init, containers=[container(cpu="1", memory="5")] * 2)
    assert found.requests == {"cpu": 3000, "memory": 10, "pods": 1}


def test_a_sidecar_adds_to_the_init_containers_after_it():
    assert cpu(init=[sidecar(cpu="1"), container(cpu="3")], cpu="2") == 4000
    assert cpu(init=[container(cpu="3"), sidecar(cpu="1")], cpu="2") == 3000


def test_overhead_is_added_on_top():
    first, init, second = sidecar(cpu="1"), container(cpu="5"), sidecar(cpu="2")
    assert cpu(init=[first, init, second], cpu="3", overhead={"cpu": "250m"}) == 6250
    assert cpu(init=[first, second, init], cpu="3", overhead={"cpu": "250m"}) == 8250


def test_the_sum_is_rounded_and_not_each_container():
    assert footprint(containers=[container(memory="500m")] * 2).requests["memory"] == 1


def test_pod_level_requests_replace_the_containers_and_leave_the_rest_to_them():
    found = footprint(cpu="1", memory="8", resources={"requests": {"cpu": "4", "ephemeral-storage": "9"}})
    assert found.requests == {"cpu": 4000, "memory": 8, "pods": 1}
    assert cpu(cpu="2", resources={"requests": {"cpu": "1"}}, overhead={"cpu": "1m"}) == 1001


def test_a_pod_level_limit_is_the_request_only_where_no_container_asks():
    found = footprint(cpu="1", resources={"limits": {"cpu": "4", "memory": "64"}})
    assert found.requests == {"cpu": 1000, "memory": 64, "pods": 1}
    assert found.limits == {"cpu": 4000, "memory": 64}


def test_a_limit_stands_in_for_a_missing_request_but_not_for_a_zero():
    assert footprint(limits={"cpu": "2", "memory": "8"}, memory="0").requests == {"cpu": 2000, "pods": 1}
    assert cpu(init=[container(limits={"cpu": "3"})]) == 3000


def test_a_container_without_a_limit_counts_its_request_as_one():
    containers = [container(cpu="1", limits={"cpu": "3"}), container(cpu="2")]
    assert footprint(containers=containers, overhead={"cpu": "100m"}).limits == {"cpu": 5100}


def test_names_that_kube_scheduler_drops_are_dropped():
    kept = ["ephemeral-storage", "hugepages-1Gi", "attachable-volumes-x", "kubernetes.io/x", "example.com/x"]
    requests = dict.fromkeys([*kept, "storage", "requests.example.com/x"], "2") | {"pods": "9"}
    assert footprint(requests=requests).requests == dict.fromkeys(kept, 2) | {"pods": 1}


@pytest.mark.parametrize(
    ("spec", "status", "millicores"),
    [
        ("1", resized("4"), 4000),
        ("1", resized("2", "3"), 3000),
        ("5", resized("2", "3"), 5000),
        ("1", resized(None, "3"), 1000),
        ("100", resized("1", conditions=[INFEASIBLE]), 1000),
        ("100", resized("1", conditions=[INFEASIBLE | {"status": "False"}]), 1000),
        ("100", resized("1", conditions=[INFEASIBLE | {"reason": "Deferred"}, INFEASIBLE]), 100_000),
    ],
)
def test_a_resize_takes_the_largest_of_spec_and_status_unless_it_is_infeasible(spec, status, millicores):
    assert cpu(cpu=spec, node="n", status=status) == millicores


def test_only_a_bound_pods_containers_can_be_resized():
    status = resized("4", name="first", key="initContainerStatuses")
    assert cpu(init=[sidecar("first", cpu="1")], node="n", status=status) == 4000
    assert cpu(init=[container("first", cpu="1")], node="n", status=status) == 4000
    assert cpu(init=[sidecar("first", cpu="1")], status=status) == 1000


def test_a_limit_that_is_being_lowered_still_counts():
    status = {"containerStatuses": [{"name": "main", "resources": {"limits": {"cpu": "6"}}}]}
    assert footprint(cpu="1", limits={"cpu": "2"}, node="n", status=status).limits == {"cpu": 6000}


def test_sidecars_hold_host_ports_and_other_init_containers_do_not():
    assert clash({"init": [sidecar(ports=[8081])]}, {"init": [sidecar(ports=[8081])]})
    assert not clash({"init": [container(ports=[8081])]}, {"ports": [8081]})


def test_ports_that_differ_in_address_or_protocol_both_fit():
    assert not clash({"ports": [host_port(8080, ip="10.1.1.1")]}, {"ports": [host_port(8080, ip="10.1.1.2")]})
    assert not clash({"ports": [host_port(53, "TCP")]}, {"ports": [host_port(53, "UDP")]})
    assert clash({"ports": [host_port(8080, ip="10.1.1.1")]}, {"ports": [8080]})


def test_a_container_port_is_a_host_port_only_on_the_host_network():
    ports = [{"containerPort": 80}, {"containerPort": 80}]
    assert footprint(ports=ports).ports == ()
    assert [str(port) for port in footprint(ports=ports, hostNetwork=True).ports] == ["80/TCP"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cpu": "lots"}, "pod default/pod: cpu: 'lots' is not a quantity"),
        ({"overhead": {"memory": "-1"}}, "memory: '-1' is negative"),
        ({"ports": [70000]}, "host port 70000 is over 65535"),
        ({"init": [container(requests={f"r{at}": 1 for at in range(200)})] * 51}, "more than 10000 requests"),
        ({"cpu": True}, r"got `bool` - at `\$.spec.containers\[0\].resources.requests"),
        ({"containers": [container(requests={f"a.b/r{at}": 1}) for at in range(257)]}, "more than 256 kinds"),
    ],
)
def test_what_cannot_be_read_names_its_cause(options, cause):
    with pytest.raises(InputError, match=cause):
        footprint(**options)
