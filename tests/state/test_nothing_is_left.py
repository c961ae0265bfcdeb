"""A sidecar runs for months, so it may keep nothing of the workloads that have gone."""

import gc
import json
import re
import sys
from collections import deque
from types import FunctionType, ModuleType

import orjson
import pytest
from msgspec import Struct

from extender.config.profile import Profile, SchedulerConfig
from extender.model import sharing
from extender.model.kinds import Kind
from extender.model.replicas import ReplicaReader, read_replica
from extender.model.sharing import Shared
from extender.scheduling import rule_sets
from extender.sidecar import refusals
from extender.state import cluster as cluster_module
from extender.state.indexes import columns
from tests.harness.objects import daemon_set, deployment, namespace, node, pod, stored
from tests.world import World

ZONE = "topology.kubernetes.io/zone"
POLICY = {"queues": {"root.a": {"max": {"cpu": "4"}}}, "limitRatios": {"memory": 2}}
_BOUND = 4


def features(name):
    """Each sort of workload has its own name wherever it can."""
    own = {"labelSelector": {"matchLabels": {"app": name}}, "topologyKey": ZONE}
    liked = {"weight": 1, "preference": {"matchExpressions": [{"key": name, "operator": "Exists"}]}}
    preferred, required = (
        f"{each}DuringSchedulingIgnoredDuringExecution" for each in ("preferred", "required")
    )
    split = json.dumps({"label": ZONE, "pools": {"a": {"weight": 1}, name: {"weight": 1}}})
    return [
        {},
        {"ports": [{"containerPort": 80, "hostPort": 80, "protocol": name}]},
        {"affinity": {"nodeAffinity": {preferred: [liked]}}},
        {"affinity": {"podAntiAffinity": {required: [own]}}},
        {"affinity": {"podAffinity": {preferred: [{"weight": 1, "podAffinityTerm": own}]}}},
        {"topologySpreadConstraints": [own | {"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}]},
        {"annotations": {"berth.internal/gang-size": "2"}},
        {"annotations": {"berth.internal/gang-size": "3"}},
        {"annotations": {"berth.internal/split": split}},
        {"annotations": {"yunikorn.apache.org/queue": "root.a"}, "cpu": "3"},
        {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]},
        {"tolerations": [{"key": name, "operator": "Exists"}]},
    ]


def come_and_go(world, number):
    name = f"gone-{number}-"
    sorts = features(name)
    options = {"namespace": name, "labels": {"app": name}, "cpu": f"{number + 1}m"} | sorts[
        number % len(sorts)
    ]
    owner = deployment(name, replicas=2, **options) | {"kind": "ReplicaSet"}
    service = {"kind": "Service", "metadata": owner["metadata"], "spec": {"selector": {"app": name}}}
    others = [world.add(each) for each in (owner, service, namespace(name), daemon_set(name, cpu="1m"))]
    pods = [world.add(pod(f"{name}{at}", owner=others[0], **options)) for at in range(2)]
    for at, each in enumerate(pods):
        if passed := world.filter(each):
            world.prioritize(each, passed)
            pods[at] = world.bind(each, passed[0])
    for each in (*pods, *others):
        world.delete(each)
    world.pass_time(3600)
    world.woken()


def parts_of(value):
    if isinstance(value, Struct):
        return [(field, getattr(value, field)) for field in value.__struct_fields__]
    if isinstance(value, FunctionType):
        return [("closure", each) for each in value.__closure__ or ()]
    if isinstance(value, dict):
        return [("", each) for pair in value.items() for each in pair]
    named = list(getattr(value, "__dict__", {}).items())
    return named + [
        ("", each) for each in gc.get_referents(value) if each is not getattr(value, "__dict__", 0)
    ]


def holders(roots):
    """The way to each of the workloads whose name can still be reached, by number."""
    found, seen, queue = {}, {}, deque((type(each).__name__, each) for each in roots)
    while queue:
        path, value = queue.popleft()
        if id(value) not in seen and not isinstance(value, type | ModuleType):
            seen[id(value)] = value
            if isinstance(value, str) and (match := re.search(r"gone-(\d+)-", value)):
                found.setdefault(int(match[1]), path)
            queue += ((f"{path}.{name}" if name else path, part) for name, part in parts_of(value))
    return found


def shared_tables():
    modules = [module for name, module in sys.modules.items() if name.startswith("extender.model.")]
    values = (each for module in modules for each in vars(module).values())
    return [each for each in values if isinstance(each, Shared | ReplicaReader)]


@pytest.fixture
def small_caches(monkeypatch):
    """Caches keep the latest few, so their bounds are lowered to what a short run passes."""
    monkeypatch.setattr(sharing, "SPARE_ENTRIES", 0)
    monkeypatch.setattr(sharing, "SPARE_SHARE", 0)
    monkeypatch.setattr(rule_sets, "_MOST_REMEMBERED", 16)
    monkeypatch.setattr(cluster_module, "_MOST_CLASSES", _BOUND)
    monkeypatch.setattr(columns, "FIRST_AMOUNT_COLUMNS", 1)
    monkeypatch.setattr(refusals, "MOST_ENTRIES", 1)


@pytest.mark.usefixtures("small_caches")
def test_nothing_names_a_workload_long_after_it_has_gone():
    world = World(*(node(name, labels={ZONE: name}) for name in "ab"), policy=POLICY)
    cluster, sorts = world.cluster, len(features(""))
    cluster.scheduler_config, cluster.server_version = SchedulerConfig({"default-scheduler": Profile()}), 34
    cluster.placed.max_queries = _BOUND
    for store in cluster.stores.values():
        store.remembered = _BOUND
    for number in range(4 * sorts):
        come_and_go(world, number)
    cluster.queues.route.cache_clear()  # Its bound can't be lowered.
    found = holders([world, *shared_tables()])
    assert found, "the latest workloads are in the caches, so the search is broken"
    assert {number: path for number, path in found.items() if number < sorts} == {}


@pytest.mark.usefixtures("small_caches")
def test_replicas_share_their_parts_however_many_workloads_go_meanwhile():
    world = World(node("a"))
    first = world.add(pod("first", labels={"app": "stays"}, cpu="123m", tolerations=[{"operator": "Exists"}]))
    for number in range(100, 105):
        come_and_go(world, number)
    held = world.cluster.pods[first["metadata"]["uid"]]
    later = read_replica(orjson.dumps(stored(first, name="later", uid="later", generation=2)))
    for part in ("labels", "constraints", "footprint", "sizing", "images"):
        assert getattr(later, part) is getattr(held, part), part


def test_a_table_keeps_just_the_values_that_are_in_use():
    table = Shared()
    kept = [table.one_like([number]) for number in range(1000)][:10]
    table.forget_unused()
    assert len(table) == 10
    assert all(table.one_like(list(each)) is each for each in kept)


def test_a_table_is_bounded_even_if_nothing_is_ever_deleted(monkeypatch):
    monkeypatch.setattr(sharing, "MAX_NEW_BYTES", 1000)
    table = Shared()
    for number in range(100):
        table.one_like([f"{number:0100}"])
    assert len(table) <= 10


def test_columns_are_kept_for_the_workloads_that_ask_again_and_not_for_the_others():
    world, built = World(node("a")), []

    def ask(keys):
        built.clear()
        for key in keys:
            world.cluster.columns.amounts(key, lambda _, key=key: built.append(key) or 0)
        return len(built)

    ask(range(1000, 2000))
    world.add(node("b"))
    assert len(built) == 1000 + columns.FIRST_AMOUNT_COLUMNS
    assert [ask(range(100)) for _ in range(4)][-1] == 0


def test_the_sidecar_holds_a_replica_set_only_while_it_wants_pods():
    world = World()
    world.cluster.only_schedules = True
    store = world.cluster.stores[Kind.REPLICA_SET]
    idle = world.add(deployment("web", replicas=0) | {"kind": "ReplicaSet"})
    assert not store.items
    world.relist(Kind.REPLICA_SET, idle)
    assert (store.items, store.drift) == ({}, 0)
    for scale_away in (world.send, lambda _, body: world.relist(Kind.REPLICA_SET, body)):
        world.update(idle, spec={"replicas": 2})
        world.send("MODIFIED", idle)  # This is older news.
        assert list(store.items) == ["default/web"]
        scale_away("MODIFIED", stored(idle))
        assert not store.items
    world.update(idle, spec={"replicas": 1})
    assert list(store.items) == ["default/web"]
