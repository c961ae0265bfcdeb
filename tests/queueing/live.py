"""Drives queues on a real control plane."""

from tests.harness import wait_until
from tests.queueing.driver import Driver

WATCH_DELAY_SECONDS = 0.05


class LiveStage(Driver):
    patience = 20

    def __init__(self, api, gated):
        self.api, self.gated = api, gated

    @property
    def running(self):
        return sorted(each["metadata"]["name"] for each in self.api.list("pods", fields="spec.nodeName!="))

    def store(self, body):
        self.api.create(body)

    def remove(self, name):
        self.api.delete("pods", name)

    def settle(self):
        wait_until(
            lambda: all(each["status"].get("conditions") for each in self.api.list("pods")), what="a verdict"
        )

    def events(self, reason):
        return [each for each in self.api.list("events") if each["reason"] == reason]
