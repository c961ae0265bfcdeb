"""Gangs that the real Job controller makes, through filter and through gates with no sidecar."""

import time
from collections import Counter
from contextlib import contextmanager

import pytest

from tests.harness import wait_until
from tests.harness.objects import pod_spec
from tests.queueing.pods import GATED, GPU, batch, gpu_node, job


class Jobs:
    """Each test gives its cases a pool of nodes each, so that they share the processes and the waits."""

    def __init__(self, api, cluster):
        self.api, self.cluster = api, cluster

    def create(self, name, size, pool, *, gpus=8, gang=True, spec=None, **options):
        pods = pod_spec(requests={GPU: gpus}, limits={GPU: gpus}, nodeSelector={"pool": pool}, **options)
        template = {
            "metadata": {
                "labels": {"queue": "batch"},
                "annotations": {"berth.internal/gang-size": str(size)} if gang else {},
            },
            "spec": pods | {"restartPolicy": "Never"} | (GATED if self.cluster.gated else {}),
        }
        spec = {"parallelism": size, "completions": size, "template": template} | (spec or {})
        self.api.create({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec})

    def pods(self, name):
        pods = self.api.list(
            "pods", labels=f"job-name={name}", fields="status.phase!=Failed,status.phase!=Succeeded"
        )
        return [each for each in pods if "deletionTimestamp" not in each["metadata"]]

    def nodes(self, name):
        return {
            each["metadata"]["name"]: node
            for each in self.pods(name)
            if (node := each["spec"].get("nodeName"))
        }

    def run(self, name, count):
        """Waits until exactly this many of its pods have a node."""
        return wait_until(
            lambda: len(found := self.nodes(name)) == count and found,
            60,
            lambda: f"{count} pods of {name} to have a node:\n{self.describe()}",
        )

    def describe(self):
        def place(pod):
            return pod["spec"].get("nodeName") or pod["status"].get("conditions")

        pods = self.api.list("pods")
        return "\n".join(
            f"{each['metadata']['name']} {each['status']['phase']} {place(each)}" for each in pods
        )

    def wait(self, name, count):
        def have_verdicts():
            pods = self.pods(name)
            return len(pods) == count and all(each["status"].get("conditions") for each in pods)

        wait_until(have_verdicts, 60, f"{name} to wait")
        assert self.nodes(name) == {}

    def end(self, phase, *pods):
        for name in pods:
            self.api.set_status("pods", name, {"phase": phase})

    def suspend(self, name, suspend=True):
        self.api.patch("jobs", name, {"spec": {"suspend": suspend}})

    def restart_berth(self):
        process = self.cluster.control if self.cluster.gated else self.cluster.sidecar
        process.kill()
        self.api.delete("leases", "berth-control", "berth-system")
        process.start()
        process.wait_for(lambda: process.endpoint.answers("/readyz"), "to be ready")


@pytest.fixture
def start_jobs(plane, api, start, way):
    def start_jobs(policy, *nodes, **scheduler):
        plane.start_controllers("job")
        return Jobs(api, start(policy, *nodes, way=way, **scheduler))

    return start_jobs


def pool(name, count, **labels):
    rack = labels.get("rack", "")
    return [gpu_node(f"{name}-{rack}n{number}", 8, labels={"pool": name} | labels) for number in range(count)]


def racks(name, *sizes):
    return [node for at, size in enumerate(sizes) for node in pool(name, size, rack=f"r{at:02}")]


def racks_of(nodes):
    return Counter(node.split("-")[1][:3] for node in nodes.values())


