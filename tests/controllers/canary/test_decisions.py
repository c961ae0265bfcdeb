from dataclasses import replace
from datetime import timedelta

import pytest
from msgspec import structs

from extender.controllers.canary.cleaning import chores
from extender.controllers.canary.decide import decide, next_look
from extender.controllers.canary.records import Phase, Reason, SetStatus
from extender.controllers.canary.scene import DisruptionBudget, OwnedClaim, OwnedPod, OwnedStatefulSet
from extender.controllers.canary.which_member import movers
from tests.controllers.canary.simulation import Node, Simulation, zones


def settled(nodes, members=3, **options):
    """Every member is Ready, and the next move is due."""
    return Simulation(nodes, members=members, **options).run(members)


def phases(simulation):
    return [member.phase for member in simulation.state.members]


def reason(simulation):
    return simulation.state.conditions[0].reason


def respec(simulation, **changes):
    simulation.spec = structs.replace(simulation.spec, **changes)


def test_selectors_run_in_order_of_urgency():
    simulation = settled(zones(8), members=7)
    simulation.now += timedelta(hours=1)
    members = list(simulation.state.members)
    changes = {
        1: {"phase": Phase.FAILED},
        2: {"phase": Phase.STUCK},
        3: {"phase": Phase.STARTING, "storage_class_name": "old"},
        4: {"phase": Phase.STARTING},
        5: {"node": "gone"},
        6: {"phase": Phase.UNPLACED, "node": ""},
    }
    for index, change in changes.items():
        members[index] = structs.replace(members[index], **change)
    simulation.nodes[members[4].node].cordoned = True
    assert list(movers(simulation.scene(), members)) == [6, 5, 4, 3, 2, 1]


def test_healthy_members_move_oldest_first():
    assert [index for _, index, _ in Simulation(zones(4), members=3).run(7).moves] == [0, 1, 2, 0, 1, 2, 0]


@pytest.mark.parametrize("budget", [DisruptionBudget(2, False), DisruptionBudget(1, True)])
def test_a_spent_or_outdated_budget_skips_the_round_without_a_write(budget):
    simulation = settled(zones(4))
    assert decide(simulation.scene(), simulation.state).moved == 0
    assert decide(replace(simulation.scene(), budget=budget), simulation.state).state == simulation.state


def test_a_missing_budget_skips_the_round_and_shows_in_the_condition():
    simulation = settled(zones(4))
    decision = decide(replace(simulation.scene(), budget=None), simulation.state)
    assert (decision.moved, decision.state.conditions[0].reason) == (None, "NoBudget")


def test_a_budget_whose_status_is_stuck_on_allowed_is_not_believed():
    simulation = settled(zones(4))
    simulation.budget_is_frozen = True
    simulation.put(2, pod=replace(simulation.held(2).pod, ready=False))
    assert simulation.budget.allows_disruption
    assert decide(simulation.scene(), simulation.state).moved is None


@pytest.mark.parametrize("cause", ["cordon", "class"])
def test_a_healthy_member_waits_for_the_budget_whatever_calls_it_away(cause):
    simulation = settled(zones(4))
    if cause == "cordon":
        simulation.nodes[simulation.state.members[1].node].cordoned = True
    else:
        respec(simulation, storage_class_name="new")
    assert decide(simulation.scene(), simulation.state).moved == (1 if cause == "cordon" else 0)
    simulation.budget = DisruptionBudget(2, False)
    assert decide(simulation.scene(), simulation.state).moved is None


def test_grace_runs_from_the_loss_of_readiness():
    simulation = settled(zones(4))
    node = simulation.state.members[1].node
    simulation.nodes[node].broken = True
    simulation.put(1, pod=replace(simulation.held(1).pod, ready=False, reason=Reason.CRASHED))
    simulation.run(1)
    assert (len(simulation.moves), simulation.state.failures) == (3, ())
    simulation.tick()
    assert simulation.moves[-1][1] == 1
    assert [(failure.node, failure.reason) for failure in simulation.state.failures] == [(node, "Crashed")]


