"""Reading kube-scheduler's configuration file."""

import subprocess

import pytest

from extender.config.profile import Profile
from extender.config.scheduler import read_scheduler_config
from extender.model.errors import InputError
from tests.harness.berth import BERTH
from tests.harness.components import SHIPPED_CONFIG

HEAD = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"


def arguments(plugin, text):
    return HEAD + f"profiles: [{{pluginConfig: [{{name: {plugin}, args: {text}}}]}}]"


def test_the_shipped_file_has_the_stock_profile():
    config = read_scheduler_config(SHIPPED_CONFIG.read_bytes(), "shipped")
    assert config.profiles == {"default-scheduler": Profile()}
    assert (config.extender_weight, config.other_extender) == (1, None)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_a_windows_editor_reads_the_same(encoding):
    text = arguments("NodeResourcesFit", "{scoringStrategy: {type: MostAllocated}}")
    saved = f"---\n{text}\n".replace("\n", "\r\n").encode(encoding)
    assert read_scheduler_config(saved, "f") == read_scheduler_config(text.encode(), "f")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD.replace("/v1", "/v1beta3"), "f: apiVersion: must be kubescheduler.config.k8s.io/v1"),
        (HEAD + "profile: []", "f: profile: unknown key (did you mean profiles?)"),
        (HEAD + "profiles: [{schedulerName: a}, {}]", "f: profiles[1].schedulerName: is missing"),
        (HEAD + "profiles: [{schedulerName: a}, {schedulerName: a}]", "f: profiles[1]: a is listed twice"),
        (
            HEAD + "profiles: [{plugins: {score: {enabled: [{name: ImageLocality, weight: high}]}}}]",
            "f: profiles[0].plugins.score.enabled[0].weight: must be a whole number, not 'high'",
        ),
        (
            HEAD + "extenders: [{urlPrefix: x, prioritizeVerb: p}]",
            "f: extenders[0].weight: must be 1 or more",
        ),
        (
            arguments("NodeResourcesFit", "{scoringStrategy: {type: MostAlocated}}"),
            "f: profiles[0].pluginConfig[0].args: scoringStrategy.type: must be LeastAllocated or",
        ),
        (
            arguments("NodeResourcesFit", "{scoringStrategy: {type: RequestedToCapacityRatio}}"),
            "scoringStrategy.requestedToCapacityRatio: is missing",
        ),
        (
            arguments(
                "NodeResourcesFit",
                "{scoringStrategy: {type: RequestedToCapacityRatio, requestedToCapacityRatio: "
                "{shape: [{utilization: 50}, {utilization: 50}]}}}",
            ),
            "requestedToCapacityRatio.shape: must be in rising order",
        ),
        (
            arguments("InterPodAffinity", "{hardPodAffinityWeight: 101}"),
            "args: hardPodAffinityWeight: must be",
        ),
        (arguments("NodeAffinity", "{addedAffinity: [1]}"), "args: addedAffinity: Expected `object`"),
        (arguments("PodTopologySpread", "{defaultConstraints: [{}]}"), "args: defaultingType: must be List"),
        (
            arguments("PodTopologySpread", "{defaultingType: List, defaultConstraints: [{maxSkew: 1}]}"),
            "args: defaultConstraints[0]: needs a positive maxSkew, a topologyKey",
        ),
    ],
)
def test_a_fault_is_named_with_its_place(text, message):
    assert message in read_scheduler_config(text.encode(), "f").not_understood[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "f: is empty"),
        ("mode: shadow", "f: kind: must be KubeSchedulerConfiguration"),
        ("[1]", "f: must be a mapping"),
        (HEAD + "profiles: [", "not valid YAML"),
    ],
)
def test_a_file_that_is_no_configuration_is_an_error(text, message):
    with pytest.raises(InputError, match=message):
        read_scheduler_config(text.encode(), "f")


def test_a_bad_file_stops_start_up_with_one_line(tmp_path):
    (file := tmp_path / "config.yaml").write_text("mode: shadow")
    (snapshot := tmp_path / "snapshot.json").write_text('{"kind": "List", "items": []}')
    command = [BERTH, "serve", "--snapshot", snapshot, "--scheduler-config", file]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 2
    assert done.stderr.count("\n") == 1 and f"{file}: kind: must be" in done.stderr
