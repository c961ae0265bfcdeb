import subprocess

from tests.harness.berth import BERTH


def test_the_demo_shows_a_port_conflict_a_full_node_and_a_reservation():
    done = subprocess.run([BERTH, "demo"], capture_output=True, text=True, check=True)
    shown = " ".join(done.stdout.split())
    assert "node-a refused: node(s) didn't have free ports" in shown
    assert "node-b refused: Insufficient cpu" in shown
    assert "node-c refused: node(s) had room reserved for DaemonSet kube-system/fluent-bit" in shown
    assert "fits, score 10" in shown
    assert shown.endswith("berth web --demo")
    assert done.stderr == ""
