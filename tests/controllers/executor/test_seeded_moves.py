"""Seeded clusters are drained or consolidated by the command, under a real control plane.

BERTH_MOVE_SEEDS=A-B runs the seeds from A up to B, every variant on some of them, and a kill at each write.
With `-s`, each case prints a line. Odd seeds have the sidecar.
"""

import itertools
import os
import signal
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from random import Random

import orjson
import pytest

from tests.controllers.control import ROLES
from tests.controllers.executor.observer import Observer, app_of, ready_endpoints
from tests.controllers.executor.random_clusters import Scene, random_scene
from tests.controllers.executor.stage import CONTROLLERS as STAGED
from tests.controllers.executor.stage import is_ready
from tests.harness import Berth, HttpError, Proxy, wait_until
from tests.harness.forked import Forked
from tests.harness.objects import namespace
from tests.harness.storage import ZONE, create_storage

SOAK = os.environ.get("BERTH_MOVE_SEEDS")
SEEDS = range(*map(int, (SOAK or "0-3").split("-")))
VARIANTS = ("killed", "autoscaler", "reset")
LIMITS = ((), (), ("--survive", "node"), ("--headroom", "10"), (), ("--max-moves", "3"), ("--at-max",), ())
# nodelifecycle taints a cordoned node, which a spread with `nodeTaintsPolicy: Honor` goes by.
CONTROLLERS = (*STAGED, "endpointslice", "horizontalpodautoscaling", "nodelifecycle")
CONTROLLER_FLAGS = ("--horizontal-pod-autoscaler-sync-period=300ms", "--node-monitor-grace-period=1h")
OWNERS = ("horizontalpodautoscalers", "deployments", "replicasets", "statefulsets", "daemonsets", "services")
NO_STEPS = ("leases", "reviews", "events")  # These writes change no pod and no node.
POD_SECONDS = 0.15  # A pod takes this long to start and to stop, so that a move that doesn't wait shows.