def test_a_kubelet_that_rejects_pod_after_pod_is_reported():
    simulation = Simulation({"n": Node("z", broken=True)}, members=1)
    simulation.run_until(lambda: phases(simulation) == [Phase.STARTING])
    for _ in range(12):
        simulation.put(0, pod=None)
        simulation.tick()
    assert [failure.reason for failure in simulation.state.failures] == [Reason.POD_LOST]


def test_a_node_that_is_cordoned_before_the_pod_lands_is_not_blamed():
    simulation = Simulation(zones(2), members=1)
    simulation.save()
    simulation.nodes[simulation.state.members[0].node].cordoned = True
    simulation.tick()
    simulation.save()
    simulation.now += timedelta(minutes=5)
    simulation.run(1)
    assert [result.failure for result in simulation.results] == [None]


@pytest.mark.parametrize("cure", ["mended", "deselected", "removed"])
def test_a_failure_is_cleared(cure):
    simulation = Simulation({"good": Node("z"), "bad": Node("z", broken=True)}, members=2)
    simulation.run_until(lambda: simulation.state.failures)
    if cure == "mended":
        simulation.nodes["bad"].broken = False
    elif cure == "deselected":
        simulation.nodes["bad"].selected = False
    else:
        del simulation.nodes["bad"]
    assert simulation.run(4).state.failures == ()


def test_members_without_room_block_nobody():
    simulation = Simulation({name: Node("z", slots=1) for name in "ab"}, members=4).run(10)
    assert phases(simulation) == [Phase.READY, Phase.READY, Phase.UNPLACED, Phase.UNPLACED]
    assert (len(simulation.visits), reason(simulation)) == (10, "NoEligibleNode")


def test_the_only_node_is_left_when_cordoned_and_taken_again_afterwards():
    simulation = settled(zones(1), storage_class="fast")
    simulation.nodes["z0-n0"].cordoned = True
    simulation.run(4)
    assert not any(held.pod or held.claim or held.stateful_set for held in simulation.member_objects.values())
    simulation.nodes["z0-n0"].cordoned = False
    assert phases(simulation.run(3)) == [Phase.READY] * 3


@pytest.mark.parametrize("stranger", ["workload_clash", "claim_clash"])
def test_a_stranger_holds_back_only_the_member_whose_name_it_has(stranger):
    simulation = Simulation(zones(2, 2), members=3, storage_class="fast")
    simulation.put(0, **{stranger: "Kind name"})
    simulation.run(8)
    assert ({index for _, index, _ in simulation.moves}, len(simulation.visits)) == ({1, 2}, 8)
    assert reason(simulation) == "NameClash"
    simulation.put(0, **{stranger: ""})
    assert phases(simulation.run(1)) == [Phase.READY] * 3


def test_a_claim_that_turns_out_to_be_a_strangers_stops_its_stateful_set():
    simulation = settled(zones(4), storage_class="fast")
    simulation.put(1, claim=None, claim_clash="PersistentVolumeClaim disk-1")
    simulation.reconcile()
    assert [type(owned) for owned in simulation.deleted] == [OwnedStatefulSet, OwnedPod]


def test_members_that_get_no_pod_blame_no_node_and_leave_the_tour_to_the_rest():
    simulation = Simulation(zones(3, 3), members=4)
    simulation.denied_pods = {0, 1, 2}
    simulation.run(4 + 4 * 2 * 6)
    assert {node for _, node in simulation.visits} == set(simulation.nodes)
    assert (simulation.state.failures, reason(simulation)) == ((), "NoPod")
    simulation.denied_pods = set()
    assert phases(simulation.run(2)) == [Phase.READY] * 4


def test_a_move_within_a_zone_keeps_the_volume():
    simulation = settled(zones(4), storage_class="fast").run(6)
    assert {type(owned) for owned in simulation.deleted} == {OwnedPod}


