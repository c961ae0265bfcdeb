"""`berth control` as a process, under the least of the shipped roles."""

import asyncio
import re
import subprocess

from extender.config.policy import Policy
from extender.controllers.manager import Manager
from extender.controllers.reconcile import WorkQueue
from extender.kube.connection import connect
from extender.model.kinds import Kind
from tests.controllers.control import Control
from tests.harness.berth import BERTH
from tests.harness.objects import node
from tests.harness.waiting import eventually


def test_policy_is_reloaded_and_the_host_role_is_enough_to_watch_the_cluster(plane):
    with Control(plane, {}, flags=["--no-gates"]) as control:
        control.wait_for(lambda: control.metric("berth_control_leader"), "to lead")
        control.write_policy({"mode": "shadow"})
        control.wait_for(lambda: "reloaded; mode is shadow" in control.log(), "to reload")
        control.write_policy({"mode": "shadows"})
        control.wait_for(lambda: control.metric("berth_policy_valid") == 0, "to reject the policy")

        assert "did you mean shadow?" in control.log()
        assert control.endpoint.answers("/readyz")
        watched = {"pods", "nodes", "daemonsets", "deviceclasses"}
        control.wait_for(lambda: watched <= {seen.resource for seen in control.proxy.requests}, "to list")
        assert not [each for each in watched if f"cannot list {each}" in control.log()]


def test_a_missing_role_stops_start_up_and_is_named(plane):
    command = [BERTH, "control", "--kubeconfig", plane.kubeconfig_for("nobody")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2
    assert re.match("error: cannot list (nodes|pods|daemonsets)", done.stderr.splitlines()[-1])


def test_a_kind_that_is_needed_later_is_watched_from_then_on(plane, api):
    async def scenario():
        async with await connect(plane.kubeconfig, None) as connection:
            manager = Manager(connection, Policy())
            running = asyncio.create_task(manager.run())
            await eventually(lambda: manager.cluster_is_current)
            manager.need_kinds(Kind.NAMESPACE)
            assert not manager.cluster_is_current
            await eventually(lambda: manager.cluster_is_current)
            assert "kube-system" in manager.cluster.namespaces
            api.create(node("n1"))
            await eventually(lambda: "n1" in manager.cluster.nodes)
            running.cancel()
            await asyncio.wait([running])

    asyncio.run(scenario())


def test_a_bad_policy_stops_start_up(tmp_path):
    (tmp_path / "policy.yaml").write_text("mod: shadow")
    command = [BERTH, "control", "--policy", "policy.yaml", "--kubeconfig", "none"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (
        2,
        "error: policy.yaml: mod: unknown key (did you mean mode?)\n",
    )


class Faulty:
    """A controller whose watch and first term each fail once."""

    name, synced = "faulty", True

    def __init__(self):
        self.queue, self.calls = WorkQueue(), []

    def _fail_once(self, call):
        self.calls.append(call)
        if self.calls.count(call) == 1:
            raise KeyError(call)

    async def watch(self):
        self._fail_once("watch")

    def start_term(self):
        self._fail_once("term")
        return ["key"]

    async def reconcile(self, key):
        self.calls.append("reconcile")


async def test_a_controllers_faults_cost_neither_the_process_nor_the_lease_nor_an_event(plane, api, caplog):
    caplog.set_level("INFO", "extender")
    async with await connect(plane.kubeconfig, None) as connection:
        manager = Manager(connection, Policy())
        manager.controllers.append(faulty := Faulty())
        manager.on_event.append(lambda event: 1 / 0)
        manager.on_policy += [lambda: 1 / 0]
        running = asyncio.create_task(manager.run())
        api.create(node("n1"))
        await eventually(lambda: "n1" in manager.cluster.nodes)
        await eventually(lambda: "reconcile" in faulty.calls and faulty.calls.count("watch") == 2)
        assert (running.done(), "released" in caplog.text) == (False, False)
        running.cancel()
        await asyncio.wait([running])
    assert "KeyError: 'term'" in caplog.text
