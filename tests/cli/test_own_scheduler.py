"""Commands answer for the scheduler that the cluster has: a stock one or Berth, with its profile."""

import pytest

from tests.analysis.simulate.clusters import ZONE, replicas
from tests.cli.commands import complete, daemon_pod, spread
from tests.cli.test_snapshot import config_map
from tests.harness import wait_until
from tests.harness.components import DEFAULT_CONFIG
from tests.harness.objects import daemon_set, deployment, node, pod, stored

AGENT = stored(daemon_set("agent", cpu="3"))
STARVED = [node("n1"), AGENT, daemon_pod(AGENT, "n1", bound=False), pod("old", cpu="1500m", node="n1")]
IN_ZONE_A = {"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["a"]}]}]}
ONLY_ZONE_A = "NodeAffinity", {"addedAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": IN_ZONE_A}}
_BY_ZONE = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
EVEN_ZONES = "PodTopologySpread", {"defaultingType": "List", "defaultConstraints": [_BY_ZONE]}
ZONES = [node("a", cpu="8", labels={ZONE: "a"}), node("b", cpu="1", labels={ZONE: "b"})]


def config_with(plugin, **profile):
    return DEFAULT_CONFIG | {
        "profiles": [profile | {"pluginConfig": [{"name": plugin[0], "args": plugin[1]}]}]
    }


@pytest.mark.parametrize(
    ("command", "key", "stock", "berths"),
    [
        ("explain", "fits", ["n1"], []),
        ("capacity", "replicas", 2, 0),
        ("simulate", "result", "fits", "stranded"),
    ],
)
def test_without_berth_no_room_is_reserved_and_the_answer_says_so(berth, command, key, stock, berths):
    files = {"manifest": pod(cpu="1"), "as_given": True}
    answer = berth.json(command, cluster=complete(STARVED), **files)
    assert (answer[key], answer["scheduler"]) == (stock, "stock")
    assert "for a stock scheduler" in berth.run(command, cluster=complete(STARVED), **files).out
    for given in ({"cluster": complete([*STARVED, config_map("{}")])}, {"cluster": STARVED, "policy": "{}"}):
        answer = berth.json(command, **given, **files)
        assert (answer[key], answer["scheduler"]) == (berths, "berth")


def test_without_berth_its_annotations_do_nothing(berth):
    member = pod("member", annotations={"berth.internal/gang-size": "3"})
    assert berth.json("explain", "member", cluster=[node(), member])["fits"] == []
    answer = berth.json("explain", "member", cluster=complete([node(), member]), as_given=True)
    assert (answer["fits"], answer["notes"]) == (["node"], [])
    assert "Berth" not in answer["scores"][0]["plugins"]


@pytest.mark.parametrize("command", ["nodes", "audit"])
def test_without_berth_what_daemon_sets_lack_is_still_shown(berth, command):
    answer = berth.json(command, cluster=complete(STARVED), as_given=True)
    assert answer == berth.json(command, cluster=STARVED)
    assert "default/agent" in str(answer)


@pytest.mark.parametrize(("plugin", "count"), [(ONLY_ZONE_A, 8), (EVEN_ZONES, 3)])
def test_what_a_profile_requires_is_a_filter(berth, plugin, count):
    flags = "--scheduler-config", berth.write("config.json", config_with(plugin))
    files = {"cluster": ZONES, "manifest": deployment("web", replicas=9, cpu="1")}
    assert berth.json("capacity", *flags, **files)["replicas"] == count
    assert len(berth.json("simulate", *flags, **files)["placements"]) == count
    off = config_with(plugin, plugins={"filter": {"disabled": [{"name": plugin[0]}]}})
    assert (
        berth.json("capacity", "--scheduler-config", berth.write("off.json", off), **files)["replicas"] == 9
    )


def test_the_default_spread_binds_only_replicas_that_have_no_constraint(berth):
    flags = "--scheduler-config", berth.write("config.json", config_with(EVEN_ZONES))
    soft = spread(ZONE, options={"whenUnsatisfiable": "ScheduleAnyway"}, app="web")
    for manifest in (
        deployment("web", cpu="1", topologySpreadConstraints=[soft]),
        pod(cpu="1", labels={"a": "b"}),
    ):
        assert berth.json("capacity", *flags, cluster=ZONES, manifest=manifest)["replicas"] == 9
    cluster = [*ZONES, *replicas("web", "a", "b", cpu="1")]
    assert berth.json("simulate", "--drain", "b", cluster=cluster)["result"] == "fits"
    assert berth.json("simulate", "--drain", "b", *flags, cluster=cluster)["result"] == "stranded"


@pytest.mark.parametrize("plugin", [ONLY_ZONE_A, EVEN_ZONES], ids=lambda plugin: plugin[0])
def test_kube_scheduler_places_as_many_as_berth_says(plane, api, berth, plugin):
    config, web = config_with(plugin), deployment("web", replicas=9, cpu="1")
    api.create_all(ZONES)
    flags = "--kubeconfig", plane.kubeconfig, "--scheduler-config", berth.write("config.json", config)
    answer = berth.json("simulate", *flags, manifest=web)
    assert (answer["scheduler"], answer["unchecked"]) == ("stock", [])
    api.create(web)
    plane.start_controllers("deployment", "replicaset")
    wait_until(lambda: len(api.list("pods")) == 9, what="the pods to be made")
    plane.start_scheduler(profiles=config["profiles"])

    def outcome():
        pods = api.list("pods")
        bound = sum("nodeName" in each["spec"] for each in pods)
        return bound, sum("Unschedulable" in str(each["status"]) for each in pods)

    wait_until(
        lambda: outcome() == (len(answer["placements"]), len(answer["stranded"])), what="the same counts"
    )
