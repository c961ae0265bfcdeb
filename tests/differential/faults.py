"""Does to Berth what a history asks: kills it, and spoils its connection to the API server."""

import math
import threading
import time

import orjson

from tests.differential import history
from tests.harness import wait_until

# Berth has no need to set a nomination if kube-scheduler retries the pod by itself.
_NOMINATION_SECONDS = 6


class Faults:
    """Starts Berth with the history's policy. `active` is the fault that is in force."""

    def __init__(self, berth, proxy, played):
        self.active = None
        self._berth, self._proxy, self._watch_delay = berth, proxy, played.watch_delay
        self._log_start, self._exits = len(berth.log()), []
        self._began = 0.0
        self._restarted = False
        self._restore()
        proxy.requests.clear()
        berth.write_policy(played.rules.policy())
        berth.restart()
        wait_until(self._is_watching, what="Berth's watches to open")
        spoiled = {*history.WATCHED, *history.DEVICE_WATCHES}
        assert proxy.watched() <= spoiled, "the histories must spoil each of Berth's watches"

    def begin(self, fault):
        self.active, self._began = fault, time.monotonic()
        proxy, resource = self._proxy, fault.resource

        def is_hit(seen):
            return (
                seen.method != "GET"
                if resource == history.WRITES
                else resource in (history.ALL, seen.resource)
            )

        if fault.how == history.LATE:
            proxy.delay_watches(history.LATE_SECONDS, resource)
        elif fault.how == history.SILENT:
            proxy.go_silent(resource)
        else:
            status = None if fault.how == history.CUT else fault.how
            proxy.fail(status, math.inf, retry_after=1 if status == 429 else None, when=is_hit)
            proxy.drop_watches(*[resource] * (resource != history.ALL))

    def recover(self):
        """Ends the fault, and waits until Berth has caught up. Returns how long it was affected."""
        fault, restarted, self.active, self._restarted = self.active, self._restarted, None, False
        if not (fault or restarted):
            return 0.0
        self._restore()
        wait_until(lambda: not self._berth.running or self._has_caught_up(), what="Berth to catch up")
        return time.monotonic() - self._began if fault else 0.0

    def kill(self):
        self._note_exit()
        self._berth.kill()

    def kill_at_nomination(self):
        """Returns whether Berth got as far as to clear a nomination that it had set."""
        clearing = threading.Event()

        def is_caught(seen):
            if _nomination(seen) is None:
                clearing.set()
            return clearing.is_set() and seen.method != "GET" and self._berth.pid == pid

        pid = self._berth.pid
        self._proxy.fail(None, math.inf, when=is_caught)
        caught = clearing.wait(_NOMINATION_SECONDS)
        self.kill()
        return caught

    def start(self):
        self._restarted = True
        self._berth.start()
        self._berth.wait_until_listening()

    def nominations(self):
        """Each (pod, node) that Berth has written."""
        return {
            (seen.path.split("/")[-2], node) for seen in self._proxy.requests if (node := _nomination(seen))
        }

    def log(self):
        return self._berth.log()[self._log_start :]

    def crashes(self):
        self._note_exit()
        _, found, rest = self.log().partition("Traceback")
        return self._exits + [f"Berth logged a traceback{rest[:3000]}"] * bool(found)

    def _note_exit(self):
        if not self._berth.running:
            self._exits.append(f"Berth exited with {self._berth.wait()}")

    def _restore(self):
        self._proxy.heal()
        self._proxy.end_silence()
        self._proxy.delay_watches(self._watch_delay)

    def _has_caught_up(self):
        return self._is_watching() and not self._proxy.owes_events() and self._berth.ready()

    def _is_watching(self):
        wanted = {seen.resource for seen in self._proxy.requests if seen.watch}
        return self._proxy.watched() >= wanted | {"pods", "nodes", "daemonsets"}


def _nomination(seen):
    """The node that a request nominates, None if it clears a nomination, and otherwise False."""
    is_status = seen.method == "PATCH" and seen.resource == "status" and seen.body
    return orjson.loads(seen.body).get("status", {}).get("nominatedNodeName", False) if is_status else False
