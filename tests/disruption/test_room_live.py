"""Making room under a real control plane, with a stock scheduler unless a test adds the sidecar."""

import json
import signal
import time
from contextlib import ExitStack

import pytest

from extender.kube.feed import resource_of
from extender.model.kinds import ANSWER_KINDS
from tests.controllers.control import ROLES, Control
from tests.disruption.clusters import PACKING, agent, budget, worker
from tests.harness import Process, Proxy, wait_until
from tests.harness.berth import BERTH
from tests.harness.objects import deployment, node, pod, taint

TAINT = "berth.internal/making-room"
KEPT = {"karpenter.sh/do-not-disrupt": "true"}
ON = {"daemonSets": {"makeRoom": True}}


class Stage:
    """Workers of 4 cpu, each filled by one protected pod of 1 cpu and by a Deployment's replicas."""

    def __init__(self, plane, stack, sidecar_url=None, controllers=()):
        self.plane, self.api, self._stack = plane, plane.api, stack
        plane.start_scheduler(sidecar_url, podMaxBackoffSeconds=1)
        plane.start_controllers("daemonset", "deployment", "replicaset", "disruption", *controllers)
        self.kubelet = plane.start_kubelet()
        for role in ("host.yaml", "make-room.yaml"):
            self.api.apply((ROLES / role).read_text())
        self.proxy = stack.enter_context(
            Proxy(plane, plane.service_account_token("berth-control", "berth-system"))
        )

    def fill(self, count, *, agent_cpu=None, spare="16", web_cpu="1500m", **web):
        self.names = [f"n{each}" for each in range(count)]
        self.api.create_all(map(worker, self.names))
        if agent_cpu:
            self.api.create(agent(cpu=agent_cpu))
            self.wait_for("agent", count)
        self.api.create(deployment("kept", replicas=count, cpu="1", ports=[80], annotations=KEPT))
        self.wait_for("kept", count)
        made = deployment("web", replicas=2 * count, cpu=web_cpu, **web)
        made["spec"]["strategy"] = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
        self.api.create(made)
        self.wait_for("web", 2 * count)
        self.api.create(node("spare", cpu=spare))
        self._kept = self.uids("kept")
        self.first_web = self.uids("web")

    def add_agent(self):
        self.api.create(agent())
        self.wait_for_refusals(len(self.names))

    def wait_for_refusals(self, count):
        wait_until(
            lambda: sum(bool(each["status"].get("conditions")) for each in self.pending("agent")) == count
        )

    def pods(self, app):
        return self.api.list("pods", labels=f"app={app}")

    def uids(self, app):
        return {
            each["metadata"]["uid"] for each in self.pods(app) if "deletionTimestamp" not in each["metadata"]
        }

    def pending(self, app):
        return [each for each in self.pods(app) if not each["spec"].get("nodeName")]

    def wait_for(self, app, count):
        wait_until(
            lambda: [each["status"]["phase"] for each in self.pods(app)] == ["Running"] * count, what=app
        )

    def tainted(self):
        nodes = self.api.list("nodes")
        return [
            n["metadata"]["name"]
            for n in nodes
            if any(t["key"] == TAINT for t in n["spec"].get("taints", ()))
        ]

    def evicted(self):
        return len(self.first_web - self.uids("web"))

    def start(self, *flags, kubeconfig=None):
        command = [BERTH, "make-room", "--apply", "--kubeconfig", kubeconfig or self.proxy.kubeconfig, *flags]
        # The role gives no right to look for an installed policy.
        policy = self.proxy.kubeconfig.with_name("default-policy.yaml")
        policy.write_text("{}")
        return self._stack.enter_context(Process("make-room", [*command, "--policy", policy]))

    def apply(self, *flags, code=0, **options):
        run = self.start(*flags, **options)
        assert run.wait(120) == code, run.log()
        return run.log()

    def assert_done(self, evicted):
        self.wait_for("agent", len(self.names))
        self.wait_for("web", 2 * len(self.names))
        assert (self.uids("kept"), self.tainted(), self.evicted()) == (self._kept, [], evicted)


@pytest.fixture
def stage(plane):
    with ExitStack() as stack:
        yield Stage(plane, stack)


def test_the_role_covers_every_kind_that_the_plan_reads():
    role = (ROLES / "make-room.yaml").read_text()
    assert [kind for kind in ANSWER_KINDS if resource_of(kind).plural not in role] == []