class Site:
    """One control plane for all the cases, since starting its parts costs more than a case does."""

    def __init__(self, plane, stack):
        self.plane, self.api, self.has_sidecar = plane, plane.api, None
        self.moved = Counter()
        self._scheduling, self._serial, self._seen = stack.enter_context(ExitStack()), itertools.count(), {}
        self._policy = plane.write("policy.yaml", "{}")
        token = self._token_with_the_documented_rights()
        self._kubeconfig = plane.write_kubeconfig({"token": token})
        self.observer, self.proxy = Observer(self.api, stack), stack.enter_context(Proxy(plane, token))
        plane.start_controllers(*CONTROLLERS, flags=CONTROLLER_FLAGS)
        plane.start_kubelet(ignore=self._is_busy)

    def _token_with_the_documented_rights(self):
        self.api.apply((ROLES / "host.yaml").read_text())
        role, _ = self.api.apply((ROLES / "make-room.yaml").read_text())
        role["rules"] += [
            {"apiGroups": ["batch"], "resources": ["cronjobs"], "verbs": ["list", "watch"]},
            {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]},
        ]
        self.api.replace(role)
        return self.plane.service_account_token("berth-control", "berth-system")

    def _is_busy(self, pod):
        step = pod["metadata"]["uid"], "deletionTimestamp" in pod["metadata"]
        return time.monotonic() - self._seen.setdefault(step, time.monotonic()) < POD_SECONDS

    def schedule(self, *, sidecar):
        if sidecar != self.has_sidecar:
            self._scheduling.close()
            berth = sidecar and self._scheduling.enter_context(Berth(kubeconfig=self.plane.kubeconfig))
            scheduler = self.plane.start_scheduler(berth.url if berth else None, podMaxBackoffSeconds=1)
            self._scheduling.enter_context(scheduler)
            self.has_sidecar = sidecar

    def new_namespace(self):
        return self.api.create(namespace(f"s{next(self._serial)}"))["metadata"]["name"]

    @contextmanager
    def showing(self, scene):
        try:
            self.api.create_all(scene.nodes)
            is_storage = lambda each: each["kind"].startswith("PersistentVolume")  # noqa: E731
            create_storage(self.api, [*filter(is_storage, scene.objects)])
            self.api.create_all(itertools.filterfalse(is_storage, scene.objects))
            self._make_room(scene)
            yield
        finally:
            self._clear(scene.namespace)

    def _make_room(self, scene):
        """Adds nodes while a pod fits nowhere, as an autoscaler would."""
        zones, since = itertools.cycle("abc"), time.monotonic()

        def is_up():
            nonlocal since
            conditions = (one for pod in self.api.list("pods") for one in pod["status"].get("conditions", ()))
            if not any(each.get("reason") == "Unschedulable" for each in conditions):
                since = time.monotonic()
            elif time.monotonic() - since > 2:
                self.api.create(scene.add_node(next(zones)))
                since = time.monotonic()
            return self.is_settled(scene)

        wait_until(is_up, what=self.layout)

    def is_settled(self, scene):
        """Every app has its pods, each is ready and owned, and every controller has seen that."""
        pods = self.api.list("pods")
        counts = Counter(map(app_of, pods))
        wanted = {name: app.replicas or len(scene.nodes) for name, app in scene.apps.items()}
        if counts != wanted or not all(map(is_ready, pods)):
            return False
        served = ready_endpoints(self.api.list("endpointslices"))
        budgets = self.api.list("poddisruptionbudgets")
        owners = (*self.api.list("deployments"), *self.api.list("statefulsets"))
        return (
            all(served[name] == app.replicas for name, app in scene.apps.items() if app.least_ready)
            and all(each["status"]["currentHealthy"] == counts[each["metadata"]["name"]] for each in budgets)
            and all(each["status"].get("availableReplicas") == each["spec"]["replicas"] for each in owners)
            and all(each["metadata"].get("ownerReferences") for each in pods if app_of(each) != "bare")
        )

    def _clear(self, name):
        """A namespace that is being deleted takes no new pods from a controller that is behind."""
        self.api.delete("namespaces", name)
        self.api.delete("leases", "berth-moves", "kube-system")

        def is_empty():
            for resource in (*OWNERS, "poddisruptionbudgets", "pods", "endpointslices", "nodes"):
                self.api.delete(resource, None, name)
            return not (self.api.list("pods") or self.api.list("endpointslices"))

        wait_until(is_empty, what="the cluster to be empty")

    def layout(self):
        pods = self.api.list("pods")
        return sorted((each["spec"].get("nodeName", "Pending"), each["metadata"]["name"]) for each in pods)

    def start(self, *arguments, kubeconfig=None):
        policy = ("--policy", self._policy) * self.has_sidecar
        return Forked(*arguments, *policy, "--kubeconfig", kubeconfig or self._kubeconfig, "-o", "json")

    def answer(self, *arguments):
        return answer_of(self.start(*arguments))

    def run_until_write(self, number, *arguments):
        """Kills the command as it sends this write. Returns its answer if it made fewer."""
        writes = itertools.count(1)

        def kill(seen):
            is_write = seen.method != "GET" and not any(each in seen.path for each in NO_STEPS)
            if is_due := is_write and next(writes) == number:
                run.kill()
            return is_due

        self.proxy.fail(None, when=kill)
        run = self.start(*arguments, kubeconfig=self.proxy.kubeconfig)
        code = run.wait()
        self.proxy.heal()
        if code != -signal.SIGKILL:
            return answer_of(run)
        self.api.delete("leases", "berth-moves", "kube-system")  # It would expire, but slowly.
        return None


def answer_of(run):
    code = run.wait()
    assert code in (0, 1) and run.out, run.err
    answer = orjson.loads(run.out)
    assert (code, answer["unchecked"]) == (bool(answer["unresolved"]), []), run.err
    return answer | {"log": run.err}


