"""`berth make-room KIND/NAME --apply`, under a real control plane with the sidecar and without."""

import os
import signal
from contextlib import ExitStack

import pytest

from tests.controllers.control import Control
from tests.controllers.executor.stage import Stage
from tests.harness import Process, wait_until
from tests.harness.berth import BERTH
from tests.harness.devices import claim_template, device_class, from_templates, gpu_node
from tests.harness.objects import node, pod

GPU = "nvidia.com/gpu"
CASE_6 = {"a": [4, 2, 1], "b": [4, 2], "c": [4, 2, 1]}
soak = pytest.mark.skipif(not os.environ.get("BERTH_SOAK_SECONDS"), reason="`make soak` runs it")
FINDS_THE_POLICY = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]}
stock = pytest.mark.parametrize("stage", ["stock"], indirect=True)
both = pytest.mark.parametrize("stage", ["stock", "sidecar"], indirect=True)


class GpuStage(Stage):
    controllers = (*Stage.controllers, "job")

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

    def state(self):
        objects = (each for kind in ("pods", "nodes") for each in self.api.list(kind))
        return [(each["metadata"]["uid"], each["metadata"].get("labels"), each["spec"]) for each in objects]

    def change_rights(self, change):
        role = self.api.get("clusterroles", "berth-control-make-room")
        self.api.replace(role | {"rules": change(role["rules"])})

    def start(self, *flags, command="make-room"):
        if self.has_policy:
            return super().start(*flags)
        words = [BERTH, command, "--apply", "--kubeconfig", self.proxy.kubeconfig, *flags]
        return self._stack.enter_context(Process(command, words))


@pytest.fixture
def stage(request, plane, start_berth):
    url = start_berth(kubeconfig=plane.kubeconfig).url if request.param == "sidecar" else None
    with ExitStack() as stack:
        made = GpuStage(plane, stack, url)
        made.has_policy = url is not None
        made.change_rights(lambda rules: [*rules, FINDS_THE_POLICY])
        yield made


@pytest.mark.parametrize("stage", ["stock", pytest.param("sidecar", marks=soak)], indirect=True)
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