def test_a_new_daemon_set_gets_onto_every_full_node_and_nobody_else_takes_the_room(stage):
    stage.fill(3)
    stage.api.create(pod("rival", cpu="1500m", labels={"app": "rival"}, nodeSelector={"role": "worker"}))
    stage.add_agent()

    nobody = stage.plane.kubeconfig_for("nobody")
    refusal = stage.apply(code=2, kubeconfig=nobody)
    assert all(
        right in refusal for right in ("create pods/eviction", "patch nodes", "list poddisruptionbudgets")
    )

    # The first eviction is refused, so that pod's sibling goes instead.
    by_a_budget = b'{"code":429,"details":{"causes":[{"reason":"DisruptionBudget"}]}}'
    stage.proxy.fail(429, when=lambda seen: seen.path.endswith("/eviction"), body=by_a_budget)
    log = stage.apply("agent", "-o", "json")
    assert "HTTP 429" in log
    stage.assert_done(evicted=3)
    moves = json.loads(log[log.index("{\n") :])["moves"]
    assert [(each["from"], each["to"]) for each in moves] == [(name, "spare") for name in stage.names]
    assert len(stage.pending("rival")) == 1
    events = [each["involvedObject"] for each in stage.api.list("events") if each["reason"] == "MakingRoom"]
    assert sorted(each["kind"] for each in events) == ["DaemonSet"] * 3 + ["Pod"] * 3
    assert {f"default/{each['name']}" for each in events} == {
        "default/agent",
        *(each["pod"] for each in moves),
    }


def test_it_follows_a_daemon_set_that_grows(stage):
    stage.fill(3, agent_cpu="200m", web_cpu="1400m")
    stage.api.patch("daemonsets", "agent", {"spec": {"template": agent(cpu="1")["spec"]["template"]}})
    stage.apply("agent")
    assert {
        each["spec"]["containers"][0]["resources"]["requests"]["cpu"] for each in stage.pods("agent")
    } == {"1"}
    stage.assert_done(evicted=3)


def test_it_follows_a_rollout_with_the_sidecar_in_place(plane, start_berth):
    with ExitStack() as stack:
        stage = Stage(plane, stack, start_berth(kubeconfig=plane.kubeconfig).url)
        stage.fill(2, agent_cpu="200m", web_cpu="1400m")
        stage.api.patch("daemonsets", "agent", {"spec": {"template": agent(cpu="1")["spec"]["template"]}})
        assert "Moved 2 pods. No node lacks room." in stage.apply("agent")
        stage.assert_done(evicted=2)


def test_a_rerun_finishes_after_a_kill_at_each_step(stage):
    stage.fill(2)
    stage.add_agent()

    def is_write(method, part):
        return lambda seen: seen.method == method and part in seen.path

    def killed_before(is_next):
        """The request is answered with a conflict, which changes nothing, and the run is killed there."""

        def kill(seen):
            if is_next(seen):
                run.signal(signal.SIGKILL)
                return True
            return False

        stage.proxy.fail(409, when=kill)
        run = stage.start()
        assert run.wait() == -signal.SIGKILL, run.log()
        stage.api.delete("leases", "berth-moves", "kube-system")

    killed_before(is_write("PATCH", "/nodes/"))
    assert (stage.tainted(), stage.evicted()) == ([], 0)
    killed_before(is_write("POST", "/eviction"))
    assert (stage.tainted(), stage.evicted()) == (["n0"], 0)
    stage.kubelet.ignored_nodes.add("n0")
    killed_before(is_write("POST", "/events"))
    assert (stage.tainted(), stage.evicted()) == (["n0"], 1)

    # The next run adopts that taint, evicts nothing more there, and is killed as it turns to another.
    def lets_the_pod_stop(seen):
        if seen.watch:
            stage.kubelet.ignored_nodes.clear()
        return is_write("PATCH", "/nodes/")(seen)

    killed_before(lets_the_pod_stop)
    assert (stage.tainted(), stage.evicted()) == (["n0"], 1)
    killed_before(lambda seen: is_write("PATCH", "/nodes/")(seen) and stage.evicted() == 2)
    assert stage.tainted()
    stage.apply()
    stage.assert_done(evicted=2)


