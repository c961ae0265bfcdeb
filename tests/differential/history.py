"""Random histories of a small cluster. A seed fixes one, whatever the schedulers make of it.

Amounts are millicores. The steps of one round follow each other at once, so they race with the scheduler.
"""

import itertools
import random
from dataclasses import dataclass
from functools import partial

from tests.harness.admission import REFUSED_PREFIX

CALM_ROUNDS = 5
SHORT_RUN = range(47, 49)  # The seeds that `make test` plays.
PRIORITIES = (10, 100, 1000)
ABOVE_ALL = 10_000
DAEMON_SIZES = (250, 500, 1000)
FIRST_DAEMON_SIZE = 500
CROWD, CROWD_CPU, CROWD_LIMIT = 70, 50, 75  # With the DaemonSet's pod, a crowd fills 4000m.
WATCHED = (
    "pods",
    "nodes",
    "daemonsets",
    "persistentvolumeclaims",
    "poddisruptionbudgets",
    "namespaces",
    "deviceclasses",
    "services",
    "replicasets",
    "statefulsets",
    "replicationcontrollers",
)
DEVICE_WATCHES = ("resourceclaims", "resourceclaimtemplates", "resourceslices")
CLAIM_SIZES = (1, 2)
LATE_SECONDS = 1.5  # This is more than a call may wait for the watch.
STALE_SECONDS = 5.0  # Berth is stale once it is this far behind kube-scheduler.


@dataclass(frozen=True)
class Rules:
    """Berth's policy, which also reserves the DaemonSet's room."""

    queue_max: int | None = None
    limit_ratio: float | None = None

    def policy(self):
        ratios = {"cpu": self.limit_ratio} if self.limit_ratio else {}
        queues = {"root.batch": {"max": {"cpu": f"{self.queue_max}m"}}} if self.queue_max else {}
        return {"queues": queues, "limitRatios": ratios}


@dataclass(frozen=True)
class Work:
    name: str
    cpu: int
    limit: int
    priority: int
    queued: bool
    slow_volume: bool
    devices: int = 0

    def __str__(self):
        traits = [f"{self.cpu}m", f"limit {self.limit}m", f"priority {self.priority}"]
        traits += ["queued"] * self.queued + ["slow volume"] * self.slow_volume
        traits += [f"{self.devices} devices"] * bool(self.devices)
        return f"{self.name} ({', '.join(traits)})"


@dataclass(frozen=True)
class Join:
    node: str
    cpu: int
    has_daemon: bool
    crowded: bool
    devices: int = 0

    def __str__(self):
        traits = [f"{self.cpu}m", *["the DaemonSet's label"] * self.has_daemon]
        traits += [f"{CROWD} pods of {CROWD_CPU}m"] * self.crowded
        traits += [f"{self.devices} devices"] * bool(self.devices)
        return f"node {self.node} joins with {', '.join(traits)}"


@dataclass(frozen=True)
class DeleteNode:
    node: str

    def __str__(self):
        return f"node {self.node} is deleted"


@dataclass(frozen=True)
class Arrive:
    pod: Work

    def __str__(self):
        return f"{self.pod} arrives"


@dataclass(frozen=True)
class Leave:
    pod: str

    def __str__(self):
        return f"{self.pod} is deleted"


@dataclass(frozen=True)
class RollOut:
    """Without `cpu`, it is a restart."""

    cpu: int | None

    def __str__(self):
        return f"the DaemonSet is resized to {self.cpu}m" if self.cpu else "the DaemonSet is restarted"


@dataclass(frozen=True)
class Kill:
    after: float = 0.0

    def __str__(self):
        return f"Berth is killed after {self.after} s"


@dataclass(frozen=True)
class Fault:
    """Something between Berth and the API server. It lasts until the round has nothing more to wait for."""

    how: str | int  # CUT, LATE, SILENT or an HTTP status.
    resource: str  # One of WATCHED or DEVICE_WATCHES, or ALL or WRITES.

    def __str__(self):
        how = f"answered with {self.how}" if isinstance(self.how, int) else self.how
        return f"Berth's {'watch of ' * (self.resource not in (ALL, WRITES))}{self.resource}: {how}"


CUT, LATE, SILENT = "cut", "late", "silent"
ALL, WRITES = "requests", "writes"
FAULTS = (
    *(Fault(how, resource) for resource in WATCHED for how in (CUT, LATE, SILENT)),
    *(Fault(status, resource) for resource in (ALL, WRITES) for status in (429, 503)),
    Fault(CUT, ALL),
)
_WEIGHTY_FAULTS = [each for each in FAULTS if each.resource in ("pods", "nodes", ALL, WRITES)]

PROVISION = "the volumes that have a node are provisioned"
STALL = "the DaemonSet controller stalls"
DELETE_OUTDATED = "the DaemonSet's outdated pods are deleted"
RESUME = "the DaemonSet controller resumes"
KILL_AT_NOMINATION = "Berth is killed between setting a nomination and clearing it"
START_BERTH = "Berth starts, and listens"
OUTLAST = "Berth has time to go stale"


