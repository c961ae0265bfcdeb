"""The one way in which the tests drive queues, in this process or on a real control plane."""

from tests.harness import wait_until
from tests.queueing.pods import GATED


class Driver:
    """With `gated`, pods wait behind the gate. A subclass has `running`, `store`, `remove` and `settle`."""

    gated = False
    patience = 0  # This is how long a pod may take to start, in seconds.

    def create(self, *bodies):
        for body in bodies:
            gates = GATED if self.gated and "nodeName" not in body["spec"] else {}
            self.store(body | {"spec": gates | body["spec"]})

    def submit(self, *bodies):
        self.create(*bodies)
        return self.schedule()

    def finish(self, *names):
        for name in names:
            self.remove(name)
        return self.schedule()

    def schedule(self):
        """Returns the names of the pods that started, once every pod has had an answer."""
        before = self.running
        self.settle()
        return [name for name in self.running if name not in before]

    def wait_for(self, count):
        """Waits until at least this many pods run, and returns them all."""

        def enough():
            return len(found := self.running) >= count and found

        return enough() or wait_until(enough, self.patience, lambda: f"{count} pods, not {self.running}")