def test_ctrl_c_lifts_the_taint_and_a_late_opt_out_is_obeyed_and_a_budget_holds(stage):
    stage.fill(3)
    stage.api.create(
        budget("web", 0) | {"spec": {"selector": {"matchLabels": {"app": "web"}}, "maxUnavailable": 1}}
    )
    stage.add_agent()

    def allows_one():
        return stage.api.get("poddisruptionbudgets", "web")["status"]["disruptionsAllowed"] == 1

    wait_until(allows_one)
    stage.kubelet.ignored_nodes.add("n0")
    run = stage.start()
    run.wait_for(stage.evicted, "to evict a pod")
    assert "n0" in stage.tainted()
    run.signal(signal.SIGINT)
    assert (run.wait(), stage.tainted()) == (130, [])
    stage.kubelet.ignored_nodes.clear()
    stage.wait_for_refusals(2)
    wait_until(allows_one)

    # The pods on n1 opt out after the plan is made, and the watch doesn't show it in time.
    late = [each["metadata"] for each in stage.pods("web") if each["spec"]["nodeName"] == "n1"]

    def opt_out(seen):
        if seen.method == "GET" and "/pods/web" in seen.path:
            for each in late:
                stage.api.patch("pods", each["name"], {"metadata": {"annotations": KEPT}})
        return False

    stage.proxy.fail(500, when=opt_out)
    stage.proxy.delay_watches(0.3, "pods")
    log = stage.apply(code=1)
    assert "do-not-disrupt" in log
    assert {each["uid"] for each in late} <= stage.uids("web")
    assert (stage.evicted(), len(stage.pending("agent")), stage.tainted()) == (2, 1, [])


def test_a_run_stops_at_the_budget_and_at_the_last_room_and_the_controller_goes_on(stage):
    stage.fill(4, spare="4500m")
    stage.api.create(
        budget("web", 0) | {"spec": {"selector": {"matchLabels": {"app": "web"}}, "maxUnavailable": 1}}
    )
    stage.add_agent()
    wait_until(lambda: stage.api.get("poddisruptionbudgets", "web")["status"]["disruptionsAllowed"])
    assert "disruption budget" in stage.apply(code=1)
    assert (stage.evicted(), stage.tainted()) == (1, [])

    stage.api.patch("nodes", "n0", {"spec": {"taints": [taint(TAINT, value=str(int(time.time())))]}})
    with Control(stage.plane, ON | {"mode": "shadow"}, "make-room.yaml") as control:
        control.wait_for(lambda: "would move default/web" in control.log(), "to log a plan")
        writes = [
            each for each in control.proxy.requests if each.method != "GET" and "leases" not in each.path
        ]
        assert (writes, stage.evicted()) == ([], 1)
        control.write_policy(ON)
        control.wait_for(lambda: "nowhere to go" in control.log(), "to run out of room")
        assert (stage.evicted(), len(stage.pending("agent")), stage.pending("web")) == (3, 1, [])
        wait_until(lambda: control.metric("berth_control_room_unresolved_nodes") == 1)
        stage.api.create(node("more"))
        wait_until(lambda: control.metric("berth_control_room_evictions_total") == 3)
        wait_until(lambda: not stage.tainted(), what="the taint to be lifted, which follows the binding")
        stage.assert_done(evicted=4)


def test_the_controller_and_the_command_plan_by_the_schedulers_profile(stage, berth):
    stage.fill(1)
    stage.api.create_all([node("busy", cpu="16"), pod("db", node="busy", cpu="8")])
    stage.add_agent()
    flags = ["--scheduler-config", berth.write("scheduler.json", PACKING)]
    with Control(stage.plane, ON | {"mode": "shadow"}, "make-room.yaml", flags=flags) as control:
        control.wait_for(lambda: "would move default/web" in control.log(), "to log a plan")
        assert "from n0 to busy" in control.log()
    stage.apply(*flags)
    messages = [each["message"] for each in stage.api.list("events") if each["reason"] == "MakingRoom"]
    assert [each.rpartition("; ")[2] for each in messages] == ["its replacement should go to busy"] * 2


def test_a_pod_with_an_empty_dir_is_evicted_only_with_consent(stage):
    stage.fill(1, volumes=[{"name": "tmp", "emptyDir": {}}])
    stage.add_agent()
    stage.apply(code=1)
    assert stage.evicted() == 0
    stage.apply("--delete-emptydir-data")
    stage.assert_done(1)