@dataclass(frozen=True)
class History:
    seed: int
    rules: Rules
    watch_delay: float
    daemon_priority: int | None  # None means that there is no DaemonSet.
    sized_by_limit_range: bool
    max_unavailable: int | str
    rounds: tuple[tuple, ...]

    @property
    def has_daemon_set(self):
        return self.daemon_priority is not None

    @property
    def has_rules(self):
        return self.has_daemon_set or self.rules != Rules()

    def setting(self):
        source = "a LimitRange" if self.sized_by_limit_range else "its template"
        daemon_set = (
            f"The DaemonSet gets {FIRST_DAEMON_SIZE}m from {source}, and has priority {self.daemon_priority}"
            f" and maxUnavailable {self.max_unavailable}."
        )
        return f"Policy: {self.rules.policy()}. Berth's watch is {self.watch_delay} s late.\n" + (
            daemon_set if self.has_daemon_set else "There is no DaemonSet."
        )


def invent(seed):
    return _Author(seed).history()


class _Author:
    def __init__(self, seed):
        self._seed, self._chance = seed, (chance := random.Random(seed))
        self._node_numbers, self._pod_numbers = itertools.count(1), itertools.count(1)
        self._nodes, self._pods = [], []
        self._has_slow_pods = self._stalled = False
        # One history in four has no rule at all, and some others have only the queue.
        has_queue = seed % 4 != 0
        self._has_daemon_set = has_queue and chance.random() < 0.8
        self._rules = Rules(
            chance.choice([1500, 2000, 3000]) if has_queue else None,
            chance.choice([None, 1.5]) if self._has_daemon_set else None,
        )
        self._sized_by_limit_range = self._has_daemon_set and chance.random() < 0.4

    def history(self):
        chance, has_queue = self._chance, bool(self._rules.queue_max)
        rounds = self._one_of({self._two_nodes: 4, self._crowded_node: 2, self._veto: 3 * has_queue})
        # Consecutive seeds go through all the faults, and more often through those that bear on most pods.
        faults = [each[self._seed % len(each)] for each in (FAULTS, _WEIGHTY_FAULTS)]
        plots = [partial(self._under, fault) for fault in faults]
        plots.append(
            partial(self._one_of, {self._outage: 4, self._loading: has_queue, self._stale: has_queue})
        )
        plots += [self._calm] * CALM_ROUNDS
        rounds += [plot() for plot in chance.sample(plots, len(plots))]
        return History(
            self._seed,
            self._rules,
            watch_delay=chance.choice([0, 0.05, 0.2]),
            daemon_priority=chance.choice([0, 0, ABOVE_ALL]) if self._has_daemon_set else None,
            sized_by_limit_range=self._sized_by_limit_range,
            max_unavailable=chance.choice([1, "100%"]),
            rounds=tuple(tuple(steps) for steps in [*rounds, self._catch_up()] if steps),
        )

    def _one_of(self, weights):
        return self._chance.choices(list(weights), list(weights.values()))[0]()

    # The openings, each of which is several rounds.

    def _two_nodes(self):
        return [[self._join(), self._join()], [self._arrive() for _ in range(5)]]

    def _crowded_node(self):
        urgent = self._arrive(priority=PRIORITIES[-1], cpu=1000, queued=False, slow_volume=False)
        return [[self._join(cpu=4000, crowded=True)], [urgent], [self._join(), *self._burst()]]

    def _veto(self):
        """The nodes are full and so is the queue, so Berth vetoes the urgent pod until the holder leaves."""

        def plain(cpu, priority, queued):
            return self._arrive(cpu=cpu, limit=cpu, priority=priority, queued=queued, slow_volume=False)

        nodes = [self._join(cpu=4000), self._join(cpu=4000)]
        holder, fillers = plain(250, PRIORITIES[-1], True), [plain(3250, PRIORITIES[0], False) for _ in nodes]
        rounds = [nodes, [holder, *fillers], [plain(self._rules.queue_max, PRIORITIES[-1], True)]]
        self._pods.remove(holder.pod.name)
        leave = Leave(holder.pod.name)
        # Berth's watch is behind as the holder leaves, so it vetoes once more, and has to wake the pod.
        return rounds + self._one_of(
            {
                lambda: [[Fault(SILENT, "pods"), leave, Kill(after=0.5), START_BERTH]]: 1,
                lambda: [[Fault(LATE, "pods"), leave, KILL_AT_NOMINATION, START_BERTH]]: 1,
                lambda: [[Fault(LATE, "pods"), leave, *self._lost_node()]]: 1,
            }
        )

    # The rounds with a fault.

    def _under(self, fault):
        plots = {
            "nodes": lambda: self._one_of({self._new_node: 2, self._lost_node: 1}) + self._burst(),
            "daemonsets": lambda: self._daemon_rollout() + self._burst(),
            "persistentvolumeclaims": self._slow_pod,
        }
        others = partial(self._one_of, {self._replacement: 3, self._urgent_pod: 2, self._burst: 1})
        return [fault, *plots.get(fault.resource, others)()]

    def _outage(self):
        steps = self._one_of({self._burst: 2, self._replacement: 2, self._urgent_pod: 2, self._slow_pod: 1})
        killed, started = sorted(self._chance.choices(range(len(steps) + 1), k=2))
        kill = Kill(after=self._chance.choice([0, 0.01, 0.03]))
        return self._if_berth_may_forget(
            [*steps[:killed], kill, *steps[killed:started], START_BERTH, *steps[started:]]
        )

    def _loading(self):
        return self._if_berth_may_forget([Fault(CUT, "pods"), Kill(), START_BERTH, *self._queue_rush()])

    def _stale(self):
        return [Fault(CUT, "pods"), self._arrive(cpu=250), OUTLAST, *self._queue_rush()]

    def _if_berth_may_forget(self, steps):
        # Berth stores nothing, so it can learn an admitted size only from a pod that exists.
        if self._stalled and self._sized_by_limit_range:
            return [step for step in steps if not isinstance(step, Kill) and step != START_BERTH]
        return steps

    # The steps of a round.

    def _calm(self):
        plots = {
            self._burst: 4,
            self._urgent_pod: 4,
            self._slow_pod: 3,
            self._refused_pods: 1,
            self._departures: 1,
            self._new_node: 2,
            self._lost_node: 2,
            self._workload_rollout: 2,
            self._daemon_rollout: 3,
            self._catch_up: 2,
        }
        while not (steps := self._one_of(plots)):
            pass
        return steps

    def _burst(self):
        return [self._arrive() for _ in range(self._chance.randint(2, 4))]

    def _queue_rush(self):
        size = self._rules.queue_max // 2
        return [self._arrive(queued=True, cpu=size, priority=PRIORITIES[1]) for _ in range(3)]

    def _urgent_pod(self):
        return [self._arrive(priority=PRIORITIES[-1])]

    def _slow_pod(self):
        slow = self._arrive(slow_volume=True)
        return [slow, self._arrive(cpu=slow.pod.cpu)]

    def _refused_pods(self):
        return [self._arrive(REFUSED_PREFIX, queued=True, slow_volume=False) for _ in range(2)]

    def _departures(self):
        return [self._leave() for _ in range(min(len(self._pods) // 2, self._chance.randint(1, 4)))]

    def _replacement(self):
        return self._departures() + self._burst()

    def _new_node(self):
        return [*self._maybe_stall(), self._join(has_daemon=self._chance.random() < 0.7)]

    def _lost_node(self):
        # The first node stays, so that the DaemonSet always has a pod.
        if len(self._nodes) == 1:
            return []
        return [DeleteNode(self._nodes.pop(self._chance.randrange(1, len(self._nodes))))]

    def _workload_rollout(self):
        size = self._chance.choice([500, 1000])
        leaving = [self._leave() for _ in range(min(len(self._pods), 2))]
        return [step for old in leaving for step in (self._arrive(cpu=size), old)]

    def _daemon_rollout(self):
        if not self._has_daemon_set:
            return []
        cpu = None if self._sized_by_limit_range else self._chance.choice([None, *DAEMON_SIZES])
        steps = [*self._maybe_stall(), RollOut(cpu)]
        return steps + [DELETE_OUTDATED] * self._stalled

    def _catch_up(self):
        steps = [PROVISION] * self._has_slow_pods + [RESUME] * self._stalled
        self._has_slow_pods = self._stalled = False
        return steps

    def _maybe_stall(self):
        if self._stalled or not self._has_daemon_set or self._chance.random() < 0.3:
            return []
        self._stalled = True
        return [STALL]

    def _join(self, cpu=None, has_daemon=True, crowded=False):
        self._nodes.append(name := f"n{next(self._node_numbers)}")
        cpu = cpu or self._chance.choice([2000, 3000, 4000])
        return Join(name, cpu, has_daemon and self._has_daemon_set, crowded)

    def _arrive(self, prefix="", **fixed):
        chance = self._chance
        traits = {
            "cpu": chance.choice([250, 500, 500, 1000, 1000, 1500]),
            "priority": chance.choices(PRIORITIES, [6, 3, 1])[0],
            "queued": chance.random() < 0.35,
            "slow_volume": chance.random() < 0.05,
        } | fixed
        traits.setdefault("limit", traits["cpu"] * chance.choice([1, 1, 2]))
        name = f"{prefix}p{next(self._pod_numbers)}"
        self._pods.append(name)
        self._has_slow_pods |= traits["slow_volume"]
        return Arrive(Work(name, **traits))

    def _leave(self):
        return Leave(self._pods.pop(self._chance.randrange(len(self._pods))))
