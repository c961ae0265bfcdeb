"""A cluster in this process, with a stand-in for kube-scheduler that retries in the least helpful order."""

from datetime import UTC, datetime

from extender.queueing.running import AdmissionTimer
from extender.queueing.ungate import pods_to_ungate
from tests.queueing.pods import GATED
from tests.world import World

EPOCH = 1_800_000_000
UNSCHEDULABLE = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}


class Stage(World):
    """With `gated`, pods wait behind the gate, and there is no sidecar."""

    def __init__(self, *objects, policy=None, gated=False):
        super().__init__(policy=policy)
        self.cluster.unix_time = lambda: EPOCH + self.now
        for body in objects:
            self.add(body)
        self.gated = gated
        self.bodies = {}
        self._timer = AdmissionTimer(self.cluster)

    @property
    def timestamp(self):
        return datetime.fromtimestamp(EPOCH + self.now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    @property
    def running(self):
        return sorted(name for name, body in self.bodies.items() if "nodeName" in body["spec"])

    def record(self, name):
        return self.cluster.pod_named("default", name)

    def create(self, *bodies):
        for body in bodies:
            gates = GATED if self.gated and "nodeName" not in body["spec"] else {}
            stored = self.add(body | {"spec": gates | body["spec"]}, creationTimestamp=self.timestamp)
            self.bodies[body["metadata"]["name"]] = stored

    def submit(self, *bodies):
        self.create(*bodies)
        return self.schedule()

    def finish(self, *names):
        for name in names:
            self.delete(self.bodies.pop(name))
        return self.schedule()

    def change(self, name, **changes):
        self.bodies[name] = self.update(self.bodies[name], **changes)

    def schedule(self):
        """Goes on until nothing moves, and returns the names of the pods that started."""
        before, last = self.running, None
        while last != self.running:
            last = self.running
            for name in self.release() if self.gated else ():
                self.lift(name)
            for name in reversed(list(self.bodies)):
                self.attempt(name)
        return [name for name in self.running if name not in before]

    def release(self):
        return [pod.name for pod in pods_to_ungate(self.cluster, self._timer, 1000)]

    def lift(self, name):
        annotations = self.bodies[name]["metadata"].get("annotations", {})
        self.change(
            name,
            spec={"schedulingGates": []},
            annotations=annotations | {"berth.internal/admitted": self.timestamp},
        )

    def attempt(self, name):
        pod, body = self.record(name), self.bodies[name]
        if pod.node or pod.gates or pod.scheduler != "default-scheduler":
            return
        nodes = self.offered_to(pod)
        if nodes and not self.gated:
            nodes = self.filter(body, nodes)
        if nodes:
            self.change(name, spec={"nodeName": nodes[0]})
        elif not pod.unschedulable:
            self.change(name, status=UNSCHEDULABLE)
