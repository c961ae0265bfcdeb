"""How preempt changes kube-scheduler's victims."""

import asyncio
import random
from itertools import combinations

import orjson
import pytest

from extender.disruption.preemption import find_preemption
from extender.model.events import Kind, ListBegan, ListEnded
from extender.state.cluster import Cluster
from tests.harness.objects import daemon_set, node, pod, stored
from tests.harness.volumes import mounting
from tests.world import World

AGENT = stored(daemon_set(cpu="1"))


def running(name, cpu, priority=0, **options):
    return stored(pod(name, node="n1", cpu=str(cpu), priority=priority, labels={"app": name}, **options))


def budget(app):
    spec = {"selector": {"matchLabels": {"app": app}}}
    metadata = {"name": app, "namespace": "default"}
    return {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec}


def victims(world, cpu, *proposed, **options):
    """The names in the reply, or None if the node is dropped."""
    urgent = world.add(pod("urgent", cpu=str(cpu), priority=100, **options))
    if not world.preempt(urgent, n1=proposed):
        return None
    return [world.cluster.pods[each["UID"]].name for each in world.victims["n1"]["Pods"]]


def test_another_pod_goes_in_place_of_a_daemon_sets_pod():
    agent = running("agent-1", 1, owner=AGENT)
    assert victims(World(node("n1", cpu="2"), AGENT, agent, running("batch", 1, 5)), 1, agent) == ["batch"]


def test_a_daemon_sets_pod_is_spared_when_berth_has_seen_another_pod_go_first():
    agent, batch = running("agent-1", 1, owner=AGENT), running("batch", 1)
    assert victims(World(node("n1", cpu="3"), AGENT, agent, batch), 2, batch, agent) == ["batch"]
    assert victims(World(node("n1", cpu="3"), AGENT, agent), 2, agent) is None


def test_victims_are_listed_highest_priority_first_and_never_outrank_the_pod():
    first, peer = running("first", 1), running("peer", 1, 100)
    assert victims(World(node("n1", cpu="4"), AGENT, first, peer, running("b", 1, 5)), 2, first) == [
        "b",
        "first",
    ]
    assert victims(World(node("n1", cpu="3"), AGENT, first, peer), 2, first) is None


def test_a_large_added_victim_spares_the_one_that_it_makes_needless():
    first = running("first", 1)
    assert victims(World(node("n1", cpu="5"), AGENT, first, running("large", 3, 5)), 2, first) == ["large"]


def test_a_victim_that_may_have_been_chosen_for_its_volume_is_kept():
    first = running("first", 1, volumes=mounting("data"))
    world = World(node("n1", cpu="5"), AGENT, first, running("large", 3, 5))
    assert victims(world, 2, first, volumes=mounting("data")) in (None, ["large", "first"])


def test_no_further_budget_is_broken_and_the_violations_are_counted_again():
    first, pods = running("first", 1), [running("guarded", 1), running("free", 1, 50)]
    world = World(node("n1", cpu="4"), AGENT, first, *pods, budget("guarded"), budget("first"))
    assert victims(world, 2, first) == ["free", "first"]
    assert world.victims["n1"]["NumPDBViolations"] == 1


def test_a_static_pod_is_never_added():
    first, static = running("first", 1), running("static", 1, owner=stored(node("n1")))
    static["metadata"]["annotations"] = {"kubernetes.io/config.mirror": "x"}
    assert victims(World(node("n1", cpu="3"), AGENT, first, static), 2, first) is None


@pytest.mark.parametrize(
    "annotations",
    [{"karpenter.sh/do-not-disrupt": "true"}, {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}],
)
def test_a_pod_that_opts_out_goes_only_if_kube_scheduler_names_it(annotations):
    first, kept = running("first", 1, annotations=annotations), running("kept", 1, annotations=annotations)
    world = World(node("n1", cpu="4"), AGENT, first, kept, running("free", 1, 50))
    assert victims(world, 2, first) == ["free", "first"]
    assert victims(World(node("n1", cpu="3"), AGENT, first, kept), 2, first) is None


def test_a_pod_that_is_leaving_anyway_makes_a_further_victim_needless():
    first, leaving = running("first", 1), running("leaving", 1)
    world = World(node("n1", cpu="4"), AGENT, first, leaving, running("other", 1))
    world.update(leaving, deletionTimestamp="2025-01-01T00:00:00Z")
    assert victims(world, 2, first) == ["first", "leaving"]


