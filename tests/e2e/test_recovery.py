"""Berth through outages: its own, its watch's and the API server's."""

import random
import threading
from contextlib import suppress

import orjson

from tests.e2e.observing import node_of, wait_until_seen, why_pending
from tests.harness import HttpError, wait_until
from tests.harness.objects import daemon_set, node, pod, stored


def test_the_ledger_equals_a_fresh_list_after_the_api_server_restarts_under_churn(new_plane, start_berth):
    plane = new_plane()
    api, chance, stop = plane.api, random.Random(7), threading.Event()
    api.create_all([*(node(f"n{number}") for number in range(5)), daemon_set("agent", cpu="300m")])
    berth = start_berth(kubeconfig=plane.kubeconfig)
    done = []

    def churn():
        while not stop.wait(0.01):
            number = chance.randrange(60)
            body = pod(
                f"p{number}",
                node=f"n{chance.randrange(5)}",
                cpu=f"{chance.randint(1, 99)}m",
                ports=[1000 + number],
            )
            with suppress(OSError, HttpError):
                if api.get("pods", f"p{number}") is None:
                    api.create(body)
                elif chance.random() < 0.3:
                    api.set_status("pods", f"p{number}", {"phase": "Succeeded"})
                else:
                    api.delete("pods", f"p{number}")
                done.append(number)

    churner = threading.Thread(target=churn)
    churner.start()
    try:
        wait_until(lambda: len(done) > 100)
        plane.restart_api_server()
        before = len(done)
        wait_until(lambda: len(done) > before + 100)
    finally:
        stop.set()
        churner.join()

    fresh = start_berth(kubeconfig=plane.kubeconfig)
    live = [each for each in api.list("pods") if each["status"]["phase"] != "Succeeded"]
    asked = sum(int(each["spec"]["containers"][0]["resources"]["requests"]["cpu"][:-1]) for each in live)
    wait_until(lambda: berth.nodes() == fresh.nodes(), what="the ledger to equal a fresh one")
    assert sum(each["requested"]["cpu"] for each in berth.nodes().values()) == asked
    assert berth.get("/v1/apps") == fresh.get("/v1/apps")


def test_a_relist_removes_what_was_deleted_while_the_watch_was_down(api, proxy, start_berth):
    api.create_all([node("n1"), pod("gone", node="n1", cpu="1"), pod("stays", node="n1", cpu="500m")])
    berth = start_berth(kubeconfig=proxy.kubeconfig)
    wait_until(lambda: proxy.open_watches("pods"))

    proxy.go_silent("pods")
    api.delete("pods", "gone")
    proxy.fail(410, when=lambda seen: seen.watch and seen.resource == "pods")
    proxy.go_down()
    proxy.come_back()

    wait_until(lambda: berth.nodes()["n1"]["requested"]["cpu"] == 500)
    assert berth.metric("berth_relists_total", resource="pods") == 1
    assert berth.metric("berth_relist_drift_total", resource="pods") == 1


def test_a_silent_watch_shows_as_stale_passes_every_node_and_is_reopened(api, proxy, start_berth):
    api.create(node("n1", cpu="1"))
    berth = start_berth(kubeconfig=proxy.kubeconfig, policy={"limitRatios": {"cpu": 1}})
    proxy.hold("pods")
    too_large = api.create(pod("big", cpu="2"))
    assert berth.filter(too_large, ["n1"])["NodeNames"] == []

    wait_until(lambda: not berth.ready(), what="staleness")
    assert berth.filter(too_large, ["n1"])["NodeNames"] == ["n1"]
    assert berth.metric("berth_stale_answers_total", verb="filter") == 1
    wait_until(lambda: "stale: the watch is over 5 s behind" in berth.tail())

    proxy.resume()
    berth.wait_until_ready()
    assert berth.filter(too_large, ["n1"])["NodeNames"] == []


def test_until_its_first_sync_berth_answers_at_once_as_the_policy_says(api, proxy, start_berth):
    proxy.go_down()
    berth = start_berth(kubeconfig=proxy.kubeconfig, policy={}, wait=False)
    berth.wait_until_listening()
    web, agent = stored(pod("web")), stored(pod("agent-x", owner=stored(daemon_set())))

    assert not berth.ready()
    assert berth.filter(web, ["n1", "n2"])["NodeNames"] == ["n1", "n2"]
    assert berth.prioritize(web, ["n1", "n2"]) == {}
    assert berth.preempt(web, {"n1": ["victim"]}) == {"n1": ["victim"]}

    berth.write_policy({"whenStale": "refuse"})
    wait_until(lambda: berth.metric("berth_policy_reloads_total", result="applied"))
    assert berth.filter(web, ["n1"])["FailedAndUnresolvableNodes"] == {
        "n1": "Berth's view of the cluster is stale"
    }
    assert berth.preempt(web, {"n1": ["victim"]}) == {}
    assert berth.filter(agent, ["n1"])["NodeNames"] == ["n1"]


def test_an_unreadable_object_is_counted_and_stops_nothing(api, proxy, start_berth):
    api.create(node("n1"))
    berth = start_berth(kubeconfig=proxy.kubeconfig)
    wait_until(lambda: proxy.open_watches("pods"))
    version = api.request("GET", "/api/v1/pods")["metadata"]["resourceVersion"]
    broken = stored(pod("broken", node="n1", cpu="lots"), resourceVersion=version)

    proxy.inject(orjson.dumps({"type": "ADDED", "object": broken}) + b"\n", "pods")
    api.create(pod("fine", node="n1", cpu="1"))

    wait_until(lambda: berth.nodes()["n1"]["requested"]["cpu"] == 1000)
    assert berth.metric("berth_unreadable_objects_total", resource="pods") == 1
    assert "pod default/broken: cpu: 'lots' is not a quantity" in berth.tail()


def test_pods_schedule_while_berth_is_down_and_those_it_held_are_woken_when_it_returns(api, guard):
    berth = guard()
    api.create_all([node("n1", cpu="2", labels={"pool": "a"}), node("n2", labels={"pool": "b"})])
    api.create(daemon_set("agent", cpu="1"))
    wait_until(lambda: berth.metric("berth_reservations") == 2)
    api.create(pod("held", cpu="2", nodeSelector={"pool": "a"}))
    why_pending(api, "held")
    wait_until_seen(berth, api)

    berth.kill()
    api.delete("daemonsets", "agent")
    berth.restart()
    assert node_of(api, "held", timeout=30) == "n1"

    berth.kill()
    api.create(pod("web", nodeSelector={"pool": "b"}))
    assert node_of(api, "web") == "n2"
