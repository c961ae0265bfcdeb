"""Answers that must hold when a user acts on them, or else say what they leave out."""

import json

import pytest

from extender.config.saving import trimmed
from extender.model.kinds import Kind
from tests.analysis.explain.test_pending import NOW, only, refused, remedies, replicas
from tests.cli.commands import daemon_pod
from tests.cli.test_snapshot import SECRET, SMALL_QUEUE, config_map
from tests.disruption.clusters import replica, with_owners
from tests.harness import storage
from tests.harness.objects import daemon_set, deployment, node, pod, stored
from tests.workloads.test_api_admission import SANDBOX, limit_range, quota


def workload(kind, **options):
    made = deployment("x", **options) | {"kind": kind}
    if kind == "CronJob":
        made["spec"] = {"schedule": "@daily", "jobTemplate": {"spec": made["spec"]}}
    return made | ({"apiVersion": "batch/v1"} if "Job" in kind else {})


def saved(body):
    return json.loads(trimmed(Kind(body["kind"]), json.dumps(body).encode()))


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "Job", "CronJob"])
def test_a_saved_template_gets_the_answer_that_its_manifest_gets(kind, berth):
    manifest = workload(kind, cpu="1", runtimeClassName="sandbox", activeDeadlineSeconds=60)
    cluster = [node("n1"), node("n2", labels={"pool": "a"}), SANDBOX, saved(manifest)]
    cluster.append(quota({"pods": "2"}, scopes=["Terminating"]))
    for command in ("explain", "capacity"):
        answer = berth.json(command, f"{kind.lower()}/x", cluster=cluster)
        assert answer == berth.json(command, cluster=cluster, manifest=manifest)
    assert answer["nodes"] == {"n2": 2}


def test_a_daemon_sets_template_says_that_it_was_not_admitted(berth):
    notes = berth.json("explain", "ds/logs", cluster=[node(), daemon_set("logs")])["notes"]
    assert any("Admission" in note for note in notes)


def test_a_kubectl_snapshot_names_the_kinds_of_admission_that_it_lacks(berth):
    files = {"cluster": [node(), SANDBOX], "manifest": [pod("a"), pod("b")], "as_given": True}
    lacking = ["namespaces", "limitranges", "resourcequotas", "priorityclasses"]
    for command in ("explain", "capacity"):
        assert berth.json(command, **files)["items"][0]["notInSnapshot"] == lacking
        assert berth.run(command, **files).out.count("limitranges") == 1
        assert "limitranges" not in berth.run(command, "pod", cluster=[node(), pod()]).out


def test_a_count_from_a_stored_pod_names_the_quota_that_it_ignores(berth):
    cluster = [node(), quota({"pods": "1"}, used={"pods": "1"}), *replicas("web", 1)]
    assert "ResourceQuota team" in berth.json("capacity", "deploy/web", cluster=cluster)["notes"][0]


def test_a_pod_that_would_not_be_created_gets_a_remedy(berth):
    cluster = [node("n1"), quota({"requests.cpu": "2"}, used={"requests.cpu": "1500m"})]
    assert remedies(berth, cluster, pod(cpu="1")) == [
        "Raise requests.cpu in ResourceQuota team by 500m. It then fits on n1."
    ]
    assert remedies(berth, cluster, pod())[0].startswith("Correct the manifest")


@pytest.mark.parametrize(
    ("item", "is_offered"),
    [
        ({"min": {"cpu": "1"}}, True),
        ({"min": {"cpu": "1500m"}}, False),
        ({"maxLimitRequestRatio": {"cpu": "2"}}, True),
        ({"maxLimitRequestRatio": {"cpu": "1.5"}}, False),
    ],
)
def test_a_request_is_not_lowered_past_what_a_limit_range_allows(item, is_offered, berth):
    cluster = [node(cpu="1"), limit_range({"type": "Container"} | item)]
    found = remedies(berth, cluster, pod(cpu="2", limits={"cpu": "2"}))
    assert any(each.startswith("Lower") for each in found) == is_offered
    assert berth.json("explain", cluster=cluster, manifest=pod(cpu="1", limits={"cpu": "2"}))["fits"] == (
        ["node"] * is_offered
    )


