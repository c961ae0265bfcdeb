"""Both recipes, run with their rendered configuration, arguments and identity."""

import itertools

import orjson
import pytest
import yaml

from tests.deploy.chart import NAMESPACE, ChartRecipe
from tests.deploy.kubeadm import KubeadmRecipe
from tests.deploy.tools import DEPLOY, named, run
from tests.harness import free_port, wait_until
from tests.harness.berth import BERTH
from tests.harness.objects import daemon_set, node, pod

RESERVED = "room reserved for DaemonSet default/logs"


@pytest.fixture(params=[KubeadmRecipe, ChartRecipe], ids=["kubeadm", "chart"])
def install(request, plane):
    return lambda: request.param(plane)


@pytest.fixture
def recipe(install, api):
    """One node of 4 cpu, 1 of which is owed to a DaemonSet."""
    api.create_all([node("n1", cpu="4"), daemon_set("logs", cpu="1")])
    return install()


def submit(recipe, name, cpu):
    recipe.plane.api.create(pod(name, cpu=cpu, schedulerName=recipe.scheduler_name))


def wait_until_bound(api, name):
    wait_until(lambda: api.get("pods", name)["spec"].get("nodeName"), what=f"{name} to be bound")


def wait_until_held(api, name):
    wait_until(
        lambda: RESERVED in str(api.get("pods", name)["status"]), what=lambda: api.get("pods", name)["status"]
    )


def rights(binaries, kubeconfig, plane):
    """Each (verb, group, resource, name) that it has in any namespace that a recipe touches."""
    found = set()
    for namespace in ("kube-system", NAMESPACE):
        review = plane.write("review.json", orjson.dumps({"spec": {"namespace": namespace}}))
        path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
        reply = run(binaries / "kubectl", f"--kubeconfig={kubeconfig}", "create", "--raw", path, "-f", review)
        for rule in orjson.loads(reply)["status"]["resourceRules"]:
            names = rule.get("resourceNames", [None])
            found |= set(itertools.product(rule["verbs"], rule["apiGroups"], rule["resources"], names))
    return found


def test_the_commands_find_the_installed_policy(recipe, plane):
    recipe.set_policy({"queues": {"root.batch": {}}})
    teams = {"name": "berth-policy", "namespace": "default", "labels": {"berth.internal/policy": "true"}}
    plane.api.create({"kind": "ConfigMap", "metadata": teams, "data": {"policy.yaml": "{}"}})
    printed = run(BERTH, "apps", f"--kubeconfig={plane.kubeconfig}", "-o", "json")
    assert "root.batch" in [queue["name"] for queue in orjson.loads(printed)["queues"]]


def test_the_schedulers_configuration_is_published_beside_the_policy(recipe, api):
    labelled = api.request("GET", "/api/v1/configmaps", labelSelector="berth.internal/policy")["items"]
    (published,) = (each for each in labelled if "policy.yaml" in each["data"])
    assert yaml.safe_load(published["data"]["scheduler-config.yaml"]) == recipe.scheduler_config()


def test_reservation_holds_and_a_new_policy_wakes_the_pod(recipe, api):
    with recipe.pod() as running:
        running.start()
        submit(recipe, "large", "3500m")
        wait_until_held(api, "large")

        # Kubernetes 1.29 retries by itself, and might do so first.
        running.scheduler.suspend()
        recipe.set_policy({"daemonSets": {"exempt": ["default/logs"]}})
        wait_until(lambda: running.metric("berth_wakeups_total", result="sent"), what="a wake-up")
        running.scheduler.resume()

        wait_until_bound(api, "large")
        assert "berth.internal/woken" in api.get("pods", "large")["metadata"]["annotations"]
        assert "forbidden" not in running.berth.log().lower()


def test_pods_schedule_while_berth_is_frozen_or_dead(recipe, api):
    with recipe.pod() as running:
        running.start()
        api.create(node("n2"))  # With one node, kube-scheduler would skip prioritize.
        assert running.probe("berth", "livenessProbe")

        running.berth.suspend()
        submit(recipe, "while-frozen", "1")
        wait_until_bound(api, "while-frozen")

        running.berth.kill()
        submit(recipe, "while-dead", "1")
        wait_until_bound(api, "while-dead")

    probe = named(recipe.spec["containers"], "berth")["livenessProbe"]
    until_killed = probe["periodSeconds"] * probe["failureThreshold"] + probe["timeoutSeconds"]
    assert until_killed + probe["terminationGracePeriodSeconds"] <= 20


