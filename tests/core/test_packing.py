"""The inner loops of bin packing."""

from math import inf

import numpy as np

from extender_core.packing import highest_first, rule_out


def test_a_bin_is_ruled_out_if_it_is_barred_or_lacks_any_resource():
    scores, room = np.arange(5.0), np.array([[2.0, 1, 2, 2, 2], [3, 3, 2, 3, 3]])
    rule_out(scores, room, np.array([2.0, 3]), np.arange(5) == 3, {4: 1}, 10)
    assert scores.tolist() == [0, inf, inf, inf, 14]


def test_items_come_by_their_draw_less_what_they_are_lowered_by():
    draws = iter([0.5, 0.9, 0.1, 0.7])
    assert list(highest_first(list("abcd"), draws.__next__, {"b": 1})) == list("dacb")
    assert not list(highest_first([], draws.__next__, {}))
