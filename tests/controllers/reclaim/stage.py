"""Teams' Jobs under the real Job controller and kube-scheduler, with `berth control` and its own role."""

import sys

from tests.controllers.control import Control
from tests.harness import wait_until
from tests.harness.objects import pod_spec
from tests.queueing.pods import GATED, GPU

SHARED_MEMORY = {"name": "shm", "emptyDir": {"medium": "Memory"}}
IGNORE_DISRUPTION = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
FAIL_JOB = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0, 42]}}

# The minute for which a gang must be broken is shortened, and nothing else.
_HURRIED = """
from extender.cli.main import main
from extender.disruption.goals import deadlock
deadlock.BROKEN_SECONDS = 2
main()
"""


def shares(most=None, **guarantees):
    queues = {
        f"root.batch.{team}": {"guaranteed": {GPU: gpus}} if gpus else {} for team, gpus in guarantees.items()
    }
    return {"queues": {"root.batch": {"max": {GPU: most}} if most else {}} | queues}


class HurriedControl(Control):
    def start(self):
        self.command[: self.command.index("control")] = [sys.executable, "-c", _HURRIED]
        super().start()


class Teams:
    def __init__(self, api, gated):
        self.api, self.gated = api, gated

    def template(self, team, size, gpus, annotations=None, is_gang=True, **spec):
        gang = {"berth.internal/gang-size": str(size)} if is_gang and size > 1 else {}
        metadata = {"labels": {"queue": f"batch.{team}"}, "annotations": gang | (annotations or {})}
        gates = GATED if self.gated else {}
        return {"metadata": metadata, "spec": pod_spec(requests={GPU: str(gpus)}, **spec) | gates}

    def submit(self, name, team, size=1, gpus=8, backoff_limit=0, rules=None, **options):
        """By default, one counted failure would end the Job."""
        template = self.template(team, size, gpus, restartPolicy="Never", **options)
        spec = {"parallelism": size, "completions": size, "backoffLimit": backoff_limit, "template": template}
        spec |= {"podFailurePolicy": {"rules": rules}} if rules else {}
        return self.api.create(
            {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}
        )

    def run(self, name, team, size=1, **options):
        self.submit(name, team, size, **options)
        self.wait_for(name, size)

    def job(self, name):
        return self.api.get("jobs", name)

    def pods(self, name):
        live = self.api.list("pods", fields="status.phase!=Succeeded,status.phase!=Failed")
        owned = (each for each in live if each["metadata"].get("generateName") == f"{name}-")
        return [each for each in owned if "deletionTimestamp" not in each["metadata"]]

    def running(self, name):
        return [each for each in self.pods(name) if each["status"]["phase"] == "Running"]

    def wait_for(self, name, count):
        wait_until(lambda: len(self.running(name)) == count, 40, f"{count} pods of {name} to run")

    def wait_until_queued(self, name, count):
        def is_queued():
            pods = [each for each in self.pods(name) if each["status"].get("conditions")]
            return len(pods) == count and not any("nodeName" in each["spec"] for each in pods)

        wait_until(is_queued, what=f"{count} pods of {name} to wait")

    def finish(self, name):
        for each in self.running(name):
            self.api.set_status("pods", each["metadata"]["name"], {"phase": "Succeeded"})

    def stopped(self, reason="Reclaimed", kind="Job"):
        events = (each for each in self.api.list("events") if each["reason"] == reason)
        return {
            each["involvedObject"]["name"]: each["message"]
            for each in events
            if each["involvedObject"]["kind"] == kind
        }