@pytest.mark.parametrize("change", ["zone", "class", "no class"])
def test_a_new_zone_or_class_replaces_the_stateful_set_and_the_claim(change):
    simulation = settled(zones(1, 1) if change == "zone" else zones(2), members=1, storage_class="fast")
    respec(simulation, storage_class_name={"zone": "fast", "class": "slow", "no class": ""}[change])
    simulation.run(1)
    assert [type(owned) for owned in simulation.deleted] == [OwnedStatefulSet, OwnedPod, OwnedClaim]
    assert phases(simulation) == [Phase.READY]
    assert bool(simulation.held(0).claim) == (change != "no class")


def test_a_volume_that_is_tied_to_a_node_is_replaced_and_no_node_is_blamed():
    simulation = Simulation(zones(4), members=2, storage_class="local")
    simulation.local_volumes = True
    simulation.run(8)
    assert [result.failure for result in simulation.results] == [None] * 8


def test_a_claim_that_somebody_deleted_is_made_again_at_the_next_move():
    simulation = settled(zones(2), members=1, storage_class="fast")
    simulation.put(0, claim=replace(simulation.held(0).claim, deleted_at=simulation.now))
    assert chores(simulation.scene(), simulation.state.members) == {}
    assert phases(simulation.run(1)) == [Phase.READY]
    assert simulation.held(0).claim.deleted_at is None


def test_a_broken_pod_is_deleted_only_once_its_stateful_set_would_make_the_new_one():
    simulation = Simulation({name: Node("z", broken=True) for name in "ab"}, members=1)
    simulation.run_until(lambda: len(simulation.moves) == 2)
    simulation.put(0, stateful_set=replace(simulation.held(0).stateful_set, observed=False))
    simulation.reconcile()
    assert simulation.deleted == []
    simulation.run(1 / 6)
    assert [type(owned) for owned in simulation.deleted] == [OwnedPod]


def test_a_long_outage_between_saving_and_cleaning_loses_no_turn_and_blames_no_node():
    simulation = settled(zones(1, 1, 1, 1), storage_class="fast")
    simulation.save()
    target = simulation.state.members[0].node
    simulation.now = simulation.attended_since = simulation.now + timedelta(hours=1)
    simulation.run_until(lambda: len(simulation.results) == 4)
    assert (simulation.results[-1].node, simulation.results[-1].failure) == (target, None)
    assert [index for _, index, _ in simulation.moves[3:]] == [0, 1]


def test_an_empty_status_is_rebuilt_from_the_stateful_sets_and_nothing_is_touched():
    simulation = settled(zones(2, 2), storage_class="fast").run(2)
    scene = simulation.scene()
    decision = decide(scene, SetStatus())
    assert decision.state.members == tuple(
        structs.replace(member, since=scene.now, moved_at=None) for member in simulation.state.members
    )
    assert (decision.results, decision.state.tour.moves, chores(scene, decision.state.members)) == ((), 5, {})


def test_fewer_members_are_cleaned_away_and_more_are_placed():
    simulation = settled(zones(2, 2), members=4, storage_class="fast")
    respec(simulation, members=2)
    simulation.run(2)
    assert [index for index, held in simulation.member_objects.items() if held.pod or held.claim] == [0, 1]
    assert simulation.budget.min_available == 1
    respec(simulation, members=3)
    assert phases(simulation.run(1)) == [Phase.READY] * 3


def test_a_new_image_rides_along_with_each_move():
    simulation = settled(zones(4))
    respec(simulation, image="new")
    simulation.run(1)
    assert [held.stateful_set.image for held in simulation.member_objects.values()] == [
        "new",
        "pause",
        "pause",
    ]


def test_nothing_is_written_between_periods():
    simulation = settled(zones(4)).run(0.5)
    writes = simulation.writes
    assert next_look(simulation.scene(), simulation.state) == simulation.now + timedelta(seconds=30)
    assert simulation.run(0.5).writes == writes