@pytest.fixture(scope="module")
def site(_shared_plane):
    _shared_plane.wipe()
    with ExitStack() as stack:
        stack.callback(_shared_plane.stop_components)
        made = Site(_shared_plane, stack)
        yield made
    print(f"\ncases that moved pods: {dict(made.moved)}")


@contextmanager
def meanwhile(action):
    stopped = threading.Event()

    def repeat():
        while not stopped.wait(0.1):
            with suppress(HttpError):
                action()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def add_autoscaled(scene):
    """Its pods are tiny, so that one more takes no room that a plan counts on."""
    scene.add_deployment("scaled", 3, 1, cpu="1m")
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "scaled"}
    limits = {"scaleTargetRef": target, "minReplicas": 3, "maxReplicas": 3}
    scene.add("autoscaling/v2", "HorizontalPodAutoscaler", "scaled", limits)


def apply(site, scene, variant, command, rng):
    api, name = site.api, scene.namespace
    if variant == "killed":
        runs = (site.run_until_write(number, *command) for number in itertools.count(rng.randint(2, 4), 2))
        return next(filter(None, runs))
    if variant == "reset":
        deployments = [each["metadata"]["name"] for each in scene.objects if each["kind"] == "Deployment"]
        turns = itertools.cycle(deployments)

        def reset():
            app = next(turns)
            api.patch("deployments", app, {"spec": {"replicas": scene.apps[app].replicas}}, name)

        with meanwhile(reset):
            return site.answer(*command)
    if variant == "autoscaler":
        app, count = scene.apps["scaled"], rng.choice((2, 4))

        def scale():
            """With no metrics, the autoscaler still keeps the Deployment within its limits."""
            if app.replicas != count and api.list("pods", labels="app=scaled,!pod-template-hash"):
                limits = {"minReplicas": count, "maxReplicas": count}
                api.patch("horizontalpodautoscalers", "scaled", {"spec": limits}, name)
                app.replicas, app.least_ready, app.most_running = count, min(count, 3), max(count, 3) + 1

        with meanwhile(scale):
            return site.answer(*command)
    return site.answer(*command)


def check_the_end(site, scene, emptied):
    wait_until(lambda: site.is_settled(scene), 30, site.layout)
    assert site.observer.faults(scene.apps) == []
    nodes = site.api.list("nodes")
    assert {each["metadata"]["name"] for each in nodes if each["spec"].get("unschedulable")} == set(emptied)
    assert [pod for node, pod in site.layout() if node in emptied and not pod.startswith("agent")] == []


def app_named(move):
    return move["pod"].partition("/")[2].partition("-")[0]