def test_reservation_holds_after_the_leader_is_killed(recipe, api):
    def holder():
        return (api.get("leases", *recipe.lease) or {"spec": {}})["spec"].get("holderIdentity")

    with recipe.pod() as leader, recipe.pod() as follower:
        follower.start_berth()
        leader.start()
        first = wait_until(holder, what="a leader")
        follower.start_scheduler()
        follower.wait_until_ready()
        submit(recipe, "small", "1")
        wait_until_bound(api, "small")
        assert follower.metric("berth_request_duration_seconds_count") == 0

        leader.close()
        submit(recipe, "large", "2500m")
        # The follower would otherwise wait 15 s for the Lease to run out.
        name, namespace = recipe.lease
        api.patch("leases", name, {"spec": {"holderIdentity": ""}}, namespace)

        wait_until_held(api, "large")
        assert holder() not in (first, "")
        submit(recipe, "fitting", "2")
        wait_until_bound(api, "fitting")


def test_renewed_credentials_need_no_restart(recipe, api):
    with recipe.pod() as running:
        running.start()
        submit(recipe, "large", "3500m")
        wait_until_held(api, "large")
        running.scheduler.kill()  # so that only a wake-up can end the pod's wait

        recipe.expire_credentials()
        api.delete("daemonsets", "logs")
        wait_until(lambda: running.metric("berth_wakeups_total", result="failed"), what="a refused wake-up")
        recipe.renew_credentials()

        wait_until(lambda: running.metric("berth_wakeups_total", result="sent"), what="a wake-up")


def test_berth_adds_only_reads_and_the_shipped_extender(install, plane, binaries):
    built_in = rights(binaries, plane.scheduler_kubeconfig, plane)
    recipe = install()
    devices = (
        "deviceclasses",
        "devicetaintrules",
        "resourceclaims",
        "resourceclaimtemplates",
        "resourceslices",
    )
    pod_groups = [(f"scheduling.{each}", "podgroups") for each in ("k8s.io", "x-k8s.io", "volcano.sh")]
    others = [("apps", "daemonsets"), ("batch", "jobs"), *pod_groups]
    reads = {
        (verb, group, resource, None)
        for verb in ("list", "watch")
        for group, resource in (*others, *(("resource.k8s.io", each) for each in devices))
    }
    own_lease = {(verb, "coordination.k8s.io", "leases", recipe.lease[0]) for verb in ("get", "update")}

    def added():
        return rights(binaries, recipe.kubeconfig, plane) - built_in

    wait_until(lambda: added() == (reads | own_lease) - built_in, what=added)
    assert not [right for right in built_in if right[2] in ("secrets", "*")]
    shipped = yaml.safe_load((DEPLOY / "scheduler-config.yaml").read_text())
    assert recipe.scheduler_config()["extenders"] == shipped["extenders"]


def test_only_probes_face_the_network_and_liveness_needs_no_api_server(recipe, plane):
    (extender,) = recipe.scheduler_config()["extenders"]
    arguments = named(recipe.spec["containers"], "berth")["args"]
    assert extender["urlPrefix"].startswith("http://127.0.0.1:")
    assert f"--listen={extender['urlPrefix'].removeprefix('http://')}" in arguments
    assert f"--scheduler-name={recipe.scheduler_name}" in arguments
    unreachable = plane.kubeconfig_data({"token": "any"}, server=f"https://127.0.0.1:{free_port()}")
    recipe.kubeconfig.write_text(yaml.safe_dump(unreachable))

    with recipe.pod() as running:
        running.start_berth()
        running.berth.wait_for(lambda: running.probe("berth", "startupProbe"), "to start")
        wait_until(lambda: running.metric("berth_watch_errors_total"), what="the watch to fail")

        assert running.probe("berth", "livenessProbe")
        assert running.status_from_the_network("GET", "/readyz") == 503
        assert running.status_from_the_network("POST", "/filter") == 404
        assert running.status_from_the_network("GET", "/v1/nodes") == 404