def test_an_empty_list_is_filled():
    assert victims(World(node("n1", cpu="2"), AGENT, running("batch", 1)), 1) == ["batch"]
    assert victims(World(node("n1", cpu="3"), AGENT, running("batch", 1)), 1) is None


def test_nothing_is_added_while_berth_sees_a_pod_that_kube_scheduler_has_seen_go():
    first = running("first", 1)
    world = World(node("n1", cpu="4"), AGENT, first, running("ghost", 2, 100), running("other", 1))
    assert victims(world, 1, first) == ["first", "other"]
    world = World(node("n1", cpu="5"), AGENT, first, running("ghost", 2, 100), running("other", 2))
    assert victims(world, 2, first) is None


@pytest.mark.parametrize("policy", [{}, {"queues": {"root": {"max": {"cpu": 3}}}}], ids=["node", "queue"])
@pytest.mark.parametrize("status", [{}, {"nominatedNodeName": "n1"}], ids=["assumed", "also nominated"])
def test_a_refusal_that_rests_on_an_assumed_pod_never_leads_to_an_eviction(policy, status):
    bystander = stored(pod("bystander", node="full", cpu="2"))
    guarded = node("n1", cpu="8" if policy else "2", taints=["node.kubernetes.io/not-ready"])
    world = World(guarded, node("full", cpu="2"), AGENT, bystander, policy=policy)
    slow = world.add(pod("slow", cpu="1", priority=100, volumes=mounting("data")))
    assert world.filter(slow, ["n1"]) == ["n1"]
    world.update(slow, status=status)
    urgent = world.add(pod("urgent", cpu="1", priority=100))
    for _ in range(10):
        assert (world.filter(urgent, ["n1"]), world.preempt(urgent, full=[bystander])) == ([], [])
        world.pass_time(25)


@pytest.mark.parametrize("seed", range(20))
def test_no_smaller_set_would_have_done(seed):
    chance = random.Random(seed)
    sizes = {f"p{number}": chance.randint(1, 4) for number in range(7)}
    pods = [running(name, size, chance.randrange(3)) for name, size in sizes.items()]
    wanted = chance.randint(1, 9)
    # The node has room for the pod, and all of that room is reserved.
    world = World(node("n1", cpu=str(sum(sizes.values()) + wanted)), daemon_set(cpu=str(wanted)), *pods)
    found = victims(world, wanted)
    enough = (
        each for count in range(8) for each in combinations(sizes.values(), count) if sum(each) >= wanted
    )
    assert len(found) == len(next(enough)) and sum(map(sizes.get, found)) >= wanted


def test_the_likeliest_preemption_has_the_victims_of_lowest_priority():
    pods = [stored(pod(f"on-{name}", node=name, cpu="4", priority=rank)) for rank, name in enumerate("bca")]
    world = World(*map(node, "abc"), *pods, pod("urgent", cpu="1", priority=9), pod("meek", cpu="1"))
    found = find_preemption(world.cluster, world.cluster.pod_named("default", "urgent"))
    assert (found.node, [each.name for each in found.victims]) == ("b", ["on-b"])
    assert find_preemption(world.cluster, world.cluster.pod_named("default", "meek")) is None


def test_a_vetoed_pod_is_woken_once_it_could_preempt():
    batch = running("batch", 1)
    world = World(node("n1", cpu="1"), batch, policy={"queues": {"root.a": {"max": {"cpu": 0}}}})
    assert victims(world, 1, batch, labels={"queue": "a"}) is None
    world.pass_time(5)
    assert world.woken() == []
    world.set_policy({})
    world.pass_time(1)
    assert (world.woken(), world.woken()) == (["urgent"], [])


def test_a_pod_that_is_vetoed_again_and_again_is_woken_ever_more_rarely():
    # Berth sees room on n2, where kube-scheduler has found none.
    first = running("first", 1)
    world = World(node("n1", cpu="1"), node("n2"), AGENT, first)
    urgent, pauses = world.add(pod("urgent", cpu="1", priority=100)), []
    for _ in range(4):
        assert world.preempt(urgent, n1=[first]) == []
        vetoed_at = world.now
        while not world.woken():
            world.pass_time(1)
        pauses.append(world.now - vetoed_at)
    assert pauses == [1, 2, 4, 8]


def serving(name, cpu=1, priority=0, *, ready="True", on="n1", labels=(("app", "web"),)):
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]}
    return stored(pod(name, node=on, cpu=str(cpu), priority=priority, labels=dict(labels), status=status))


