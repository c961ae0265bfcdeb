import asyncio
import subprocess

import pytest
from prometheus_client import CollectorRegistry

from extender.config.policy import read_policy
from extender.runtime import reload
from extender.state.cluster import Cluster
from tests.harness import eventually, wait_until
from tests.harness.berth import BERTH
from tests.harness.objects import node, pod


def test_the_policy_follows_a_config_maps_symlink_swap_and_survives_a_bad_file(tmp_path, start_berth):
    def publish(version, text):
        (tmp_path / version).mkdir()
        (tmp_path / version / "policy.yaml").write_text(text)
        (tmp_path / "..next").symlink_to(version)
        (tmp_path / "..next").replace(tmp_path / "..data")

    def passes():
        return berth.filter(pod(ports=[80]), ["n1"])["NodeNames"] == ["n1"]

    publish("1", "{}")
    (tmp_path / "policy.yaml").symlink_to("..data/policy.yaml")
    berth = start_berth(snapshot=[node("n1")], policy=tmp_path / "policy.yaml")
    assert passes()

    publish("2", "reservedPorts: [80]")
    wait_until(lambda: not passes())

    publish("3", "reservedPort: []")
    wait_until(lambda: berth.metric("berth_policy_valid") == 0)
    assert not passes()
    assert (
        "reservedPort: unknown key (did you mean reservedPorts?); the previous policy stays" in berth.tail()
    )

    publish("emptied", "# A slow command has written only this so far.\n")
    wait_until(lambda: "is empty (write {} to ask for the defaults); the previous policy" in berth.tail())
    assert not passes()

    publish("4", "{}")
    wait_until(passes)
    assert berth.metric("berth_policy_valid") == 1
    assert berth.metric("berth_policy_reloads_total", result="rejected") == 2


@pytest.mark.parametrize("at_start_up", ["{}", "reservedPorts: [80]"])
async def test_a_file_that_is_emptied_just_after_start_up_is_bad(tmp_path, monkeypatch, at_start_up):
    monkeypatch.setattr(reload, "_POLL_SECONDS", 0.001)
    policy, registry = read_policy(at_start_up.encode(), "f"), CollectorRegistry()
    cluster, metrics = Cluster(policy), reload.PolicyMetrics(registry)
    metrics.valid.set(-1)
    (tmp_path / "policy.yaml").touch()
    following = asyncio.create_task(reload.follow_policy(tmp_path / "policy.yaml", cluster, metrics))
    await eventually(lambda: registry.get_sample_value("berth_policy_valid") >= 0)
    following.cancel()
    assert (registry.get_sample_value("berth_policy_valid"), cluster.policy) == (0, policy)


def test_a_bad_policy_stops_start_up_with_one_line(tmp_path):
    (tmp_path / "policy.yaml").write_text("limitRatio: {memory: 1.5}")
    command = [BERTH, "serve", "--policy", "policy.yaml", "--snapshot", "unused.json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr == "error: policy.yaml: limitRatio: unknown key (did you mean limitRatios?)\n"
