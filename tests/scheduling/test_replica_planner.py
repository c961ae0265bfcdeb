import json
import random
import sys
from fractions import Fraction
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from extender.config.preference import Preference, Preferences
from extender.scheduling.replica_planner import next_due, plan

KUBEFED_CASES = Path(__file__).parents[3] / "shared" / "cases" / "kubefed-planner.json"
EVEN = {"*": Preference(weight=1)}


def weights(**by_name):
    return {name: Preference(weight) for name, weight in by_name.items()}


def test_weights_give_exact_shares():
    assert plan(weights(a=1, b=2, c=3), 12, "abc").plan == {"a": 2, "b": 4, "c": 6}


@pytest.mark.parametrize(
    ("total", "names", "counts"),
    [(6, "abcde", [1, 1, 1, 1, 2]), (7, "abc", [2, 2, 3]), (4, "abc", [1, 1, 2])],
)
def test_rounding_starves_no_cluster(total, names, counts):
    assert sorted(plan(EVEN, total, names).plan.values()) == counts


@pytest.mark.parametrize(("key", "order"), [("", "CBA"), ("default/db", "BAC"), ("prod/cache", "ACB")])
def test_ties_follow_the_hash_of_name_and_key(key, order):
    for total in (1, 2):
        chosen = {name for name, count in plan(EVEN, total, "ABC", key=key).plan.items() if count}
        assert chosen == set(order[:total])


def test_own_entry_replaces_the_wildcard_whole():
    preferences = {"*": Preference(1, 2), "a": Preference(max_replicas=9)}
    assert plan(preferences, 6, "abc").plan == {"a": 0, "b": 3, "c": 3}


def test_cluster_without_an_entry_loses_its_replicas():
    assert plan(weights(a=1), 4, "ab", current={"b": 4}).plan == {"a": 4, "b": 0}


def test_maximum_of_zero_is_a_limit():
    assert plan({"*": Preference(1), "a": Preference(9, 0, 0)}, 4, "ab").plan == {"a": 0, "b": 4}


def test_replicas_stay_put_unless_rebalancing():
    assert plan(EVEN, 10, "ab", current={"a": 8}).plan == {"a": 8, "b": 2}
    assert plan(EVEN, 10, "ab", current={"a": 8}, rebalance=True).plan == {"a": 5, "b": 5}


def test_scaling_down_heeds_the_weights():
    assert plan(EVEN, 50, "ab", current={"a": 10, "b": 70}).plan == {"a": 10, "b": 40}


def test_scaling_down_takes_from_weightless_clusters_first():
    assert plan(weights(a=0, b=1), 6, "ab", current={"a": 5, "b": 5}).plan == {"a": 1, "b": 5}


def test_negative_capacity_is_no_room():
    assert plan(EVEN, 4, "ab", capacity={"a": -3}).plan == {"a": 0, "b": 4}


def test_overflow_is_what_capacity_denied():
    result = plan(EVEN, 12, "ab", capacity={"a": 2}, rebalance=True)
    assert (result.plan, result.overflow) == ({"a": 2, "b": 10}, {"a": 4})


def test_without_rebalance_overflow_is_at_most_what_is_unplaced():
    assert plan(EVEN, 12, "ab", capacity={"a": 2}).overflow == {}
    assert plan(EVEN, 12, "ab", capacity={"a": 2, "b": 9}).overflow == {"a": 1}