def allowing(disruptions, name="web", spec=None, **status):
    body = budget("web")
    body["metadata"]["name"] = name
    status = {"observedGeneration": 1, "disruptionsAllowed": disruptions} | status
    return body | {"spec": body["spec"] | (spec or {}), "status": status}


EVERY_POD = {"selector": {}}
MANY_DISRUPTED = {f"p{number}": "2025-01-01T00:00:00Z" for number in range(2001)}


@pytest.mark.parametrize(
    ("budgets", "web", "goes"),
    [
        ([allowing(1)], {}, True),
        ([allowing(1, spec=EVERY_POD)], {}, False),  # kube-scheduler's own victim has used the allowance.
        ([allowing(2, spec=EVERY_POD)], {}, True),
        ([allowing(0, spec=EVERY_POD)], {"labels": ()}, False),
        ([allowing(0, spec={"selector": None})], {}, True),
        ([allowing(5), allowing(5, "second")], {}, False),
        ([allowing(5, observedGeneration=0)], {}, False),
        ([allowing(-1)], {}, False),
        ([allowing(0, disruptedPods={"web": "2025-01-01T00:00:00Z"})], {}, False),
        ([allowing(5, disruptedPods=MANY_DISRUPTED)], {}, False),
        ([allowing(0, currentHealthy=1, desiredHealthy=2)], {"ready": "False"}, False),
        ([allowing(0, currentHealthy=2, desiredHealthy=2)], {"ready": "False"}, True),
        ([allowing(0, spec={"unhealthyPodEvictionPolicy": "AlwaysAllow"})], {"ready": "False"}, True),
        ([allowing(0, spec={"unhealthyPodEvictionPolicy": "AlwaysAllow"})], {}, False),
    ],
)
def test_an_added_victim_passes_the_eviction_apis_rules(budgets, web, goes):
    first = serving("first", labels={"app": "first"})
    world = World(node("n1", cpu="3"), AGENT, first, serving("web", **web), *budgets)
    assert victims(world, 2, first) == (["first", "web"] if goes else None)


def test_kube_schedulers_victim_takes_from_every_budget_that_selects_it():
    first = serving("first", labels={"app": "web", "tier": "back"})
    second = allowing(5, "back", {"selector": {"matchLabels": {"tier": "back"}}})
    world = World(node("n1", cpu="3"), AGENT, first, serving("web"), allowing(1), second)
    assert victims(world, 2, first) is None


def test_no_victim_is_added_while_the_budgets_cannot_be_read():
    first = running("first", 1)
    world = World(node("n1", cpu="3"), AGENT, first, running("other", 1))
    world.cluster.apply(ListBegan(Kind.DISRUPTION_BUDGET))
    world.cluster.apply(ListEnded(Kind.DISRUPTION_BUDGET, available=False))
    assert victims(world, 2, first) is None


def test_two_calls_do_not_spend_one_allowance_before_its_status_shows_the_first():
    firsts = {name: serving(f"first-{name}", on=name, labels=()) for name in ("n1", "n2")}
    webs = [serving(f"web-{name}", on=name) for name in firsts]
    world = World(*(node(name, cpu="3") for name in firsts), AGENT, *firsts.values(), *webs, allowing(1))
    one, other = (world.add(pod(name, cpu="2", priority=100)) for name in "ab")
    assert world.preempt(one, n1=[firsts["n1"]]) == ["n1"]
    assert world.preempt(other, n2=[firsts["n2"]]) == []
    # Nothing was deleted after all.
    world.pass_time(6)
    assert world.preempt(other, n2=[firsts["n2"]]) == ["n2"]


@pytest.mark.parametrize(("version", "violations"), [(37, 0), (38, 1)])
def test_an_empty_selector_counts_as_a_violation_from_1_38(version, violations):
    first = serving("first", labels=())
    spare = stored(pod("spare", namespace="other", node="n1", cpu="1"))
    world = World(node("n1", cpu="3"), AGENT, first, spare, allowing(0, spec=EVERY_POD))
    world.cluster.server_version = version
    assert victims(world, 2, first) == ["first", "spare"]
    assert world.victims["n1"]["NumPDBViolations"] == violations