def test_a_limit_is_not_lowered_past_its_request(berth):
    cluster = [node("n1"), pod("old", cpu="1", limits={"cpu": "7"}, node="n1")]
    policy = {"limitRatios": {"cpu": 2}}
    assert "limit to 1." in str(remedies(berth, cluster, pod(cpu="1", limits={"cpu": "3"}), policy=policy))
    assert "Lower" not in str(remedies(berth, cluster, pod(cpu="2", limits={"cpu": "3"}), policy=policy))


def test_a_devices_request_is_lowered_with_its_limit(berth):
    found = remedies(berth, [node(resources={"example.com/gpu": 1})], pod(requests={"example.com/gpu": 2}))
    assert found[0].startswith("Lower its example.com/gpu request and limit to 1.")


def test_a_silent_provisioner_is_named_in_the_remedy(berth):
    cluster = [node(), storage.storage_class("fast", waits=False), storage.claim("c", "fast")]
    remedy = only(berth, [*cluster, pod(volumes=storage.mounts("c"))])["remedy"]
    assert remedy.startswith(f"Get {storage.DRIVER} to make the volume for claim c")


@pytest.mark.parametrize(
    ("asked", "others", "names_it"),
    [
        ("1", ["3100m"], True),  # A lower request would be the smaller change.
        ("3", ["500m"] * 8, True),  # More pods must go than a remedy lists.
        ("5", ["1"], False),  # The node is too small, whatever leaves it.
    ],
)
def test_a_starved_daemon_sets_pod_is_sent_to_make_room(asked, others, names_it, berth):
    logs = stored(daemon_set("logs", cpu=asked))
    cluster = [node("n1"), logs, daemon_pod(logs, "n1", bound=False)]
    cluster += with_owners(
        [node("n2", cpu="16"), *(replica(f"p{n}", "n1", cpu) for n, cpu in enumerate(others))]
    )
    assert ("`berth make-room default/logs --allow-downtime`" in only(berth, cluster)["remedy"]) == names_it


def test_a_daemon_set_that_is_still_a_file_is_sent_to_make_room_as_a_file(berth):
    found = remedies(berth, [node("n1"), replica("big", "n1", "4")], daemon_set("logs", cpu="1"))
    assert "`berth make-room -f FILE`" in found[0]


@pytest.mark.parametrize("key", ["policy.yaml", "mine.yaml"])
def test_a_snapshot_keeps_only_the_policy_of_its_config_map(key, berth):
    whole = config_map(key=key)
    assert saved(whole)["data"] == {key: SMALL_QUEUE}
    whole["data"]["token"] = SECRET
    assert SECRET not in str(saved(whole))
    assert berth.run("apps", cluster=[node(), saved(whole)]) == berth.run("apps", cluster=[node(), whole])


def test_a_waiting_pods_text_cannot_drive_the_terminal(berth):
    odd = "x\x1b[2J\x9b\u202e"
    cluster = [NOW, node(taints=[odd]), storage.claim("c", odd), storage.storage_class("standard")]
    cluster += [
        pod(odd, namespace=odd, schedulerName=odd, schedulingGates=[{"name": odd}], nodeSelector={odd: odd}),
        pod(volumes=storage.mounts("c"), status=refused(odd)),
    ]
    for command in (["pending"], ["explain", "pod"], ["explain", odd, "-n", odd]):
        for flags in (["-v"], ["-o", "json"], ["-o", "yaml"]):
            result = berth.run(*command, *flags, cluster=cluster)
            assert result.code == 0
            assert set(result.out + result.err).isdisjoint("\x1b\x9b\u202e")