@pytest.mark.parametrize("stage", [pytest.param("stock", marks=soak), "sidecar"], indirect=True)
def test_a_jobs_gang_gets_room_on_several_nodes(stage):
    stage.hold({"a": [1, 2, 3], "b": [4, 2], "c": [4, 2], "d": [6], "e": [6], "f": [6]})
    stage.ask("older", 3)
    marks = {"labels": {"app": "train"}, "annotations": {"berth.internal/gang-size": "3"}}
    spec = pod("train", requests={GPU: "4"}, restartPolicy="Never")["spec"]
    job = {"parallelism": 3, "completions": 3, "template": {"metadata": marks, "spec": spec}}
    stage.api.create({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train"}, "spec": job})
    wait_until(lambda: sum(bool(each["status"].get("conditions")) for each in stage.pods("train")) == 3)
    log = stage.apply("job/train")
    assert stage.nodes_of("train") == ["a", "b", "c"], log
    assert "Moved 3 pods" in log and (stage.node_of("older"), stage.tainted()) == (None, [])


@stock
def test_nothing_changes_without_a_right_or_if_another_pod_could_take_the_room(stage):
    stage.hold({"a": [4, 2], "b": [6]})
    stage.ask("big", 4)

    def revoke(resource, verb):
        def change(rules):
            kept = [each | {"resources": [*(set(each["resources"]) - {resource}), "none"]} for each in rules]
            (had,) = (each for each in rules if resource in each["resources"])
            return [*kept, had | {"resources": [resource], "verbs": [*(set(had["verbs"]) - {verb}), "none"]}]

        stage.change_rights(change)

    before = stage.state()
    rules = stage.api.get("clusterroles", "berth-control-make-room")["rules"]
    revoke("persistentvolumes", "watch")
    assert "nothing was changed: watch persistentvolumes" in stage.apply("pod/big", code=2)
    revoke("pods/eviction", "create")
    run = stage.start("a", command="drain")
    assert (run.wait(60), stage.state()) == (2, before) and "create pods/eviction" in run.log()

    stage.change_rights(lambda _: rules)
    stage.ask("older", 3, tolerations=[{"operator": "Exists"}])
    before = stage.state()
    assert "default/older is waiting too" in stage.apply("pod/big", code=1)
    assert stage.state() == before


@soak
@both
def test_the_old_pod_stays_and_the_node_is_opened_after_ctrl_c(stage):
    stage.hold(CASE_6)
    stage.ask("big", 4)
    old = stage.uids("a2")
    stage.kubelet.ignore = lambda each: "deletionTimestamp" not in each["metadata"]
    run = stage.start("pod/big")
    run.wait_for(lambda: stage.nodes_of("a2") == ["a", "b"], "to start a replacement")
    run.signal(signal.SIGINT)
    assert (run.wait(), stage.released("a2"), stage.tainted(), stage.node_of("big")) == (130, [], [], None)
    wait_until(lambda: stage.uids("a2") == old)


@soak
@both
def test_replicas_that_stop_first_keep_their_budget(stage):
    stage.api.create(node("a", resources={GPU: 8}))
    stage.deploy("pair", 2, {"strategy": {"type": "Recreate"}}, requests={GPU: "2"})
    stage.guard("pair", maxUnavailable=2)
    stage.hold({"b": [6], "c": [6]})
    stage.ask("older", 5)
    stage.ask("big", 8)
    counts = stage.count_pods("pair")
    log = stage.apply("pod/big")
    assert (stage.node_of("big"), stage.node_of("older"), stage.nodes_of("pair")) == (
        "a",
        None,
        ["b", "c"],
    ), log
    assert min(counts)[0] == 1


@soak
@stock
def test_a_rerun_keeps_the_room_while_an_evicted_pods_replacement_starts(stage):
    stage.api.create(node("a", resources={GPU: 8}))
    stage.deploy("pair", 2, {"strategy": {"type": "Recreate"}}, requests={GPU: "2"})
    stage.hold({"b": [6], "c": [6]})
    stage.ask("older", 5)
    stage.ask("big", 8)
    stage.kubelet.ignored_nodes.update("bc")
    run = stage.start("pod/big")
    wait_until(lambda: "its replacement" in run.log(), 120)
    run.kill()
    stage.api.delete("leases", "berth-moves", namespace="kube-system")
    run = stage.start("pod/big")
    run.wait_for(lambda: "waiting for the moves" in run.log(), "to wait")
    stage.kubelet.ignored_nodes.clear()
    assert (run.wait(120), stage.node_of("big"), stage.node_of("older")) == (0, "a", None), run.log()


@soak
@stock
def test_a_rerun_ends_a_killed_runs_work_even_if_the_waiting_pod_is_gone(stage):
    stage.hold(CASE_6)
    stage.ask("big", 4)
    stage.kubelet.ignored_nodes.update("bc")
    run = stage.start("pod/big")
    run.wait_for(lambda: stage.released("a2") and stage.released("a1"), "to release both pods")
    run.kill()
    stage.api.delete("leases", "berth-moves", namespace="kube-system")
    stage.api.delete("pods", "big")
    stage.kubelet.ignored_nodes.clear()
    assert "no pod big" in stage.apply("pod/big", code=2)
    wait_until(lambda: (stage.tainted(), stage.nodes_of("a2"), stage.nodes_of("a1")) == ([], ["b"], ["c"]))


@soak
@both
def test_scattered_devices_are_gathered(stage):
    if stage.plane.minor_version < 34:
        pytest.skip("Dynamic Resource Allocation is stable from Kubernetes 1.34")
    stage.plane.start_controllers("resourceclaim-controller")
    templates = (claim_template(f"of-{count}", count) for count in (1, 3))
    stage.api.create_all([device_class(), *templates, *gpu_node("a", 4)])
    stage.deploy(replicas=3, resourceClaims=from_templates("of-1"))
    stage.api.create_all(gpu_node("b", 2))
    for name in ("older", "big"):
        stage.api.create(pod(name, resourceClaims=from_templates("of-3")))
    wait_until(lambda: "cannot allocate" in str(stage.api.get("pods", "big")["status"]))
    log = stage.apply("pod/big")
    assert (stage.node_of("big"), stage.node_of("older"), stage.nodes_of()) == ("a", None, [*"abb"]), log


@soak
@both
def test_a_small_member_does_not_take_a_large_ones_room(stage):
    stage.hold({"a": [2, 3, 1], "b": [5, 1], "d": [6], "e": [6], "f": [6]})
    stage.ask_as_gang(3, 5)
    log = stage.apply("pod/train-0")
    assert [stage.node_of(f"train-{each}") for each in range(2)] == ["b", "a"], log


@soak
@both
@pytest.mark.parametrize("write", range(2, 12))
def test_a_rerun_finishes_after_a_kill_at_each_write(stage, write):
    stage.hold(CASE_6)
    stage.ask("older", 3)
    stage.ask("big", 4)
    counts, writes = [stage.count_pods(app) for app in ("a1", "a2")], []

    def kill(seen):
        """The request is answered with a conflict, which changes nothing."""
        if seen.method == "GET" or "leases" in seen.path or "reviews" in seen.path:
            return False
        writes.append(seen)
        if len(writes) == write:
            run.signal(signal.SIGKILL)
        return len(writes) == write

    stage.proxy.fail(409, when=kill)
    run = stage.start("pod/big")
    assert run.wait(120) == -signal.SIGKILL, run.log()
    stage.proxy.heal()
    stage.api.delete("leases", "berth-moves", namespace="kube-system")
    log = stage.apply("pod/big")
    assert (stage.node_of("big"), stage.node_of("older"), stage.tainted()) == ("a", None, []), log
    wait_until(lambda: (stage.nodes_of("a2"), stage.nodes_of("a1")) == (["b"], ["c"]))
    assert [min(each)[0] for each in counts] == [1, 1]


@soak
@both
def test_a_gang_behind_berths_gate_gets_its_room(stage):
    stage.hold({"b": [4, 2], "c": [4, 2], "d": [6], "e": [6]})
    stage.has_policy = True
    with Control(stage.plane, {}, "gates.yaml"):
        stage.ask("older", 3, schedulingGates=[{"name": "berth.internal/queue"}])
        stage.ask_as_gang(4, 4, schedulingGates=[{"name": "berth.internal/queue"}])
        log = stage.apply("gang/train")
        assert sorted(stage.node_of(f"train-{each}") for each in range(2)) == ["b", "c"], log
