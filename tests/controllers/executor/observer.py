"""Judges a drain or a consolidation from the API server's watches alone."""

import threading
from collections import Counter
from contextlib import suppress

import orjson

from tests.controllers.executor.stage import is_ready
from tests.harness import wait_until


class History:
    """Every change to one resource, in order."""

    def __init__(self, api, resource, stack):
        self._api, self._path = api, api.path(resource, namespace=None)
        self._events, self._versions, self._stopped = [], set(), threading.Event()
        self._first = {}
        stack.callback(self._stopped.set)
        version = api.request("GET", self._path)["metadata"]["resourceVersion"]
        threading.Thread(target=self._watch, args=(version,), daemon=True).start()

    def _watch(self, version):
        while not self._stopped.wait(0.05):
            with suppress(OSError):
                watch = f"{self._path}?watch=true&allowWatchBookmarks=true&resourceVersion={version}"
                for event in map(orjson.loads, self._api.endpoint.lines(watch)):
                    if self._stopped.is_set() or event.get("type", "ERROR") == "ERROR":
                        return
                    version = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        self._events.append(event)
                        self._versions.add(version)

    def begin(self):
        self._first = {each["metadata"]["uid"]: each for each in self._catch_up()}
        self._since = max((_version(each) for each in self._first.values()), default=0)

    def states(self):
        """The objects by UID, at `begin` and after each change since."""
        self._catch_up()
        states = [self._first]
        for event in [each for each in self._events if _version(each["object"]) > self._since]:
            uid, state = event["object"]["metadata"]["uid"], dict(states[-1])
            state[uid] = event["object"]
            if event["type"] == "DELETED":
                del state[uid]
            states.append(state)
        return states

    def _catch_up(self):
        items = self._api.request("GET", self._path)["items"]
        versions = {each["metadata"]["resourceVersion"] for each in items}
        wait_until(lambda: versions <= self._versions, what=f"the watch of {self._path}")
        return items


class Observer:
    def __init__(self, api, stack):
        self.pods, self.nodes, self.slices = (
            History(api, each, stack) for each in ("pods", "nodes", "endpointslices")
        )

    def begin(self):
        for history in (self.pods, self.nodes, self.slices):
            history.begin()

    def changed_anything(self):
        return len(self.pods.states()) + len(self.nodes.states()) > 2

    def arrivals(self):
        """The app and the node of each new pod."""
        states = self.pods.states()
        new = {uid: each for state in states for uid, each in state.items() if uid not in states[0]}
        return Counter((app_of(each), each["spec"].get("nodeName")) for each in new.values())

    def promised(self):
        """The app and the node of each replacement, as Berth wrote them on the old pods."""
        notes = {
            uid: (app_of(each), orjson.loads(note)["to"])
            for state in self.pods.states()
            for uid, each in state.items()
            if (note := each["metadata"].get("annotations", {}).get("berth.internal/move"))
        }
        return Counter(notes.values())

    def moved_twice(self):
        states = self.pods.states()
        new = {uid: each for state in states for uid, each in state.items() if uid not in states[0]}
        return sorted(each["metadata"]["name"] for uid, each in new.items() if uid not in states[-1])

    def faults(self, apps):
        found, states = set(), self.pods.states()
        for state in states:
            ready = Counter(app_of(each) for each in state.values() if is_ready(each))
            running = Counter(
                app_of(each) for each in state.values() if "deletionTimestamp" not in each["metadata"]
            )
            for name, app in apps.items():
                if ready[name] < app.least_ready:
                    found.add(f"{name} had {ready[name]} ready pods, and needs {app.least_ready}")
                if running[name] > app.most_running:
                    found.add(f"{name} had {running[name]} pods, and may have {app.most_running}")
        for uid, each in states[0].items():
            if apps[app_of(each)].protected and states[-1].get(uid) != each:
                found.add(f"{each['metadata']['name']} is protected, and was touched")
        for state in self.slices.states():
            served = ready_endpoints(state.values())
            found |= {
                f"Service {name} ran empty"
                for name, app in apps.items()
                if app.least_ready and not served[name]
            }
        for each in (*states[-1].values(), *self.nodes.states()[-1].values()):
            # The sidecar's wake-up stays on any pod that it has kept waiting, moved or not.
            keys = each["metadata"].get("annotations", {}).keys() - {"berth.internal/woken"}
            if marks := sorted(key for key in keys if "berth" in key):
                found.add(f"{each['metadata']['name']} still has {marks}")
        return sorted(found)


def app_of(pod):
    return pod["metadata"]["labels"]["app"]


def ready_endpoints(slices):
    return Counter(
        each["metadata"]["labels"]["kubernetes.io/service-name"]
        for each in slices
        for endpoint in each["endpoints"] or ()
        if endpoint["conditions"]["ready"]
    )


def _version(each):
    return int(each["metadata"]["resourceVersion"])
