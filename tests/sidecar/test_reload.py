import subprocess

from tests.harness import wait_until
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

    publish("1", "")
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

    publish("4", "{}")
    wait_until(passes)
    assert berth.metric("berth_policy_valid") == 1
    assert berth.metric("berth_policy_reloads_total", result="rejected") == 1


def test_a_bad_policy_stops_start_up_with_one_line(tmp_path):
    (tmp_path / "policy.yaml").write_text("limitRatio: {memory: 1.5}")
    command = [BERTH, "serve", "--policy", "policy.yaml", "--snapshot", "unused.json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr == "error: policy.yaml: limitRatio: unknown key (did you mean limitRatios?)\n"
