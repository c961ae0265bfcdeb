"""`berth make-room KIND/NAME --apply`, under a real control plane with the sidecar and without."""

import os
from contextlib import ExitStack

import pytest

from tests.controllers.control import Control
from tests.controllers.executor.stage import Stage
from tests.harness import Process, wait_until
from tests.harness.berth import BERTH
from tests.harness.objects import node, pod

GPU = "nvidia.com/gpu"
CASE_6 = {"a": [4, 2, 1], "b": [4, 2], "c": [4, 2, 1]}
soak = pytest.mark.skipif(not os.environ.get("BERTH_SOAK_SECONDS"), reason="`make soak` runs it")
both = pytest.mark.parametrize("stage", ["stock", "sidecar"], indirect=True)


class GpuStage(Stage):
    def hold(self, held):
        """Nodes of 8 GPUs. Each pod of under 4 is a Deployment's only replica, and the others can't move."""
        for name, sizes in held.items():
            self.api.create(node(name, resources={GPU: 8}))
            for gpus in sizes:
                if gpus < 4:
                    self.deploy(f"{name}{gpus}", requests={GPU: str(gpus)})
                else:
                    self.api.create(pod(f"{name}{gpus}", node=name, requests={GPU: str(gpus)}))
            self.api.patch("nodes", name, {"spec": {"unschedulable": True}})
        for name in held:
            self.api.patch("nodes", name, {"spec": {"unschedulable": None}})

    def ask(self, name, gpus, **options):
        self.api.create(pod(name, requests={GPU: str(gpus)}, **options))
        wait_until(lambda: self.api.get("pods", name)["status"].get("conditions"), what=f"{name}'s refusal")

    def ask_as_gang(self, *sizes, **options):
        options["annotations"] = {"berth.internal/gang-size": str(len(sizes))}
        for number, gpus in enumerate(sizes):
            self.ask(f"train-{number}", gpus, labels={"applicationId": "train"}, **options)

    def node_of(self, name):
        return self.api.get("pods", name)["spec"].get("nodeName")

    def tainted(self):
        nodes = self.api.list("nodes")
        return [
            each["metadata"]["name"] for each in nodes if "making-room" in str(each["spec"].get("taints"))
        ]

    def start(self, *flags):
        if self.has_sidecar:
            return super().start(*flags)
        command = [BERTH, "make-room", "--apply", "--kubeconfig", self.plane.kubeconfig, *flags]
        return self._stack.enter_context(Process("make-room", command))


@pytest.fixture
def stage(request, plane, start_berth):
    url = start_berth(kubeconfig=plane.kubeconfig).url if request.param == "sidecar" else None
    with ExitStack() as stack:
        made = GpuStage(plane, stack, url)
        made.has_sidecar = url is not None
        yield made


@both
def test_two_moves_start_the_large_pod_and_nothing_else_takes_the_room(stage):
    stage.hold(CASE_6)
    stage.ask("older", 3)
    stage.ask("also-older", 4)
    stage.ask("big", 4)
    counts = stage.count_pods("a2")
    log = stage.apply("pod/big")
    assert [stage.node_of(name) for name in ("big", "older", "also-older")] == ["a", None, None], log
    assert "Moved 2 pods" in log
    assert (stage.nodes_of("a2"), stage.nodes_of("a1"), stage.tainted()) == (["b"], ["c"], [])
    assert min(counts)[0] == 1


@both
def test_a_gang_gets_room_on_several_nodes(stage):
    stage.hold({"a": [1, 2, 3], "b": [4, 2], "c": [4, 2], "d": [6], "e": [6], "f": [6]})
    stage.ask("older", 3)
    stage.ask_as_gang(4, 4, 4)
    log = stage.apply("gang/train")
    assert sorted(stage.node_of(f"train-{each}") for each in range(3)) == ["a", "b", "c"], log
    assert "Moved 3 pods" in log and (stage.node_of("older"), stage.tainted()) == (None, [])


@pytest.mark.parametrize("stage", ["stock"], indirect=True)
def test_nothing_changes_if_another_pod_could_take_the_room(stage):
    stage.hold(CASE_6)
    stage.ask("older", 3, tolerations=[{"operator": "Exists"}])
    stage.ask("big", 4)

    def state():
        return [
            (each["metadata"]["uid"], each["spec"])
            for kind in ("pods", "nodes")
            for each in stage.api.list(kind)
        ]

    before = state()
    assert "default/older is waiting too" in stage.apply("pod/big", code=1)
    assert state() == before


@soak
@both
def test_a_small_member_does_not_take_a_large_ones_room(stage):
    stage.hold({"a": [2, 3, 1], "b": [5, 1], "d": [6], "e": [6], "f": [6]})
    stage.ask_as_gang(3, 5)
    log = stage.apply("pod/train-0")
    assert [stage.node_of(f"train-{each}") for each in range(2)] == ["b", "a"], log


@soak
@both
@pytest.mark.parametrize("words", ["tainted", "is starting on", "evicted"])
def test_a_second_run_finishes_what_a_killed_one_began(stage, words):
    stage.hold(CASE_6)
    stage.ask("older", 3)
    stage.ask("big", 4)
    run = stage.start("pod/big")
    wait_until(lambda: words in run.log())
    run.kill()
    stage.api.delete("leases", "berth-moves", namespace="kube-system")
    log = stage.apply("pod/big")
    assert (stage.node_of("big"), stage.node_of("older"), stage.tainted()) == ("a", None, []), log
    wait_until(lambda: (stage.nodes_of("a2"), stage.nodes_of("a1")) == (["b"], ["c"]))


@soak
@both
def test_a_gang_behind_berths_gate_gets_its_room(stage):
    stage.hold({"b": [4, 2], "c": [4, 2], "d": [6], "e": [6]})
    stage.has_sidecar = True
    with Control(stage.plane, {}, "gates.yaml"):
        stage.ask("older", 3, schedulingGates=[{"name": "berth.internal/queue"}])
        stage.ask_as_gang(4, 4, schedulingGates=[{"name": "berth.internal/queue"}])
        log = stage.apply("gang/train")
        assert sorted(stage.node_of(f"train-{each}") for each in range(2)) == ["b", "c"], log