def crowded(name="n1", count=250):
    """A node that is full but for the DaemonSet's reservation, and its pods of 100m."""
    pods = [serving(f"{name}-{number:03}", "100m", on=name, labels=()) for number in range(count)]
    return node(name, cpu=f"{100 * count + 1000}m", pods=300), pods


class Work:
    """Stands in for time: each pod that a trial takes off its node costs `seconds`, on the loop's clock."""

    def __init__(self, monkeypatch, seconds):
        self.removals = self.most_in_a_turn = 0
        self.seconds = seconds
        remove_pod = Cluster.remove_pod

        def counted(cluster, uid):
            self.removals += 1
            remove_pod(cluster, uid)

        monkeypatch.setattr(Cluster, "remove_pod", counted)

    def preempt(self, world, body, offered, in_a_pause=lambda: None):
        """Returns the victims' UIDs by node."""
        lists = {
            name: {"Pods": [{"UID": each["metadata"]["uid"]} for each in pods]}
            for name, pods in offered.items()
        }

        async def call():
            asyncio.get_running_loop().time = lambda: self.removals * self.seconds
            request = orjson.dumps({"Pod": body, "NodeNameToMetaVictims": lists})
            answer = asyncio.create_task(world.extender.preempt(request))
            while not answer.done():
                before = self.removals
                await asyncio.sleep(0)
                self.most_in_a_turn = max(self.most_in_a_turn, self.removals - before)
                if not answer.done():
                    in_a_pause()
            return orjson.loads(answer.result())["NodeNameToMetaVictims"]

        return {name: [each["UID"] for each in kept["Pods"]] for name, kept in asyncio.run(call()).items()}


@pytest.mark.parametrize("proposed", [1, 100, 230])
def test_victims_on_a_crowded_node_are_changed_in_small_steps(monkeypatch, proposed):
    full, pods = crowded()
    world, work = World(full, AGENT, *pods), Work(monkeypatch, 20e-6)
    urgent = world.add(pod("urgent", cpu=f"{100 * proposed + 1000}m", priority=100))
    assert len(work.preempt(world, urgent, {"n1": pods[:proposed]})["n1"]) == proposed + 10
    assert work.most_in_a_turn <= 4 * len(pods)


def test_a_crowded_node_has_victims_although_most_of_its_pods_share_one_allowance():
    webs = [serving(f"web-{number}", "100m") for number in range(230)]
    others = [serving(f"other-{number}", "100m", 5, labels=()) for number in range(20)]
    world = World(node("n1", cpu="26", pods=300), AGENT, *webs, *others, allowing(3))
    names = victims(world, "1100m", webs[0])
    assert (len(names), sum(name.startswith("web") for name in names)) == (11, 3)


@pytest.mark.parametrize("seconds", [1e-4, 1e-3])
def test_a_call_keeps_its_bound_on_a_slow_machine_with_many_candidates(monkeypatch, seconds):
    nodes = dict(zip(map(str, range(60)), (crowded(str(each), 60) for each in range(60)), strict=True))
    world = World(AGENT, *(each for full, pods in nodes.values() for each in (full, *pods)))
    urgent, work = world.add(pod("urgent", cpu="5", priority=100)), Work(monkeypatch, seconds)
    kept = work.preempt(world, urgent, {name: pods[:40] for name, (_, pods) in nodes.items()})
    assert work.removals * seconds < 1.5
    assert all(len(each) == 50 for each in kept.values()) and (kept or seconds == 1e-3)


@pytest.mark.parametrize("change", ["a budget", "a pod comes", "a pod goes", "the node goes"])
def test_victims_are_checked_again_if_the_cluster_changes_during_the_search(monkeypatch, change):
    full, pods = crowded()
    full = stored(full)
    world, work = World(full, AGENT, *pods), Work(monkeypatch, 0)
    urgent = world.add(pod("urgent", cpu="1100m", priority=100))
    assert work.preempt(world, urgent, {"n1": pods[:1]})
    changes = [
        {
            "a budget": lambda: world.add(allowing(0, spec=EVERY_POD)),
            "a pod comes": lambda: world.add(pod("late", node="n1", cpu="100m", priority=100)),
            "a pod goes": lambda: world.delete(pods[100]),
            "the node goes": lambda: world.delete(full),
        }[change]
    ]
    half_way = 1.5 * work.removals

    def in_a_pause():
        if changes and work.removals > half_way:
            changes.pop()()

    assert work.preempt(world, urgent, {"n1": pods[:1]}, in_a_pause) == {}
    assert not changes


