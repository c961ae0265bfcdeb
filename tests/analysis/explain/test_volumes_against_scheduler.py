"""The rule `volume` against the real kube-scheduler, on seeded random storage."""

import os

import pytest

from tests.analysis.explain.random_storage import NODES, StorageGenerator
from tests.analysis.explain.test_against_scheduler import RECORDING_CONFIG
from tests.harness import wait_until
from tests.harness.storage import create_storage


@pytest.mark.parametrize("seed", range(int(os.environ.get("BERTH_VOLUME_SEEDS", "2"))))
def test_explain_names_the_nodes_that_the_volume_filters_pass(seed, plane, api, recorder, berth):
    generator = StorageGenerator(seed)
    generator.mixes_terms = plane.minor_version >= 32
    api.create_all(generator.nodes())
    objects = generator.storage(claims=70)
    if plane.minor_version < 32:
        # Older schedulers don't count attachments.
        objects = [each for each in objects if each["kind"] != "VolumeAttachment"]
    create_storage(api, objects)
    api.create_all([generator.pod(f"placed-{n}", node=generator.choice(NODES)) for n in range(14)])
    probes = [generator.pod(f"probe-{n}", labels={"probe": "yes"}) for n in range(150)]
    api.create_all(probes)
    plane.start_scheduler(f"http://127.0.0.1:{recorder.server_port}", config=RECORDING_CONFIG, qps=1000)
    wait_until(
        lambda: all(each["status"].get("conditions") for each in api.list("pods", labels="probe")),
        what="every probe to be tried",
    )

    answers = berth.json("explain", "--kubeconfig", plane.kubeconfig, manifest=probes)["items"]
    assert len(answers) == len(probes)
    for answer in answers:
        name = answer["name"]
        assert answer["fits"] == sorted(recorder.offered[name]), (answer, api.get("pods", name))
        assert {each["rule"] for each in answer["reasons"]} <= {"volume"}
        refused = {node["name"] for each in answer["reasons"] for node in each["nodes"]}
        assert refused == set(NODES) - set(answer["fits"])
    assert len({tuple(each["fits"]) for each in answers}) > 15, "the probes should differ"
