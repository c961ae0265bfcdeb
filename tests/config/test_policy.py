from fractions import Fraction

import pytest

from extender.config.policy import Policy, PortRange, read_policy
from extender.model.errors import InputError


def read(text):
    return read_policy(text.encode(), "policy.yaml")


@pytest.mark.parametrize(
    "text",
    [
        "{}",
        "---\nscore:\ndaemonSets:\nqueues:\nreservedPorts:\n",
        """
mode: enforce
whenStale: protect
candidates: 0
score: {strategy: spread, weights: {cpu: 1, memory: 1}, scarce: [nvidia.com/gpu, amd.com/gpu]}
daemonSets: {reserve: true, namespaces: ["*"], exempt: [], startupTaints: []}
""",
    ],
)
def test_what_is_left_out_has_its_default(text):
    assert read(text) == Policy()


def test_every_key_is_read():
    policy = read("""
mode: shadow
whenStale: refuse
candidates: 16
score: {strategy: pack, weights: {cpu: 2.5}, scarce: []}
daemonSets: {reserve: false, namespaces: [kube-*], exempt: [dev/*], startupTaints: [example.com/booting],
  makeRoom: true}
ignoredResources: [example.com/licence, example.org]
reservedPorts: [10250, "30000-32767/TCP", 53/udp]
limitRatios: {memory: 1.1}
queues:
  root.batch: {max: {cpu: "100", memory: 1Gi, nvidia.com/gpu: 8, pods: 0}}
  root.batch.spark: {max: {cpu: 0.5}, namespaces: [data]}
  root.free:
""")
    assert (policy.mode, policy.when_stale, policy.candidates) == ("shadow", "refuse", 16)
    assert (policy.score.strategy, policy.score.weights, policy.score.scarce) == ("pack", {"cpu": 2.5}, ())
    assert policy.daemon_sets.model_dump() == {
        "reserve": False,
        "namespaces": ("kube-*",),
        "exempt": ("dev/*",),
        "startup_taints": ("example.com/booting",),
        "make_room": True,
    }
    assert policy.ignored_resources == ("example.com/licence", "example.org")
    assert policy.reserved_ports == (
        PortRange(10250, 10250, None),
        PortRange(30000, 32767, "TCP"),
        PortRange(53, 53, "UDP"),
    )
    assert policy.limit_ratios == {"memory": Fraction(11, 10)}
    assert {name: (queue.max, queue.namespaces) for name, queue in policy.queues.items()} == {
        "root.batch": ({"cpu": 100_000, "memory": 2**30, "nvidia.com/gpu": 8, "pods": 0}, None),
        "root.batch.spark": ({"cpu": 500}, ("data",)),
        "root.free": ({}, None),
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("limitRatio: {}", "limitRatio: unknown key (did you mean limitRatios?)"),
        ("when_stale: pass", "when_stale: unknown key (did you mean whenStale?)"),
        ("score: {stratgy: pack}", "score.stratgy: unknown key (did you mean strategy?)"),
        ("queues: {root.a: {limit: 1}}", "queues.root.a.limit: unknown key (use max, namespaces, weight,"),
        ("mode: shadwo", "mode: must be enforce or shadow, not 'shadwo' (did you mean shadow?)"),
        ("candidates: true", "candidates: must be a whole number, not true"),
        ("candidates: '3'", "candidates: must be a whole number, not '3'"),
        ("candidates: 1.5", "candidates: must be a whole number, not 1.5"),
        ("candidates: -1", "candidates: must be greater than or equal to 0, not -1"),
        ("score: pack", "score: must be a mapping, not 'pack'"),
        ("score: {weights: {cpu: -1}}", "score.weights.cpu: must be greater than or equal to 0"),
        ("score: {weights: {cpu: NaN}}", "score.weights.cpu: must be a number, not 'NaN'"),
        ("score: {weights: {CPU: 1}}", "score.weights.CPU: unknown resource (did you mean cpu?)"),
        ("score: {scarce: nvidia.com/gpu}", "score.scarce: must be a list"),
        ("daemonSets: {reserve: 1}", "daemonSets.reserve: must be true or false, not 1"),
        ("daemonSets: {exempt: [fluent-bit]}", "daemonSets.exempt[0]: must be namespace/name"),
        (
            "daemonSets: {startupTaints: ['a:NoSchedule']}",
            "daemonSets.startupTaints[0]: must be a taint's key",
        ),
        ("ignoredResources: [cpu]", "ignoredResources[0]: must be an extended resource"),
        ("ignoredResources: [kubernetes.io]", "ignoredResources[0]: must be an extended resource"),
        ("reservedPorts: [80, 0]", "reservedPorts[1]: ports go from 1 to 65535"),
        ("reservedPorts: [1-65536]", "reservedPorts[0]: ports go from 1 to 65535"),
        ("reservedPorts: [90-80]", "reservedPorts[0]: the range runs backwards (did you mean 80-90?)"),
        ("reservedPorts: [80/http]", "reservedPorts[0]: the protocol must be TCP, UDP or SCTP"),
        ("reservedPorts: [true]", "reservedPorts[0]: must be a port or a range"),
        ("limitRatios: {memory: 0}", "limitRatios.memory: must be a number above 0 and at most 1000"),
        ("limitRatios: {memory: 1001}", "limitRatios.memory: must be a number above 0 and at most 1000"),
        ("limitRatios: {memory: 1.0000001}", "limitRatios.memory: must have at most 6 decimals"),
        ("limitRatios: {memory: 150%}", "limitRatios.memory: must be a number"),
        ("limitRatios: {pods: 2}", "limitRatios.pods: a pod has no limit"),
        ("queues: {Batch: {}}", "(did you mean root.batch?)"),
        ("queues: {root..a: {}}", "queues.root..a: a queue's name is"),
        ("queues: {root.a: {max: {memory: 4GB}}}", "queues.root.a.max: memory: '4GB' is not a quantity"),
        ("queues: {root.a: {max: {memory: Gi}}}", "queues.root.a.max.memory: must be a quantity"),
        ("queues: {root.a: {max: {cpu: }}}", "queues.root.a.max.cpu: must be a quantity"),
        ("queues: {root.a: {max: {cpu: -1}}}", "queues.root.a.max: cpu: -1 is negative"),
        ("queues: {root.a: {max: {cpu: 1E}}}", "queues.root.a.max.cpu: '1E' is too large"),
        ("queues: {root.a: {max: {gpu: 1}}}", "queues.root.a.max.gpu: unknown resource"),
        (
            "queues: {root.a: {namespaces: ['team-*']}}",
            "queues.root.a.namespaces[0]: must be a namespace's name",
        ),
        ("mode: shadow\n---\nmode: enforce", "holds 2 documents, and a policy is one"),
        ("mode: shadow\nmode: enforce", ":2: key 'mode' is given twice"),
        ("- mode", "policy.yaml: must be a mapping, not a list"),
    ],
)
def test_a_fault_names_its_key_and_cause(text, message):
    with pytest.raises(InputError) as caught:
        read(text)
    assert str(caught.value).startswith("policy.yaml:")
    assert message in str(caught.value)


def test_a_queues_own_key_wins_over_a_merge_that_follows_it():
    text = b"queues:\n  root.a: &a {max: {pods: 1}}\n  root.b: {max: {pods: 2}, <<: *a}"
    assert read_policy(text, "policy.yaml").queues["root.b"].max == {"pods": 2}