def cases():
    plain = [(seed, "plain") for seed in SEEDS]
    varied = [(seed, each) for seed in SEEDS[: max(len(SEEDS) // 15, 2)] for each in VARIANTS if SOAK]
    return sorted(plain + varied, key=lambda case: case[0] % 2)


def first_that_is_not_refused(site, commands):
    """Returns the command and its plan. Each one that is refused is applied, and must change nothing."""
    for command in commands:
        plan = site.answer(*command)
        if plan["unresolved"]:
            print(f"\n  refused: {plan['unresolved'][0]['reason']}", end=" ")
            assert site.answer(*command, "--apply")["unresolved"]
        assert not site.observer.changed_anything()
        if not plan["unresolved"]:
            return command, plan
    return None, None


@pytest.mark.parametrize(("seed", "variant"), cases())
def test_a_seeded_cluster_loses_nodes_and_nothing_else(site, seed, variant):
    site.schedule(sidecar=bool(seed % 2))
    began, rng, observer = time.monotonic(), Random(seed), site.observer
    scene, drains = random_scene(site.new_namespace(), seed), seed % 4 < 2
    limit = LIMITS[seed // 4 % len(LIMITS)]
    if variant == "autoscaler":
        add_autoscaled(scene)
    with site.showing(scene):
        before = site.layout()
        busy = sorted({node for node, pod in before if variant != "autoscaler" or pod.startswith("scaled")})
        rng.shuffle(busy)
        choices = [busy[: rng.choice((1, 2, 2))], *([each] for each in busy[:0:-1])]
        commands = [["drain", *each] for each in choices] if drains else [["consolidate", *limit]]
        flags = ["--allow-downtime"] * scene.allow_downtime
        observer.begin()
        command, plan = first_that_is_not_refused(site, [each + flags for each in commands])
        named = "drain" if drains else " ".join(commands[0])
        title = f"\nseed {seed} {variant}, {'sidecar' if site.has_sidecar else 'stock'}, {named}:"
        if plan is None:
            print(title, "every node is refused", end=" ")
            return
        for move in plan["moves"]:
            # A spread can leave no node for a second copy, and the plan must say that beforehand.
            if (app := scene.apps[app_named(move)]).has_spread and not move["surge"]:
                app.least_ready = min(app.least_ready, app.replicas - 1)
        done = apply(site, scene, variant, [*command, "--apply"], rng)
        moved, replans = observer.arrivals().total(), done["log"].count("made again")
        seconds = time.monotonic() - began
        print(
            title, f"{len(plan['moves'])} planned, {moved} moved, {replans} replans, {seconds:.0f} s", end=" "
        )
        with explained(before, scene, plan, done):
            assert done["unresolved"] == []
            if drains:
                check_the_end(site, scene, set(command) & set(busy))
                assert variant == "autoscaler" or observer.moved_twice() == []
            else:
                cordoned = {each["node"] for each in done["kept"] if "empty already" in each["reason"]}
                check_the_end(site, scene, {*done["remove"], *cordoned})
                if "--max-moves" in limit:
                    assert moved <= int(limit[1])
                elif variant != "autoscaler":  # The cluster changes under that one's last plan.
                    again = site.answer(*command)
                    assert (again["remove"], again["moves"]) == ([], [])
            if site.has_sidecar and variant in ("plain", "reset"):
                assert observer.arrivals() == observer.promised()
                assert (
                    not Counter((app_named(each), each["to"]) for each in plan["moves"]) - observer.arrivals()
                )
        site.moved[variant] += bool(moved)


@contextmanager
def explained(before, scene, plan, done):
    """The scheduler breaks ties at random, so a seed alone doesn't say where the pods were."""
    try:
        yield
    except AssertionError as error:
        moves = [" ".join(map(str, each.values())) for each in plan["moves"]]
        error.add_note("\n".join(map(str, (before, scene.apps, *moves, done["log"], done["unresolved"]))))
        raise


def small_scene(name):
    scene = Scene(name)
    scene.add_node("a")
    scene.add_deployment("lone", 1, 1, cpu="1", nodeSelector={ZONE: "a"})
    scene.add_budget("lone", minAvailable=1)
    scene.add_stateful_set("store", "ab", cpu="1")
    scene.add_budget("store", maxUnavailable=1)
    scene.add_node("b", cpu=1)
    return scene


@pytest.mark.skipif(not SOAK, reason="`make soak` runs it")
@pytest.mark.parametrize("sidecar", [True, False])
def test_a_rerun_finishes_a_drain_that_is_killed_at_each_write(site, sidecar):
    site.schedule(sidecar=sidecar)
    for number in itertools.count(2):
        scene = small_scene(site.new_namespace())
        with site.showing(scene):
            site.api.create(scene.add_node("a"))
            name = scene.nodes[0]["metadata"]["name"]
            site.observer.begin()
            ended = site.run_until_write(number, "drain", name, "--apply")
            done = ended or site.answer("drain", name, "--apply")
            print(f"\nsidecar {sidecar}: {'ended before' if ended else 'killed at'} write {number}", end=" ")
            assert done["unresolved"] == [], done["log"]
            check_the_end(site, scene, [name])
            assert site.observer.arrivals().total() == 2
        if ended:
            break
    assert number > 6  # It writes a cordon, a mark and an eviction for each pod, and the cordon's end.
