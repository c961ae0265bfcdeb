"""The index of selectors never misses one that matches, and keeps nothing of those that have gone."""

import random

import pytest

from extender.model.constraints import LabelSelector, Requirement
from extender.state.indexes.selector_index import SelectorIndex


def some_labels(rng):
    return {
        key: rng.choice(["", "a", "bb"]) for key in rng.sample(["app", "tier", "team"], rng.randint(0, 3))
    }


@pytest.mark.parametrize("seed", range(5))
def test_the_candidates_include_each_selector_that_matches_once(seed):
    rng, index, filed = random.Random(seed), SelectorIndex(), {}
    for number in range(200):
        if filed and rng.random() < 0.4:
            gone = rng.choice(list(filed))
            index.remove(*filed.pop(gone), gone)
        else:
            expressions = rng.choice([None, (Requirement("app", rng.choice(["In", "NotIn"]), ("a",)),)])
            filed[number] = rng.choice(["one", "two", None]), LabelSelector(some_labels(rng), expressions)
            index.add(*filed[number], number, number)
        labels = some_labels(rng)
        found = index.candidates("one", labels)
        in_scope = {key for key, (namespace, _) in filed.items() if namespace != "two"}
        assert {key for key in in_scope if filed[key][1].matches(labels)} <= set(found) <= in_scope
        assert len(found) == len(set(found))
    for key, each in filed.items():
        index.remove(*each, key)
    assert vars(index) == vars(SelectorIndex())
