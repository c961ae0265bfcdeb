"""Filter for a pod with a simple claim, against one with none: python -m bench.devices."""

import argparse
import asyncio
import gc
import itertools
from collections.abc import Iterator
from statistics import median
from time import process_time

import orjson

from bench import results
from bench.cluster import Fleet
from bench.shapes import Json
from extender.config.scheduler import read_scheduler_config
from extender.model.events import Kind, listed
from tests.harness import devices, objects
from tests.harness.components import SHIPPED_CONFIG
from tests.world import World

DEVICES_A_NODE = 8
_PODS_A_TURN = 50


class Scene:
    """Every node has devices, and a claim holds half of them. The sidecar is as shipped, in this process."""

    def __init__(self, nodes: int) -> None:
        self._fleet = fleet = Fleet(nodes, 15 * nodes)
        slices = [devices.resource_slice(name, DEVICES_A_NODE) for name in fleet.names]
        held = [_allocated(devices.claim(f"on-{name}", 4), name, range(4)) for name in fleet.names]
        self.world = world = World(devices.device_class(), devices.claim_template("one"), *slices, *held)
        world.relist(Kind.NODE, *fleet.nodes)
        world.relist(Kind.DAEMON_SET, *fleet.daemon_sets)
        for pod in fleet.pods:
            world.cluster.apply(listed(Kind.POD, pod.json()))
        world.cluster.settle()
        world.cluster.scheduler_config = read_scheduler_config(SHIPPED_CONFIG.read_bytes(), "shipped", 8888)
        world.cluster.server_version = 34

    def arrivals(self, number: int, *, with_claim: bool) -> Iterator[Json]:
        """The watch shows each pod and its claim before the call, and their deletion after it."""
        fleet, world = self._fleet, self.world
        for workload in itertools.islice(itertools.cycle(fleet.workloads[:10]), number):
            pod, shown = orjson.loads(fleet.pod(workload).json()), []
            metadata = pod["metadata"]
            metadata.pop("ownerReferences", None)
            if with_claim:
                name, namespace = f"{metadata['name']}-gpu", metadata["namespace"]
                pod["spec"]["resourceClaims"] = devices.from_templates("one")
                pod["status"]["resourceClaimStatuses"] = [{"name": "c0", "resourceClaimName": name}]
                shown.append(world.add(devices.claim(name, namespace=namespace)))
            shown.append(world.add(pod, uid=metadata["uid"]))
            yield shown[-1]
            for each in reversed(shown):
                world.delete(each)

    async def filter_seconds(self, pod: Json, offered: int) -> float:
        """This includes what the sidecar does after its reply, since the next pod waits for that."""
        extender, names = self.world.extender, self._fleet.names[:offered]
        body = orjson.dumps({"Pod": pod, "Nodes": None, "NodeNames": names})
        began = process_time()
        reply = await extender.filter(body)
        extender.state.catch_up()
        seconds = process_time() - began
        assert len(orjson.loads(reply)["NodeNames"]) == 1, "Berth did not choose the node"
        held = self.world.cluster.devices.holdings.expected
        assert bool(held) == ("resourceClaims" in pod["spec"]), "the assumed pod holds no device"
        await asyncio.sleep(0)
        return seconds


def _allocated(claim: Json, node: str, numbers: range) -> Json:
    taken = [{"request": "r0", "driver": devices.DRIVER, "pool": node, "device": f"gpu-{n}"} for n in numbers]
    return objects.stored(claim | {"status": {"allocation": {"devices": {"results": taken}}}})


async def measure(scene: Scene, offered: int, rounds: int) -> list[float]:
    """Returns the median microseconds with a claim, and without."""
    times: dict[bool, list[float]] = {True: [], False: []}
    for _, with_claim in itertools.product(range(rounds), times):
        arrivals = scene.arrivals(_PODS_A_TURN, with_claim=with_claim)
        times[with_claim] += [await scene.filter_seconds(pod, offered) for pod in arrivals]
    return [median(each) * 1e6 for each in times.values()]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.devices", description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000, help=f"each has {DEVICES_A_NODE} devices")
    parser.add_argument("--rounds", type=int, default=20, help=f"turns of {_PODS_A_TURN} pods for each side")
    options = parser.parse_args()
    scene, record = Scene(options.nodes), results.Recorder(options.nodes, 15 * options.nodes)
    gc.freeze()
    # kube-scheduler offers 42% of 1,000 nodes, unless it is told to look at all of them.
    for key, offered in (("claim-sample", options.nodes * 42 // 100), ("claim-all", options.nodes)):
        record.add(key, *asyncio.run(measure(scene, offered, options.rounds)), short=options.nodes < 1000)
    print(results.table(record.rows))


if __name__ == "__main__":
    main()
