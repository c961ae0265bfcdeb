import random
from dataclasses import replace

from extender.config.preference import Preference, SchedulingPreference
from extender.controllers.replicas.decide import desired_replicas, next_replicas
from extender.controllers.replicas.records import MemberState, Presence


def preference(total=12, rebalance=False, **clusters):
    entries = {
        name: each if isinstance(each, Preference) else Preference(each) for name, each in clusters.items()
    }
    return SchedulingPreference("shop", "web", "Deployment", total, rebalance, entries, {})


def running(replicas, **fields):
    return Presence(replicas=replicas, ready=replicas, **fields)


def step(wish, **members):
    return next_replicas(wish, members, desired_replicas(wish, members))


def test_full_member_passes_its_share_on():
    members = {"a": Presence(), "b": Presence(), "c": Presence(capacity=2)}
    assert step(preference(a=1, b=1, c=4), **members) == {"a": 5, "b": 5, "c": 2}


def test_what_fits_nowhere_is_placed_by_weight():
    assert step(preference(a=1, b=3), a=Presence(capacity=4), b=Presence(capacity=0)) == {"a": 6, "b": 6}


def test_a_minimum_without_room_takes_nothing_from_members_that_have_room():
    wish = preference(a=Preference(0, 5), b=Preference(1, 0, 10))
    assert step(wish, a=Presence(capacity=0), b=Presence(capacity=10)) == {"a": 2, "b": 10}


def test_waiting_replicas_move_to_room_even_without_rebalance():
    members = {
        "a": Presence(replicas=6, ready=2, capacity=2),
        "b": Presence(replicas=6, ready=6, capacity=12),
    }
    assert desired_replicas(preference(a=1, b=1), members) == {"a": 2, "b": 10}


def test_move_scales_up_first_and_down_as_replicas_become_ready():
    wish = preference(rebalance=True, a=1, b=3)
    assert step(wish, a=running(9), b=running(3)) == {"a": 9, "b": 9}
    assert step(wish, a=running(9), b=Presence(replicas=9, ready=3)) == {"a": 9, "b": 9}
    assert step(wish, a=running(9), b=Presence(replicas=9, ready=7)) == {"a": 5, "b": 9}
    assert step(wish, a=running(5), b=running(9)) == {"a": 3, "b": 9}


def test_unready_surplus_goes_once_its_replacement_is_written():
    wish = preference(rebalance=True, a=1, b=3)
    assert step(wish, a=Presence(replicas=9), b=Presence(replicas=3)) == {"a": 9, "b": 9}
    assert step(wish, a=Presence(replicas=9), b=Presence(replicas=9)) == {"a": 3, "b": 9}


def test_without_rebalance_a_surplus_is_taken_from_the_replicas_that_are_not_ready():
    members = {"a": running(4), "b": running(8), "c": Presence(replicas=6)}
    assert step(preference(a=1, b=2, c=3), **members) == {"a": 4, "b": 8, "c": 0}


def test_misspelt_member_does_not_empty_the_real_one():
    assert step(preference(typo=1), a=running(12), typo=Presence(MemberState.UNKNOWN_MEMBER)) == {"a": 12}


def test_lower_maximum_holds_while_another_member_is_down():
    capped = Preference(1, 0, 3)
    assert step(preference(a=capped, b=capped), a=running(6), b=Presence(MemberState.UNREACHABLE)) == {"a": 3}


def test_replicas_of_the_other_kind_are_not_started_twice():
    assert step(preference(a=1, b=1), a=Presence(MemberState.KIND_MISMATCH, replicas=8), b=Presence()) == {
        "b": 4
    }


def random_fleet(rng):
    entries, members = {}, {}
    for name in "abcd":
        least = rng.choice([0, 0, rng.randint(0, 6)])
        if rng.random() < 0.9:
            entries[name] = Preference(
                rng.randint(0, 4), least, rng.choice([None, least + rng.randint(0, 9)])
            )
        replicas = rng.randint(0, 12)
        state = MemberState.UNREACHABLE if rng.random() < 0.1 else MemberState.ACTIVE
        room = rng.choice([None, rng.randint(0, 12)])
        members[name] = Presence(state, replicas=replicas, ready=rng.randint(0, replicas), capacity=room)
    return preference(rng.randint(0, 30), rng.random() < 0.5, **entries), members


def test_a_move_cut_off_at_any_write_keeps_its_goal_and_its_ready_replicas():
    rng = random.Random(6)
    for _ in range(150):
        wish, members = case = random_fleet(rng)
        members = dict(members)
        goal = desired_replicas(wish, members)
        planned = sum(goal.values())
        entries = [wish.clusters[name] for name in goal if name in wish.clusters]
        if any(entry.weight and entry.max_replicas is None for entry in entries):
            assert planned == wish.total, case
        for _ in range(200):
            assert desired_replicas(wish, members) == goal, case
            counts = next_replicas(wish, members, goal)
            due = [n for n in goal if counts[n] != members[n].replicas or members[n].ready < counts[n]]
            if not due:
                break
            before = dict(members)
            name = rng.choice(due)
            ready = members[name].ready + (counts[name] == members[name].replicas)
            members[name] = replace(members[name], replicas=counts[name], ready=min(ready, counts[name]))
            if ready > before[name].ready:  # Which surplus replicas stay depends on which are ready.
                goal = desired_replicas(wish, members)
            assert counts[name] <= max(goal[name], before[name].replicas), case
            for field in ("ready", "replicas"):
                was, now = (sum(getattr(fleet[n], field) for n in goal) for fleet in (before, members))
                assert now >= min(was, planned), case
        assert not due, case
        assert counts == goal or (planned < wish.total and sum(counts.values()) <= wish.total), case
