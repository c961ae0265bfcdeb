"""Autoscalers in a release, and `berth simulate --at-max`."""

import pytest

from tests.analysis.simulate.clusters import names, nodes, replicas
from tests.analysis.simulate.test_release import release, workload
from tests.harness.objects import container, deployment, node, pod_spec, stored


def autoscaler(name, least, most, kind="Deployment", version="v2"):
    target = {"apiVersion": "apps/v1", "kind": kind, "name": name}
    return {
        "apiVersion": f"autoscaling/{version}",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"scaleTargetRef": target, "minReplicas": least, "maxReplicas": most},
    }


def cron_job(name, cpu, parallelism=1, **spec):
    job = {"parallelism": parallelism, "template": {"spec": pod_spec(cpu=cpu, restartPolicy="Never")}}
    return {
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job}} | spec,
    }


def web_on(*places, **spec):
    pods = replicas("web", *places, **(spec or {"cpu": "1"}))
    web = deployment("web", replicas=len(places), cpu="1")
    replica_set = stored(web | {"kind": "ReplicaSet"}, name="web-5d8f", uid="uid-web-5d8f")
    return [stored(web), replica_set, *pods]


def pods_in(answer):
    return len(answer["placements"]), len(answer["stranded"])


@pytest.mark.parametrize("in_cluster", [False, True])
@pytest.mark.parametrize(("written", "made"), [(None, 3), (1, 3), (4, 4), (9, 5), (0, 0)])
def test_an_autoscaler_keeps_a_release_within_its_bounds(berth, written, made, in_cluster):
    web, bounds = workload("Deployment", "web", {"replicas": written}), autoscaler("web", 3, 5)
    answer = (
        release(berth, [node(), stored(bounds)], web) if in_cluster else release(berth, [node()], web, bounds)
    )
    assert pods_in(answer) == (made, 0)


def test_an_autoscaler_scales_only_its_own_target(berth):
    others = autoscaler("web", 3, 5, kind="StatefulSet"), autoscaler("api", 3, 5)
    assert pods_in(release(berth, [node(), *map(stored, others)], deployment("web"))) == (1, 0)


def test_a_scale_down_is_unchecked_where_autoscalers_cannot_be_seen(berth):
    cluster, hidden = [node("n1"), *web_on("n1", "n1")], ["HorizontalPodAutoscaler"]
    results = [release(berth, cluster, deployment(replicas=n), without=hidden)["result"] for n in (1, 2)]
    assert results == ["unchecked", "fits"]
    assert release(berth, cluster, deployment(replicas=1))["result"] == "fits"


def test_kedas_scaled_object_is_an_autoscaler(berth):
    spec = {"scaleTargetRef": {"name": "web"}, "minReplicaCount": 3}
    keda = {"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": {"name": "w"}, "spec": spec}
    assert pods_in(release(berth, [node()], deployment("web"), keda)) == (3, 0)


def test_an_autoscaler_alone_raises_a_workload_of_the_cluster(berth):
    answer = release(berth, [node("n1"), *web_on("n1")], autoscaler("web", 6, 9, version="v1"))
    assert pods_in(answer) == (3, 2)


def test_an_invalid_or_huge_autoscaler_is_refused(berth):
    def error(bounds):
        return berth.error("simulate", "--at-max", cluster=[node()], manifest=[deployment("web"), bounds])

    assert "maxReplicas: must be at least 1, and no less than minReplicas" in error(autoscaler("web", 3, 2))
    misspelt = autoscaler("web", 1, 9)
    misspelt["spec"]["minReplica"] = 5
    assert "(did you mean minReplicas?)" in error(misspelt)
    assert "over the limit of 150,000" in error(autoscaler("web", 1, 10**9))


def test_at_max_alone_and_with_each_kind_of_change(berth):
    cluster = [*nodes("n1", "n2"), *web_on("n1", "n2"), stored(autoscaler("web", 1, 6))]

    def at_max(*flags, **files):
        return berth.json("simulate", "--at-max", *flags, cluster=cluster, **files)

    assert pods_in(at_max()) == (4, 0)
    assert pods_in(at_max("--drain", "n2")) == pods_in(at_max("--lose", "n2")) == (3, 2)
    assert len(at_max("--lose-each", "node")["stranded"]) == 2
    assert pods_in(at_max(manifest=deployment("api", replicas=3, cpu="1"))) == (6, 1)
    recreated = workload("Deployment", "web", {"strategy": {"type": "Recreate"}}, cpu="2")
    assert pods_in(at_max(manifest=recreated)) == (4, 2)


def test_a_new_replica_gets_the_sidecar_that_its_siblings_were_given(berth):
    meshed = web_on("n1", containers=[container(cpu="1"), container("proxy", cpu="1")])
    cluster = [node("n1"), *meshed, stored(autoscaler("web", 1, 3))]
    assert pods_in(berth.json("simulate", "--at-max", cluster=cluster)) == (1, 1)


def test_a_stateful_set_grows_by_its_next_ordinals(berth):
    db = [stored(workload("StatefulSet", "db", {})), *replicas("db", "n1", kind="StatefulSet")]
    cluster = [node("n1"), *db, stored(autoscaler("db", 1, 3, kind="StatefulSet"))]
    assert sorted(names(berth.json("simulate", "--at-max", cluster=cluster)["placements"])) == [
        "db-1",
        "db-2",
    ]


def test_at_max_runs_each_cron_job_that_is_not_suspended(berth):
    jobs = cron_job("backup", "1", parallelism=2), cron_job("restore", "9", suspend=True)
    answer = berth.json("simulate", "--at-max", cluster=[node(), *map(stored, jobs)])
    assert (answer["result"], sorted(names(answer["placements"]))) == (
        "fits",
        ["backup-run-1", "backup-run-2"],
    )


def test_at_max_names_what_it_could_not_count(berth):
    def unchecked(*cluster, without=()):
        answer = berth.json("simulate", "--at-max", cluster=[node(), *cluster], without=without)
        return [each["what"] for each in answer["unchecked"]]

    assert unchecked() == []
    assert unchecked(without=["HorizontalPodAutoscaler", "CronJob"]) == [
        "HorizontalPodAutoscalers",
        "CronJobs",
    ]
    assert unchecked(stored(autoscaler("events", 1, 3, kind="Kafka"))) == ["Kafka default/events"]
