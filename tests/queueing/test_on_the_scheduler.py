"""Queues and gangs under a real kube-scheduler: through filter, and through gates with no sidecar."""

import math
import random
import time
from collections import Counter

import pytest

from tests.harness import wait_until
from tests.harness.objects import priority_class
from tests.queueing.live import WATCH_DELAY_SECONDS
from tests.queueing.pods import GPU, batch, driver, executor, gpu_node, job, member, teams


def test_the_higher_priority_always_gets_the_next_room(api, start, way):
    api.create(priority_class("high", 100))
    cluster = start(batch(1), gpu_node("n1", 8), way=way)
    cluster.submit(job("first"))
    [running] = cluster.wait_for(1)
    cluster.submit(*(job(f"low{number}") for number in range(10)))
    for number in range(4):
        cluster.submit(job(f"high{number}", priorityClassName="high"))
        cluster.finish(running)
        [running] = cluster.wait_for(1)
        assert running == f"high{number}"
    cluster.finish(running)
    assert cluster.wait_for(1) == ["low0"]

    if way == "gates":
        # A pod whose gate can't be lifted holds up nobody.
        cluster.control.proxy.fail(403, math.inf, when=lambda seen: seen.path.endswith("/pods/low1"))
        cluster.finish("low0")
        assert cluster.wait_for(1) == ["low2"]


def test_three_interleaved_gangs_run_one_at_a_time_the_oldest_first(start, way):
    cluster = start(batch(), gpu_node("n1", 4), gpu_node("n2", 4), way=way)
    cluster.submit(*(member(gang, number, 6) for number in range(6) for gang in "zma"))
    for gang in "zma":
        running = cluster.wait_for(6)
        assert running == [f"{gang}-{number}" for number in range(6)]
        # A gang that has lost only some members leaves too little room for the next.
        cluster.finish(*running)


def test_queues_weighted_one_to_three_settle_at_that_share(start, way):
    cluster = start(teams(a=1, b=3), gpu_node("n1", 4), gpu_node("n2", 4), way=way)
    cluster.submit(*(job(f"a{number}", queue="batch.a") for number in range(20)))
    first = cluster.wait_for(8)
    cluster.submit(*(job(f"b{number}", queue="batch.b") for number in range(12)))
    for half in (first[:4], first[4:]):
        cluster.finish(*half)
        running = cluster.wait_for(8)
    assert Counter(name[0] for name in running) == {"a": 2, "b": 6}


def test_a_large_pod_starts_once_its_backfill_time_is_over_and_room_has_been_freed(start, way):
    cluster = start(batch(backfillSeconds=3), gpu_node("n1", 4), way=way)
    cluster.submit(*(job(f"small{number}") for number in range(3)))
    cluster.wait_for(3)
    cluster.submit(job("large", 4), job("backfill"))
    overdue_at = time.monotonic() + 3
    running = cluster.wait_for(4)
    cluster.submit(*(job(f"late{number}") for number in range(4)))
    wait_until(lambda: time.monotonic() > overdue_at, what="the backfill time to end")
    for name in running:
        cluster.finish(name)
        cluster.submit(job(f"after-{name}"))
    assert cluster.wait_for(1) == ["large"]


@pytest.mark.parametrize("way", ["filter", "gates", "both"])
def test_a_gang_whose_driver_creates_the_other_members_starts(start, way):
    cluster = start(batch(3) | {"gangs": {"recognise": ["yunikorn"]}}, gpu_node("n1", 8), way=way)
    cluster.submit(driver("spark", 3))
    assert cluster.wait_for(1) == ["spark-driver"]
    cluster.submit(job("intruder"), member("odd", 0, 2), member("odd", 1, 3))
    cluster.submit(*(executor("spark", number) for number in range(3)))
    assert cluster.wait_for(4) == ["spark-0", "spark-1", "spark-2", "spark-driver"]

    warning = wait_until(lambda: cluster.events("InvalidGang"), what="a warning")[0]
    assert (warning["type"], warning["involvedObject"]["name"][:4]) == ("Warning", "odd-")
    assert "disagree on its size (2 and 3)" in warning["message"]
    if way == "gates":
        told = wait_until(
            lambda: [
                each for each in cluster.events("Queued") if each["involvedObject"]["name"] == "intruder"
            ],
            what="the gated pod to say why",
        )
        assert told[0]["message"].endswith(f"waits for 1 {GPU} to be freed in queue root.batch.")
        assert cluster.control.metric("berth_queue_depth", queue="root.batch") == 3
    cluster.finish("odd-0", "odd-1")
    assert not cluster.api.list("pods", labels="applicationId=odd")


def test_the_max_holds_when_berth_is_killed_at_any_point(api, start, way):
    most, draw = 12, random.Random(17)
    policy = batch(most) | {"whenStale": "refuse"}
    cluster = start(
        policy, gpu_node("n1", 100), way=way, **({} if way == "gates" else {"extender": {"ignorable": False}})
    )
    process = cluster.control if way == "gates" else cluster.sidecar
    gangs = (member(f"g{number // 3}", number % 3, 3) for number in range(12))
    cluster.submit(*gangs, *(job(f"p{number}") for number in range(40)))
    for _ in range(2):
        running = cluster.wait_for(most)
        assert len(running) == most
        cluster.finish(*running)
        time.sleep(draw.uniform(0, 2 * WATCH_DELAY_SECONDS))
        process.kill()
        # The next leader need not wait for the dead one's Lease to run out.
        api.delete("leases", "berth-control", "berth-system")
        process.start()
        process.wait_for(lambda: process.endpoint.answers("/readyz"), "to be ready")
    assert len(cluster.wait_for(most)) == most
    served = process.metric
    wait_until(
        lambda: served("berth_queue_depth", queue="root.batch") == 52 - 3 * most, what="the rest to wait"
    )
    assert len(cluster.running) == most


def test_each_member_of_a_gated_gang_that_fits_but_waits_its_turn_is_told(api, start):
    cluster = start(batch(backfillSeconds=0), gpu_node("n1", 4), way="gates")
    cluster.submit(job("running"))
    cluster.wait_for(1)
    # The first event is lost, as in an outage.
    cluster.control.proxy.fail(500, when=lambda seen: seen.resource == "events")
    cluster.submit(job("large", 4))
    cluster.submit(*(member("gang", number, 3) for number in range(3)), job("small"))

    def told():
        messages = {each["involvedObject"]["name"]: each["message"] for each in cluster.events("Queued")}
        # On a busy machine the first pod also waits long enough to be told.
        return {name: message for name, message in messages.items() if name != "running"}

    wait_until(lambda: len(told()) == 5, 20, lambda: f"five events, not {told()}")
    for number in range(3):
        assert (
            told()[f"gang-{number}"] == "It is number 2 of 3 in line in root.batch, and waits for its turn."
        )
    assert (cluster.running, "Traceback" in cluster.control.log()) == (["running"], False)
