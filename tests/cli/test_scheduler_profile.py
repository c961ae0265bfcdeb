"""Every caller has the scheduler's profile: from the installation, from a snapshot of it, or from a flag."""

import pytest

from tests.cli.test_snapshot import SECRET, config_map
from tests.controllers.control import Control
from tests.harness import wait_until
from tests.harness.objects import daemon_set, node, pod, stored

LICENCE = {"example.com/licence": "1"}
STOCK = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"
IGNORING = STOCK + (
    "extenders: [{managedResources: [{name: example.com/licence, ignoredByScheduler: true}],"
    f" tlsConfig: {{keyData: {SECRET}}}}}]"
)
AGENT = daemon_set("agent", cpu="1", limits=LICENCE)
WAITING = pod("asks", cpu="100m", requests=LICENCE, limits=LICENCE)
CLUSTER = [
    node("n1", cpu="2"),
    node("n2"),
    stored(pod("big", cpu="1500m", node="n1")),
    AGENT,
    stored(WAITING),
]


def installed(text, name="berth-policy"):
    made = config_map("{}", name)
    made["data"]["scheduler-config.yaml"] = text
    return made


@pytest.mark.parametrize("policy", [None, "{}"])
@pytest.mark.parametrize(
    "command",
    ["nodes", "audit", "pending", "explain asks", "capacity asks", "simulate --add n1=1", "make-room"],
)
def test_the_installed_configuration_applies_unless_one_is_given(berth, command, policy):
    def answer(published, given=None):
        flags = ["--scheduler-config", berth.write("given.yaml", given)] if given else []
        return berth.json(*command.split(), *flags, cluster=[*CLUSTER, installed(published)], policy=policy)

    assert answer(IGNORING) == answer(STOCK, IGNORING) != answer(STOCK) == answer(IGNORING, STOCK)


def test_a_snapshot_saves_the_configuration_without_its_credentials(plane, api, berth):
    api.create_all([node("n1"), AGENT, installed(IGNORING)])
    saved = berth.run("snapshot", "--kubeconfig", plane.kubeconfig).out
    assert SECRET not in saved
    for source in (["--kubeconfig", plane.kubeconfig], ["--snapshot", berth.write("saved.json", saved)]):
        assert berth.json("nodes", "n1", *source)["reserved"]["cpu"] == 1000


def test_a_snapshot_that_left_the_configuration_blank_still_opens(berth):
    assert berth.json("nodes", "n2", cluster=[*CLUSTER, installed("")])["reserved"]["cpu"] == 0


def test_the_profiles_of_several_releases_add_up(berth):
    other = installed(STOCK + "profiles: [{schedulerName: other}]", "a")
    assert (
        berth.json("nodes", "n2", cluster=[*CLUSTER, other, installed(IGNORING)])["reserved"]["cpu"] == 1000
    )


@pytest.mark.parametrize(
    ("published", "cause"),
    [
        ([installed("kind: Pod")], "berth-policy: scheduler-config.yaml: kind: must be"),
        ([installed(STOCK), installed(IGNORING, "second")], "differ about a scheduler's profile"),
    ],
)
def test_a_configuration_in_doubt_is_an_error(berth, published, cause):
    assert cause in berth.error("nodes", cluster=[*CLUSTER, *published])
    given = berth.write("given.yaml", STOCK)
    assert berth.run("nodes", "--scheduler-config", given, cluster=[*CLUSTER, *published]).code == 0


def test_control_lifts_the_gate_of_a_pod_whose_resource_the_scheduler_ignores(plane, api, berth):
    gated = WAITING | {"spec": WAITING["spec"] | {"schedulingGates": [{"name": "berth.internal/queue"}]}}
    api.create_all([node("n1"), gated])
    flags = ["--scheduler-config", berth.write("given.yaml", IGNORING)]
    with Control(plane, {"queues": {"root": {"max": {"cpu": 1}}}}, "gates.yaml", flags=flags):
        wait_until(
            lambda: not api.get("pods", "asks")["spec"].get("schedulingGates"), what="the gate to lift"
        )