def together(name, *, required=True):
    term = {"labelSelector": {"matchLabels": {"job-name": name}}, "topologyKey": "rack"}
    if required:
        return {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    terms = [{"weight": 100, "podAffinityTerm": term}]
    return {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}


@contextmanager
def seen_on(cluster, node):
    """Waits until the sidecar, if there is one, shows the change that was made to the node."""
    if cluster.gated:
        yield
        return
    wait_until(lambda: not cluster.sidecar.metric("berth_claims"), what="the bindings to be seen")
    before = cluster.sidecar.nodes()[node]
    yield
    wait_until(lambda: cluster.sidecar.nodes()[node] != before, 20, f"Berth to see a change on {node}")


def test_a_started_gang_keeps_its_room_and_finishes(api, start_jobs):
    sizes = {"failed": 4, "drained": 4, "ended": 2, "waves": 2, "retry": 2, "resume": 2}
    nodes = [node for name, size in sizes.items() for node in pool(name, size)]
    # Otherwise waiting pods pass while Berth restarts. The tests of deadlocks cover what follows from that.
    jobs = start_jobs(batch() | {"whenStale": "refuse"}, *nodes, extender={"ignorable": False})
    for name in ("failed", "drained"):
        jobs.create(name, 3, name)
    jobs.create("waves", 2, "waves", spec={"completions": 3})
    for name in ("ended", "retry", "resume"):
        jobs.create(name, 2, name, spec={"completionMode": "Indexed"})
    first = {name: jobs.run(name, min(size, 3)) for name, size in sizes.items()}
    jobs.create("rival", 2, "failed")
    jobs.create("heir", 1, "ended", gang=False)
    jobs.wait("rival", 2)

    # The Job controller waits ten seconds before it replaces a pod that has failed.
    for name in ("failed", "ended", "retry"):
        jobs.end("Failed", min(first[name]))
    jobs.end("Succeeded", max(first["retry"]), max(first["resume"]), *first["waves"])
    evicted, cordoned = min(first["drained"].items())
    # The sidecar can keep a spare node only once its late watches have shown the drain.
    with seen_on(jobs.cluster, cordoned):
        api.patch("nodes", cordoned, {"spec": {"unschedulable": True}})
        # The report of nodes shows no cordon, but it shows this later change.
        api.set_status("nodes", cordoned, {"allocatable": {"pods": "99"}})
    with seen_on(jobs.cluster, cordoned):
        api.delete("pods", evicted)
    jobs.create("squatter", 1, "drained", gang=False)
    jobs.wait("squatter", 1)
    jobs.wait("heir", 1)
    wait_until(lambda: api.get("jobs", "resume")["status"].get("succeeded"), what="an index to succeed")
    jobs.suspend("resume")
    jobs.suspend("ended")
    wait_until(lambda: not jobs.pods("resume") and not jobs.pods("ended"), what="the Jobs to stop")
    for each in api.list("pods", labels="job-name in (resume,ended)"):
        if "deletionTimestamp" in each["metadata"]:
            api.delete("pods", each["metadata"]["name"])
    jobs.run("heir", 1)

    jobs.restart_berth()
    jobs.suspend("resume", False)
    jobs.run("failed", 3)
    assert cordoned not in jobs.run("drained", 3).values()
    assert (jobs.nodes("rival"), jobs.nodes("squatter")) == ({}, {})
    for name in ("waves", "retry", "resume"):
        jobs.end("Succeeded", *jobs.run(name, 1))
    jobs.end("Succeeded", *jobs.nodes("failed"))
    jobs.run("rival", 2)
    for name in ("waves", "retry", "resume", "failed"):
        wait_until(
            lambda name=name: api.get("jobs", name)["status"].get("completionTime"), 30, f"{name} to finish"
        )


def test_gangs_find_their_racks_and_room_is_kept_in_each_pool(api, start_jobs):
    nodes = [*racks("twelve", *[1] * 11, 2), *racks("small", 1, 2), *racks("near", 1, 1, 3, 2)]
    nodes += [*pool("old", 2), *pool("new", 2), *pool("pack", 2), *pool("kept", 2)]
    jobs = start_jobs(batch(backfillSeconds=0), *nodes)
    busy = {"twelve-r11n0": 1, "small-r01n0": 1, "old-n0": 8, "new-n0": 8, "pack-n1": 1, "kept-n0": 1}
    for node, gpus in busy.items():
        api.create(job(f"on-{node}", gpus, node=node, limits={GPU: gpus}))
    # A stock scheduler would choose the other node of each pool.
    for node in ("kept-n1", "pack-n1", "small-r01n1"):
        api.create(job(f"cpu-{node}", 0, cpu="48", node=node))
    api.create(job("on-kept-n1", 2, node="kept-n1", limits={GPU: 2}))

    # The API server lets a gated pod's own required terms only grow.
    own = {"matchExpressions": [{"key": "rack", "operator": "Exists"}]}
    own = {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [own, {}]},
        "preferredDuringSchedulingIgnoredDuringExecution": [
            {
                "weight": 100,
                "preference": {"matchExpressions": [{"key": "rack", "operator": "In", "values": ["r00"]}]},
            }
        ],
    }
    affinities = {"twelve": together("twelve"), "small": together("small") | {"nodeAffinity": own}}

    jobs.create("near", 2, "near", affinity=together("near", required=False))
    assert racks_of(jobs.run("near", 2)) == {"r03": 2}
    jobs.create("pack", 1, "pack", gpus=1, gang=False)
    assert list(jobs.run("pack", 1).values()) == ["pack-n1"]

    for name in ("old", "new", "twelve", "small"):
        jobs.create(name, 2, name, affinity=affinities.get(name, {}))
        jobs.wait(name, 2)
    jobs.create("large", 1, "kept", gang=False)
    jobs.wait("large", 1)
    # Creation times are whole seconds.
    later = int(time.time()) + 1
    wait_until(lambda: time.time() > later, what="the next second")
    jobs.create("passer", 1, "new", gpus=1, gang=False)
    jobs.wait("passer", 1)
    jobs.create("backfill", 2, "kept", gpus=1, gang=False)
    assert set(jobs.run("backfill", 2).values()) == {"kept-n1"}

    for node in ("twelve-r11n0", "small-r01n0", "new-n0", "kept-n0"):
        api.delete("pods", f"on-{node}")
    assert racks_of(jobs.run("twelve", 2)) == {"r11": 2}
    assert racks_of(jobs.run("small", 2)) == {"r01": 2}
    jobs.run("new", 2)
    jobs.run("large", 1)
    assert (jobs.nodes("passer"), jobs.cluster.events("GangTooLarge")) == ({}, [])
