"""Random histories of a small cluster. A seed fixes one, whatever the schedulers make of it.

Amounts are millicores. The steps of one round follow each other at once, so they race with the scheduler.
"""

import itertools
import random
from dataclasses import dataclass

from tests.harness.admission import REFUSED_PREFIX

ROUNDS = 14
SHORT_RUN = range(25, 27)  # The seeds that `make test` plays.
PRIORITIES = (10, 100, 1000)
ABOVE_ALL = 10_000
DAEMON_SIZES = (250, 500, 1000)
FIRST_DAEMON_SIZE = 500


@dataclass(frozen=True)
class Rules:
    """Berth's policy, which also reserves the DaemonSet's room."""

    queue_max: int
    limit_ratio: float | None

    def policy(self):
        ratios = {"cpu": self.limit_ratio} if self.limit_ratio else {}
        return {"queues": {"root.batch": {"max": {"cpu": f"{self.queue_max}m"}}}, "limitRatios": ratios}


@dataclass(frozen=True)
class Work:
    name: str
    cpu: int
    limit: int
    priority: int
    queued: bool
    slow_volume: bool

    def __str__(self):
        traits = [f"{self.cpu}m", f"limit {self.limit}m", f"priority {self.priority}"]
        traits += ["queued"] * self.queued + ["slow volume"] * self.slow_volume
        return f"{self.name} ({', '.join(traits)})"


@dataclass(frozen=True)
class Join:
    node: str
    cpu: int

    def __str__(self):
        return f"node {self.node} joins with {self.cpu}m"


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


PROVISION = "the volumes that have a node are provisioned"
STALL = "the DaemonSet controller stalls"
DELETE_OUTDATED = "the DaemonSet's outdated pods are deleted"
RESUME = "the DaemonSet controller resumes"
KILL_BERTH = "Berth is killed"
START_BERTH = "Berth starts"


@dataclass(frozen=True)
class History:
    seed: int
    rules: Rules
    watch_delay: float
    daemon_priority: int
    sized_by_limit_range: bool
    max_unavailable: int | str
    rounds: tuple[tuple, ...]

    def setting(self):
        source = "a LimitRange" if self.sized_by_limit_range else "its template"
        return (
            f"Policy: {self.rules.policy()}. Berth's watch is {self.watch_delay} s late.\n"
            f"The DaemonSet gets {FIRST_DAEMON_SIZE}m from {source}, and has priority {self.daemon_priority}"
            f" and maxUnavailable {self.max_unavailable}."
        )


def is_guarded(steps):
    """Whether the manual promises that the rules hold: not in an outage, or as a DaemonSet is resized."""
    return not any(step == KILL_BERTH or (isinstance(step, RollOut) and step.cpu) for step in steps)


def invent(seed):
    return _Author(seed).history()


class _Author:
    def __init__(self, seed):
        self._seed, self._chance = seed, random.Random(seed)
        self._node_numbers, self._pod_numbers = itertools.count(1), itertools.count(1)
        self._pods = []
        self._has_slow_pods = self._stalled = False
        self._sized_by_limit_range = self._chance.random() < 0.4

    def history(self):
        chance = self._chance
        rounds = [(self._join(), self._join()), tuple(self._arrive() for _ in range(3))]
        plots = {
            self._burst: 5,
            self._urgent_pod: 4,
            self._slow_pod: 3,
            self._refused_pods: 1,
            self._departures: 2,
            self._new_node: 2,
            self._workload_rollout: 2,
            self._daemon_rollout: 2,
            self._catch_up: 2,
            self._outage: 1,
        }
        while len(rounds) < ROUNDS:
            if steps := chance.choices(list(plots), list(plots.values()))[0]():
                rounds.append(tuple(steps))
        return History(
            self._seed,
            Rules(chance.choice([1500, 2000, 3000]), chance.choice([None, 1.5])),
            watch_delay=chance.choice([0, 0.05, 0.2]),
            daemon_priority=chance.choice([0, 0, ABOVE_ALL]),
            sized_by_limit_range=self._sized_by_limit_range,
            max_unavailable=chance.choice([1, "100%"]),
            rounds=tuple(filter(None, [*rounds, tuple(self._catch_up())])),
        )

    def _burst(self):
        return [self._arrive() for _ in range(self._chance.randint(2, 4))]

    def _urgent_pod(self):
        return [self._arrive(priority=PRIORITIES[-1])]

    def _slow_pod(self):
        slow = self._arrive(slow_volume=True)
        return [slow, self._arrive(cpu=slow.pod.cpu)]

    def _refused_pods(self):
        return [self._arrive(REFUSED_PREFIX, queued=True, slow_volume=False) for _ in range(2)]

    def _departures(self):
        return [self._leave() for _ in range(min(len(self._pods) // 2, self._chance.randint(1, 4)))]

    def _new_node(self):
        return [*self._maybe_stall(), self._join()]

    def _workload_rollout(self):
        size = self._chance.choice([500, 1000])
        leaving = [self._leave() for _ in range(min(len(self._pods), 2))]
        return [step for old in leaving for step in (self._arrive(cpu=size), old)]

    def _daemon_rollout(self):
        cpu = None if self._sized_by_limit_range else self._chance.choice([None, *DAEMON_SIZES])
        steps = [*self._maybe_stall(), RollOut(cpu)]
        return steps + [DELETE_OUTDATED] * self._stalled

    def _catch_up(self):
        steps = [PROVISION] * self._has_slow_pods + [RESUME] * self._stalled
        self._has_slow_pods = self._stalled = False
        return steps

    def _outage(self):
        # Berth stores nothing, so it can learn an admitted size only from a pod that exists.
        if self._stalled and self._sized_by_limit_range:
            return self._catch_up()
        return [KILL_BERTH, *self._chance.choice([list, self._burst, self._departures])(), START_BERTH]

    def _maybe_stall(self):
        if self._stalled or self._chance.random() < 0.3:
            return []
        self._stalled = True
        return [STALL]

    def _join(self):
        return Join(f"n{next(self._node_numbers)}", self._chance.choice([2000, 3000, 4000]))

    def _arrive(self, prefix="", **fixed):
        chance = self._chance
        traits = {
            "cpu": chance.choice([250, 500, 500, 1000, 1000, 1500]),
            "priority": chance.choices(PRIORITIES, [6, 3, 1])[0],
            "queued": chance.random() < 0.35,
            "slow_volume": chance.random() < 0.05,
        } | fixed
        name = f"{prefix}p{next(self._pod_numbers)}"
        self._pods.append(name)
        self._has_slow_pods |= traits["slow_volume"]
        return Arrive(Work(name, limit=traits["cpu"] * chance.choice([1, 1, 2]), **traits))

    def _leave(self):
        return Leave(self._pods.pop(self._chance.randrange(len(self._pods))))