def test_work_does_not_grow_with_the_replica_count():
    def calls(total):
        seen = []
        sys.setprofile(lambda *event: seen.append(event))
        try:
            result = plan(weights(a=1, b=2, c=3), total, "abc")
        finally:
            sys.setprofile(None)
        assert result.plan == {"a": total // 6, "b": total // 3, "c": total // 2}
        return len(seen)

    assert calls(6 * 10**30) <= calls(60) + 10


def one_at_a_time(preferences, total, order, current, capacity):
    """The planner's rule as the manual states it."""
    own = {name: preferences[name] for name in order}
    limit = {
        name: min(total if p.max_replicas is None else p.max_replicas, capacity.get(name, total))
        for name, p in own.items()
    }
    given = dict.fromkeys(order, 0)
    for name in order:
        given[name] = min(own[name].min_replicas, limit[name], total - sum(given.values()))

    def hand_out(ceiling, weight):
        while sum(given.values()) < total:
            takers = [name for name in order if weight(name) and given[name] < ceiling[name]]
            if not takers:
                return
            due = min(takers, key=lambda n: (given[n] - own[n].min_replicas + Fraction(1, 2)) / weight(n))
            given[due] += 1

    staying = {name: min(current.get(name, 0), limit[name]) for name in order}
    hand_out(staying, lambda name: own[name].weight)
    hand_out(staying, lambda name: 1)
    hand_out(limit, lambda name: own[name].weight)
    return given


def random_case(rng):
    names = "ABCDEF"[: rng.randint(1, 6)]
    preferences = {}
    for name in names:
        least = rng.choice([0, 0, rng.randint(0, 10)])
        most = rng.choice([None, None, least + rng.randint(0, 20)])
        preferences[name] = Preference(rng.choice([0, 1, 1, 2, 3, 7, 1000, 2**31 - 1]), least, most)
    current, capacity = ({name: rng.randint(0, 30) for name in names if rng.random() < 0.4} for _ in range(2))
    return preferences, rng.randint(0, 90), names, current, capacity


def test_matches_handing_out_one_replica_at_a_time():
    rng = random.Random(1)
    for _ in range(400):
        preferences, total, names, current, capacity = case = random_case(rng)
        # With an empty key, one-letter names differ only in the hash's last step.
        order = sorted(names, key=lambda name: (-preferences[name].weight, 0x050C5D1F ^ ord(name)))
        for rebalance in (False, True):
            kept = {} if rebalance else current
            expected = one_at_a_time(preferences, total, order, kept, capacity)
            wanted = one_at_a_time(preferences, total, order, kept, {})
            most = total if rebalance else total - sum(expected.values())
            denied = {name: min(wanted[name] - expected[name], most) for name in names}
            result = plan(preferences, total, names, current=current, capacity=capacity, rebalance=rebalance)
            assert result.plan == expected, case
            assert result.overflow == {name: count for name, count in denied.items() if count > 0}, case


def test_a_plan_is_stable_and_one_more_replica_moves_no_other():
    rng = random.Random(2)
    for _ in range(400):
        preferences, total, names, current, capacity = case = random_case(rng)
        first = plan(preferences, total, names, current=current, capacity=capacity).plan
        assert plan(preferences, total, names[::-1], current=first, capacity=capacity).plan == first, case
        larger = plan(preferences, total + 1, names, current=first, capacity=capacity).plan
        assert all(larger[name] >= first[name] for name in names), case


@pytest.mark.skipif(not KUBEFED_CASES.exists(), reason="KubeFed's test table is not beside the repository")
def test_matches_kubefeds_own_test_table():
    other_overflows = []
    for case in json.loads(KUBEFED_CASES.read_text()):
        options = {name: case[name] for name in ("current", "capacity", "rebalance", "key")}
        preferences = TypeAdapter(Preferences).validate_python(case["preferences"])
        result = plan(preferences, case["replicas"], case["clusters"], **options)
        assert result.plan == case["plan"], case
        if result.overflow != case["overflow"]:
            other_overflows.append((result.overflow, case["overflow"]))
    # KubeFed leaves out the part of a minimum that capacity denied.
    assert other_overflows == [({"B": 20}, {"B": 15})]


@pytest.mark.parametrize("seed", range(50))
def test_adding_replicas_one_at_a_time_gives_the_plan(seed):
    chance, current = random.Random(seed), dict.fromkeys("abcd", 0)
    preferences = {
        name: Preference(chance.randrange(5), least := chance.randrange(3), chance.choice([None, least + 4]))
        for name in current
    }
    for total in range(1, 30):
        if due := next_due(preferences, current, "key"):
            current[due] += 1
        assert current == plan(preferences, total, current, key="key").plan
