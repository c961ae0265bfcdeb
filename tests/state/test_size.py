"""What the sidecar keeps for each pod decides its size in a large cluster."""

import sys

from extender.state.store import Store
from tests.harness.objects import node, pod
from tests.world import World


def test_a_pods_record_has_room_for_24_fields_and_shares_its_rare_ones():
    world = World(node("a"), *(pod(name, nodeName="a") for name in ("first", "second")))
    first, second = world.cluster.pods.values()
    assert sys.getsizeof(first) <= 208
    for part in ("extras", "membership", "containers"):
        assert getattr(first, part) is getattr(second, part), part


def test_a_relist_does_not_copy_the_room_that_deleted_objects_have_left():
    store = Store()
    store.items.update(dict.fromkeys(map(str, range(150)), 1))
    tight = sys.getsizeof(store.items)
    for number in range(150, 180):
        store.items[str(number)] = 1
        del store.items[str(number)]
    store.begin_list()
    assert sys.getsizeof(store.end_list()) == tight < sys.getsizeof(store.items)
