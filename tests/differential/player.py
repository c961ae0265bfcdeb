"""Plays histories on one control plane, whose components run on from one play to the next.

A round ends as soon as no pod is overdue, so a healthy play never sits out the tolerance. Nor can a later
round come to the rescue of a pod that Berth has left waiting.
"""

import itertools
import math
import time
from contextlib import suppress

from tests.differential import history as steps
from tests.differential.faults import Faults
from tests.differential.oracle import MEMORY_SECONDS
from tests.differential.recording import DAEMON, DEVICES, PLAY, REVISION, Recording
from tests.differential.verdict import STRICT_TOLERANCE_SECONDS, TOLERANCE_SECONDS, Play, Round, allowance
from tests.harness import wait_until
from tests.harness.admission import REFUSED_PREFIX, limit_range, refuse_bindings
from tests.harness.devices import claim_template, device_class, from_templates, resource_slice
from tests.harness.objects import daemon_set, namespace, node, pod, priority_class
from tests.harness.volumes import SLOW_CLASS, mounting, provision, slow_claim
from tests.harness.waiting import TIMEOUT

ALONE, WITH_BERTH = "alone", "default-scheduler"
# Berth's watch gets this long to show a change that the manual says it can't guard until it does.
GRACE_SECONDS = 1.0
# A round is over when it has looked so for this long, and Berth's watch has had its delay.
QUIET_SECONDS = 0.1
# It takes this long while a pod is nominated, since kube-scheduler evicts its last victim after the others.
EVICTING_SECONDS = 2.0
# A look at the cluster adds no more than this to a wait, so a machine that stalls fails no history.
LONGEST_LOOK_SECONDS = 0.1
CROWD_PREFIX = "crowd-"


class Stage:
    """Two kube-schedulers, of which one calls Berth. Each play has its own namespace and nodes."""

    def __init__(self, plane, proxy, berth):
        self.api, self.proxy, self.berth = plane.api, proxy, berth
        self._numbers = itertools.count()
        classes = [priority_class(f"at-{value}", value) for value in (0, *steps.PRIORITIES, steps.ABOVE_ALL)]
        # A pod that can't be bound would evict without end, with Berth or without.
        classes += [
            priority_class(f"patient-at-{value}", value) | {"preemptionPolicy": "Never"}
            for value in steps.PRIORITIES
        ]
        self.api.create_all([SLOW_CLASS, *classes])
        refuse_bindings(plane)
        plane.start_scheduler(qps=500, profiles=[{"schedulerName": ALONE}])
        plane.start_scheduler(berth.url, qps=500)
        self.controller = plane.start_controllers("daemonset")
        self.kubelet = plane.start_kubelet()
        self.has_devices = plane.minor_version >= 34
        if self.has_devices:
            self.api.create(device_class())
            # This has a process of its own, since it must not stall with the DaemonSet controller.
            plane.start_controllers("resourceclaim-controller")

    def play_both(self, history):
        self.berth.kill()
        alone = _Player(self, history, ALONE, f"play{next(self._numbers)}").play({})
        return alone, _Player(self, history, WITH_BERTH, f"play{next(self._numbers)}").play(alone.waits)