@pytest.mark.parametrize("cause", ["resources", "ports", "unseen node", "assumed pod"])
def test_an_empty_list_leads_to_no_eviction_anywhere_if_only_berths_view_refuses_the_node(cause):
    ghost = running("ghost", 3 if cause == "resources" else 0, ports=[80] if cause == "ports" else [])
    bystander = stored(pod("bystander", node="full", cpu="3"))
    world = World(node("n1", cpu="3"), node("full", cpu="4"), AGENT, ghost, bystander)
    if cause == "assumed pod":
        assert world.filter(world.add(pod("slow", cpu="2", volumes=mounting("data"))), ["n1"]) == ["n1"]
    urgent = world.add(pod("urgent", cpu="2", ports=[80], priority=100))
    roomy = "new" if cause == "unseen node" else "n1"
    for _ in range(5):
        assert world.preempt(urgent, **{roomy: []}) == []
        assert world.preempt(urgent, full=[bystander], **{roomy: []}) == []
        world.pass_time(30)
    assert world.preempt(urgent, full=[bystander]) == ["full"]


def test_no_victim_is_added_until_the_watch_has_shown_the_pod():
    first = running("first", 1)
    world = World(node("n1", cpu="3"), AGENT, first, running("other", 1))
    urgent = stored(pod("urgent", cpu="2", priority=100))
    assert world.preempt(urgent, n1=[first]) == []
    # The watch stays late, so it has not shown the wake-up either.
    world.send("ADDED", urgent)
    assert world.preempt(stored(urgent), n1=[first]) == ["n1"]


@pytest.mark.parametrize("policy", [{}, {"queues": {"root.a": {"max": {"cpu": 9}}}}], ids=["none", "a queue"])
@pytest.mark.parametrize("name", ["n1", "unseen"])
def test_where_no_rule_is_at_stake_the_victims_stand_and_the_call_never_waits(policy, name):
    first = running("first", 1)
    world = World(node("n1", cpu="1"), first, running("ghost", 1), policy=policy)
    assert world.preempt(world.add(pod("limited", cpu="1", labels={"queue": "a"})), n1=[first]) == ["n1"]
    world.during_wait = lambda: pytest.fail("it waited")
    assert world.preempt(stored(pod("urgent", cpu="1", priority=100)), **{name: [first]}) == [name]


@pytest.mark.parametrize(
    ("policy", "preempting"),
    [({}, ["free"]), ({"whenStale": "pass"}, ["free", "a"]), ({"whenStale": "refuse"}, [])],
)
def test_which_pods_may_preempt_while_berth_is_stale(policy, preempting):
    first = running("first", 1)
    world = World(node("n1", cpu="1"), first, policy=policy | {"queues": {"root.a": {"max": {"cpu": 9}}}})
    world.stale = "cut off"
    pods = {name: stored(pod(name, cpu="1", labels={"queue": name})) for name in ("free", "a")}
    assert [name for name, body in pods.items() if world.preempt(body, n1=[first])] == preempting


def test_nobody_else_is_named_once_a_nodes_victims_have_all_gone():
    first, bystander = running("first", 1), stored(pod("bystander", node="n2", cpu="1"))
    world = World(node("n1", cpu="1"), node("n2", cpu="1"), first, bystander)
    urgent = world.add(pod("urgent", cpu="1", priority=100))
    world.delete(first)
    assert world.preempt(urgent, n1=[first], n2=[bystander]) == ["n1"]


def test_a_search_that_outlasts_a_call_goes_on_in_the_next(monkeypatch):
    full, pods = crowded()
    world, work = World(full, AGENT, *pods), Work(monkeypatch, 2e-3)
    urgent = world.add(pod("urgent", cpu="3", priority=100))

    replies = (work.preempt(world, urgent, {"n1": pods[:20]}) for _ in range(8))

    assert next(replies) == {}
    assert len(next(filter(None, replies))["n1"]) == 30


def test_a_search_starts_again_if_a_pod_has_left_since_the_last_call(monkeypatch):
    full, pods = crowded()
    world, work = World(full, AGENT, *pods), Work(monkeypatch, 2e-3)
    urgent = world.add(pod("urgent", cpu="3", priority=100))
    assert work.preempt(world, urgent, {"n1": pods[:20]}) == {}

    world.delete(pods[100])
    work.seconds = 0

    assert len(work.preempt(world, urgent, {"n1": pods[:20]})["n1"]) == 29