class _Player:
    def __init__(self, stage, history, scheduler, name):
        self._stage, self._api, self._history = stage, stage.api, history
        self._scheduler, self._namespace = scheduler, name
        self._with_berth = scheduler == WITH_BERTH
        self._rules = history.rules if self._with_berth else None
        self._revisions = itertools.count()
        self._stalled = False
        self._grace_ends = 0.0
        self._provisioned, self._deleted_nodes = set(), set()
        self._faults = Faults(stage.berth, stage.proxy, history) if self._with_berth else None
        self._fault_version = 0
        self._play = Play()
        self._api.create(namespace(name))
        for size in steps.CLAIM_SIZES if stage.has_devices else ():
            self._api.create(claim_template(f"devices-{size}", size, namespace=name))
        self._recording = Recording(self._api, name)

    def play(self, waits_alone):
        """With Berth, it stops at the round in which a pod has waited too long."""
        # A real pod takes a while to terminate, so Berth hears of a rollout before the room is free.
        self._stage.kubelet.ignore = lambda body: (
            time.monotonic() < self._grace_ends
            if "ownerReferences" in body["metadata"]
            # To start a crowd would only cost time.
            else body["metadata"]["name"].startswith(CROWD_PREFIX)
            and "deletionTimestamp" not in body["metadata"]
        )
        ends = []
        try:
            if self._history.has_daemon_set:
                self._add_daemon_set()
            for taken in self._history.rounds:
                began = time.monotonic()
                for step in taken:
                    self._take(step)
                self._settle(waits_alone)
                fault_seconds = self._faults.recover() if self._faults else 0.0
                if fault_seconds or (self._faults and steps.START_BERTH in taken):
                    self._settle(waits_alone)
                ends.append((taken, began, self._recording.version, fault_seconds))
                if self._with_berth and (self._play.given_up or not self._stage.berth.running):
                    break
            if self._faults:
                self._play.crashes, self._play.log = self._faults.crashes(), self._faults.log()
            self._cut_into_rounds(ends)
            self._find_preemptors()
        finally:
            self._clear()
        return self._play

    def _take(self, step):
        api, stage, expect, now = self._api, self._stage, self._recording.expect, self._recording.now
        match step:
            case steps.Join():
                self._add_node(step)
            case steps.DeleteNode(name):
                self._deleted_nodes.add(name)
                api.delete("nodes", f"{self._namespace}-{name}")
            case steps.Arrive(work):
                self._add_pod(work)
            case steps.Leave(name):
                expect(api.delete("pods", name, self._namespace, grace=30))
            case steps.RollOut(cpu):
                template = self._daemon_set(cpu or now.daemon_cpu)["spec"]["template"]
                self._allow_grace()
                expect(api.patch("daemonsets", "agent", {"spec": {"template": template}}, self._namespace))
            case steps.DELETE_OUTDATED:
                for each in now.pods.values():
                    if each.daemon_of:
                        expect(api.delete("pods", each.name, self._namespace, grace=30))
            case steps.PROVISION:
                for name, each in now.pods.items():
                    if name in now.selected and not each.bound_to and name not in self._provisioned:
                        self._provisioned.add(name)
                        expect(provision(api, name, self._namespace))
            case steps.STALL:
                self._stalled = True
                stage.controller.suspend()
            case steps.RESUME:
                self._stalled = False
                stage.controller.resume()
            case _ if self._with_berth:
                self._disturb_berth(step)

    def _disturb_berth(self, step):
        match step:
            case steps.Fault():
                self._fault_version = self._recording.version
                self._faults.begin(step)
            case steps.OUTLAST:
                time.sleep(steps.STALE_SECONDS + 0.5)
            case steps.Kill(after):
                time.sleep(after)
                self._faults.kill()
            case steps.KILL_AT_NOMINATION:
                self._play.killed_at_nomination += self._faults.kill_at_nomination()
            case steps.START_BERTH:
                self._faults.start()

    def _add_node(self, step):
        api, name = self._api, f"{self._namespace}-{step.node}"
        labels = {PLAY: self._namespace} | ({DAEMON: "yes"} if step.has_daemon else {})
        if step.devices:
            labels[DEVICES] = str(step.devices)
            api.create(resource_slice(name, step.devices))
        api.create(node(name, cpu=f"{step.cpu}m", labels=labels, taints=["node.kubernetes.io/not-ready"]))
        crowd = [
            pod(
                f"{CROWD_PREFIX}{number}",
                namespace=self._namespace,
                node=name,
                cpu=f"{steps.CROWD_CPU}m",
                limits={"cpu": f"{steps.CROWD_LIMIT}m"},
                priorityClassName=f"at-{steps.PRIORITIES[0]}",
            )
            for number in range(steps.CROWD * step.crowded)
        ]
        for made in crowd:
            self._recording.expect(api.create(made))
        self._recording.expect(api.patch("nodes", name, {"spec": {"taints": None}}))

    def _allow_grace(self):
        self._grace_ends = time.monotonic() + GRACE_SECONDS * self._with_berth

    def _add_daemon_set(self):
        if self._history.sized_by_limit_range:
            self._api.create(limit_range(self._namespace, cpu=f"{steps.FIRST_DAEMON_SIZE}m"))
        self._recording.expect(self._api.create(self._daemon_set(steps.FIRST_DAEMON_SIZE)))

    def _daemon_set(self, cpu):
        history = self._history
        return daemon_set(
            "agent",
            namespace=self._namespace,
            annotations={REVISION: str(next(self._revisions))},
            cpu=None if history.sized_by_limit_range else f"{cpu}m",
            update_strategy={"rollingUpdate": {"maxUnavailable": history.max_unavailable}},
            priorityClassName=f"at-{history.daemon_priority}",
            nodeSelector={PLAY: self._namespace, DAEMON: "yes"},
            schedulerName=self._scheduler,
        )

    def _add_pod(self, work):
        if work.slow_volume:
            self._api.create(slow_claim(work.name, self._namespace))
        patient = "patient-" if work.name.startswith(REFUSED_PREFIX) else ""
        labels = {"queue": "batch"} if work.queued else {}
        claims = {"resourceClaims": from_templates(f"devices-{work.devices}")} if work.devices else {}
        body = pod(
            work.name,
            namespace=self._namespace,
            labels=labels | {DEVICES: str(work.devices)} if claims else labels,
            cpu=f"{work.cpu}m",
            limits={"cpu": f"{work.limit}m"},
            volumes=mounting(work.name) if work.slow_volume else [],
            priorityClassName=f"{patient}at-{work.priority}",
            nodeSelector={PLAY: self._namespace},
            schedulerName=self._scheduler,
            **claims,
        )
        self._recording.expect(self._api.create(body))

    def _settle(self, waits_alone):
        """Waits until nothing more is due, and times the pods that are overdue meanwhile."""
        play, waited = self._play, {}
        fault = self._faults and self._faults.active
        is_strict = fault and not self._history.has_rules
        tolerance = STRICT_TOLERANCE_SECONDS if is_strict else TOLERANCE_SECONDS
        began = busy_at = looked_at = time.monotonic()
        while (now := time.monotonic()) < max(busy_at + self._quiet_seconds(), self._grace_ends):
            caught_up, cluster = self._recording.has_caught_up(), self._recording.now
            overdue = self._overdue(cluster)
            # A pod that kube-scheduler alone left waiting has no time to be measured against.
            extra = {role: waits_alone.get(role, 0) for role in overdue if role not in play.given_up}
            if fault and extra:
                moments = [*self._recording.since(self._fault_version), cluster]
                for each in cluster.waiting():
                    if each.role in extra:
                        extra[each.role] += allowance(each, moments, fault, self._rules)
            step, looked_at = min(now - looked_at, LONGEST_LOOK_SECONDS), now
            waited = {role: waited.get(role, 0) + step for role in extra if extra[role] != math.inf}
            for role, seconds in waited.items():
                play.waits[role] = max(play.waits.get(role, 0), seconds)
                if seconds > tolerance + extra[role]:
                    play.waits[role], play.given_up[role] = math.inf, overdue[role]
            time.sleep(0.02)
            if self._collect_orphans(cluster) or waited or not caught_up or self._is_changing(cluster):
                assert now - began < 4 * TIMEOUT, f"the cluster never came to rest: {cluster}"
                busy_at = time.monotonic()

    def _quiet_seconds(self):
        if any(each.nominated_to for each in self._recording.now.waiting()):
            return EVICTING_SECONDS
        return QUIET_SECONDS + self._history.watch_delay * self._with_berth

    def _overdue(self, cluster):
        written = self._faults.nominations() if self._faults else ()
        nominations = {(name, node.removeprefix(f"{self._namespace}-")) for name, node in written}
        return cluster.false_nominations(nominations) | cluster.overdue(self._rules)

    def _collect_orphans(self, cluster):
        """Deletes the pods of deleted nodes, as the pod garbage collector does after a minute."""
        orphans = [
            name for name, each in cluster.pods.items() if cluster.node_of(each) in self._deleted_nodes
        ]
        for name in orphans:
            self._api.delete("pods", name, self._namespace)
        return bool(orphans or self._deleted_nodes & cluster.nodes.keys())

    def _is_changing(self, cluster):
        pods = cluster.pods.values()
        if any(each.terminating for each in pods):
            return True
        if self._stalled:
            return False
        daemons = [each for each in pods if each.daemon_of]
        outdated = [each for each in daemons if each.revision != cluster.daemon_revision]
        # A rollout stops at a new pod that has no room.
        stuck = any(not each.bound_to for each in daemons) and all(each.bound_to for each in outdated)
        return sorted(each.daemon_of for each in daemons) != sorted(cluster.daemon_nodes) or bool(
            outdated and not stuck
        )

    def _cut_into_rounds(self, ends):
        moments, start = self._recording.moments(), 0
        for taken, began, last_version, fault_seconds in ends:
            end = max(index for index, (version, _, _) in enumerate(moments) if version <= last_version)
            # A state lasted until the next was seen.
            lately = [
                state
                for (_, _, state), (_, ended, _) in itertools.pairwise(moments[: start + 1])
                if ended > began - MEMORY_SECONDS
            ]
            self._play.rounds.append(
                Round(taken, [state for _, _, state in moments[start : end + 1]], lately, fault_seconds)
            )
            start = end

    def _find_preemptors(self):
        """Only kube-scheduler's events say for whom a pod was evicted."""
        victims = {victim.name for played in self._play.rounds for victim, _ in played.evictions()}

        def all_found():
            events = self._api.list("events", self._namespace, fields="reason=Preempted")
            self._play.preemptors = {
                each["involvedObject"]["name"]: each["related"]["name"] for each in events
            }
            return victims <= self._play.preemptors.keys()

        # There is no event for a victim that the history deleted at the same moment.
        with suppress(AssertionError):
            wait_until(all_found, timeout=3)

    def _clear(self):
        api = self._api
        self._recording.stop()
        api.delete("daemonsets", "agent", self._namespace)
        api.request("DELETE", api.path("nodes"), labelSelector=f"{PLAY}={self._namespace}")
        self._stage.controller.resume()
        of_devices = ("resourceslices", "resourceclaims") if self._stage.has_devices else ()
        for resource in ("pods", "persistentvolumeclaims", *of_devices):
            api.request("DELETE", api.path(resource, None, self._namespace), {"gracePeriodSeconds": 0})
