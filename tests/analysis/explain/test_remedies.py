"""Remedies hold when a user acts on them, and come from the rules and not from their wording."""

import copy
import json
import re
from collections import Counter

import pytest
from msgspec.structs import replace

from extender.analysis.explain import preemptors, whole_workload
from extender.analysis.explain.explanation import explain
from extender.analysis.explain.pending import pending
from extender.disruption.preemption import find_preemption
from extender.model.pod import SYSTEM_CRITICAL
from extender.queueing import gangs, pods_ahead
from extender.scheduling import evaluator, registry, rule, rule_sets
from extender.scheduling.changes import with_constraints
from extender.scheduling.rule import Obstacle, Remedy, Rule
from extender.state.daemonsets import reservations
from extender.state.placeholders import Placeholder, PlaceholderCause
from extender_core.fit import SharedLimit
from extender_core.offer import Reason
from tests.analysis.explain.random_clusters import REQUIRED, Generator
from tests.analysis.explain.test_pending import only, remedies, replicas
from tests.cli.commands import daemon_pod, pod_term, required, spread
from tests.disruption.clusters import budget, owner, replica, waiting_on, with_owners, worker
from tests.harness import storage
from tests.harness.objects import container, daemon_set, deployment, node, pod, stored, taint
from tests.harness.storage import HOST, ZONE, mounts
from tests.world import World

WAIT = "Wait: it could preempt pods of a lower priority."


def static_pod(on, cpu):
    mirror = {"kubernetes.io/config.mirror": "x"}
    return pod(f"static-{on}", node=on, cpu=cpu, annotations=mirror, owner=owner(on, "Node", "v1"))


def crowded(generator, priorities=(0,)):
    nodes = generator.nodes(4)
    placed = [generator.placed_pod(f"placed-{n}", nodes) for n in range(14)]
    for each in placed:
        each["spec"]["priority"] = generator.choice(priorities)
        if generator.chance(0.8):
            reference = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "controller": True}
            name = each["metadata"]["name"]
            each["metadata"]["ownerReferences"] = [reference | {"name": name, "uid": name}]
    statics = [static_pod(each["metadata"]["name"], "1") for each in nodes if generator.chance(0.5)]
    logs = daemon_set("logs", cpu="300m", ports=[53], tolerations=[{"operator": "Exists"}])
    return [*generator.namespaces(), *nodes, *placed, *statics, logs]


def millicores(amount):
    return int(amount[:-1]) if amount.endswith("m") else round(float(amount) * 1000)


class User:
    """Reads a remedy, and edits the objects as it says."""

    def __init__(self, cluster, manifest, policy, remedy):
        self.cluster, self.manifest, self.policy = copy.deepcopy((cluster, manifest, policy))
        self.template = self.manifest["spec"].get("template", self.manifest)
        self.spec, self.flags, self.done = self.template["spec"], [], []
        [self.container] = self.spec["containers"]
        text = re.sub(r"(\. It then fits on \S+|\. Its old pods .*)?\.$", "", remedy)
        for change in text.split("; "):
            self.done.append(self.make(change[0].lower() + change[1:]))

    def make(self, change):
        def node_spec(name):
            return next(each["spec"] for each in self.cluster if each["metadata"]["name"] == name)

        match change.split():
            case ["add", "a", "node", "like", name]:
                self.flags += ["--add", f"{name}=1"]
                return "node"
            case ["add", "a", "node", "like", name, "but", "labelled", labels]:
                [like] = [each for each in self.cluster if each["metadata"]["name"] == name.rstrip(",")]
                labels = like["metadata"]["labels"] | dict(each.split("=") for each in labels.split(","))
                metadata = {"name": "added", "labels": labels | {HOST: "added"}}
                taints = [
                    each for each in like["spec"].get("taints", ()) if "kubernetes.io" not in each["key"]
                ]
                self.cluster.append(like | {"metadata": metadata, "spec": {"taints": taints}})
                return "labelled node"
            case ["set", "nodeTaintsPolicy:", policy, *_]:
                for each in self.spec["topologySpreadConstraints"]:
                    each["nodeTaintsPolicy"] = policy
                return "honor"
            case ["add", count, "nodes", "like", name]:
                self.flags += ["--add", f"{name}={count}"]
                return "nodes"
            case ["set", "its", "maxUnavailable", "to", most]:
                self.manifest["spec"]["strategy"] = {"rollingUpdate": {"maxUnavailable": int(most)}}
                return "strategy"
            case ["set", "its", "strategy", "to", "Recreate,", *_]:
                self.manifest["spec"]["strategy"] = {"type": "Recreate"}
                return "strategy"
            case ["raise", entry, "in", "ResourceQuota", _, "by", amount]:
                [hard] = [each["spec"]["hard"] for each in self.cluster if each["kind"] == "ResourceQuota"]
                hard[entry] = f"{millicores(hard[entry]) + millicores(amount)}m"
                return "quota"
            case ["give", "its", "split", *_]:
                del self.template["metadata"]["annotations"]
                return "split"
            case ["create", "StorageClass", name, *_]:
                self.cluster.append(storage.storage_class(name.rstrip(",")))
                return "class"
            case ["uncordon", name]:
                node_spec(name)["unschedulable"] = False
                return "uncordon"
            case ["get", name, "working,", *_, key]:
                node_spec(name)["taints"] = [each for each in node_spec(name)["taints"] if each["key"] != key]
                return "repair"
            case ["add", "a", "toleration", "for", shown]:
                key, value, effect = re.split("[=:]", shown)
                self.spec.setdefault("tolerations", []).append({"key": key, "value": value, "effect": effect})
                return "toleration"
            case ["lower", "its", resource, *fields, "to", amount]:
                for field in {"request", "limit"}.intersection(fields):
                    self.container["resources"][f"{field}s"][resource] = amount
                return f"lower {fields[0]}"
            case ["free" | "remove", *_]:
                names = re.findall(r"\w+/(placed-\d+|static-\w+)", change)
                self.cluster = [each for each in self.cluster if each["metadata"]["name"] not in names]
                return "removal"
            case ["change", "or", "drop", "its", "host", *_]:
                del self.container["ports"]
                return "ports"
            case ["correct", "or", "drop", label, "in", "its", "node", "selector"]:
                del self.spec["nodeSelector"][label.partition("=")[0]]
                return "selector"
            case ["let", "its", "topology", "spread", when]:
                for each in self.spec["topologySpreadConstraints"]:
                    each["whenUnsatisfiable"] = when
                    each.pop("minDomains", None)
                return "spread"
            case ["create", "claim", name] | ["move", "the", "data", "of", "claim", name, *_]:
                pair = storage.bound_pair(name)
                new = [(each["kind"], each["metadata"]["name"]) for each in pair]
                self.cluster = [
                    each for each in self.cluster if (each["kind"], each["metadata"]["name"]) not in new
                ]
                self.cluster += pair
                return "volume"
            case ["raise", "the", "max", "of", "queue", queue, "by", amount, *_]:
                most = self.policy["queues"][queue]["max"]
                most["cpu"] = f"{millicores(most['cpu']) + millicores(amount)}m"
                return "queue"
        kind = {
            "correct or drop its required node affinity": "nodeAffinity",
            "make its pod affinity preferred": "podAffinity",
            "make its anti-affinity preferred": "podAntiAffinity",
        }[change]
        del self.spec["affinity"][kind][REQUIRED]
        return kind


def test_every_remedy_holds_when_simulate_plays_it(berth):
    made = Counter()
    for seed in range(60):
        generator = Generator(seed)
        cluster, manifest = crowded(generator), generator.new_pod("new")
        cpu = generator.choice([500, 1500, 2800])
        main = container(cpu=f"{cpu}m", limits={"cpu": f"{2 * cpu}m"}, ports=[53] * generator.chance(0.2))
        manifest["spec"] |= {"containers": [main], "initContainers": [], "hostNetwork": False}
        if generator.chance(0.2):
            cluster += storage.bound_pair("far", storage.among(HOST, "n0"))
            manifest["metadata"]["namespace"] = "default"
            manifest["spec"]["volumes"] = mounts(generator.choice(["far", "absent"]))
        policy = generator.some(
            queues=(0.25, {"root": {"max": {"cpu": "8000m"}}}), limitRatios=(0.25, {"cpu": 1.2})
        )
        for remedy in remedies(berth, cluster, manifest, policy=policy):
            user = User(cluster, manifest, policy, remedy)
            files = {"cluster": user.cluster, "manifest": user.manifest, "policy": user.policy}
            placed = berth.json("simulate", *user.flags, **files)["placements"]
            assert any(each["pod"].endswith("/new") for each in placed), (seed, remedy)
            made.update(user.done)
    assert len(made) >= 12, made
    assert min(made["node"], made["removal"], made["lower request"], made["volume"]) >= 5, made


def troubled_release(generator):
    """Returns a cluster with a workload's old pods, and a release of it that may not fit."""
    count, old = generator.choice([2, 4, 6]), {"cpu": generator.choice(["500m", "1500m"])}
    new, cluster = (
        {"cpu": generator.choice(["500m", "2", "3"])},
        [node(f"n{n}", labels={ZONE: f"z{n}"}) for n in range(3)],
    )
    match generator.choice(["cpu", "apart", "quota", "split", "class", "spread"]):
        case "cpu":
            cluster += [pod(f"placed-{n}", cpu="2", node=f"n{n}") for n in range(3)]
        case "apart":
            old["affinity"] = new["affinity"] = required("podAntiAffinity", pod_term(HOST, app="web"))
        case "quota":
            used = {"requests.cpu": f"{min(count, 3) * millicores(old['cpu'])}m"}
            quota = {
                "apiVersion": "v1",
                "kind": "ResourceQuota",
                "metadata": {"name": "team", "namespace": "default"},
            }
            cluster.append(quota | {"spec": {"hard": dict(used)}, "status": {"used": used}})
        case "split":
            split = {"label": ZONE, "pools": {"z0": {"weight": 1, "maxReplicas": 0}}}
            new["annotations"] = {"berth.internal/split": json.dumps(split)}
        case "class":
            cluster += [storage.storage_class("other"), storage.claim("data", "gone")]
            new |= {"volumes": mounts("data"), "cpu": "100m"}
        case "spread":
            cluster.append(node("kept", labels={ZONE: "z3"}, taints=[taint("team", value="a")]))
            new["topologySpreadConstraints"] = [spread(ZONE, app="web")]
    for n, each in enumerate(replicas("web", min(count, 3), **old)):
        ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        cluster.append(each | {"spec": each["spec"] | {"nodeName": f"n{n}"}, "status": ready})
    return cluster, deployment("web", replicas=count, **new)


def test_a_remedy_holds_through_the_rollout_or_says_that_it_is_not_enough(berth):
    made = Counter()
    for seed in range(45):
        cluster, manifest = troubled_release(Generator(seed))
        for remedy in remedies(berth, cluster, manifest, policy={}):
            changes, is_partial, _ = remedy.partition(" That is not enough")
            if "default/web-" in remedy or "a volume that" in remedy:
                continue
            user = User(cluster, manifest, {}, changes)
            files = {"cluster": user.cluster, "manifest": user.manifest, "policy": user.policy}
            stranded = berth.json("simulate", *user.flags, **files)["stranded"]
            assert bool(stranded) == bool(is_partial), (seed, remedy)
            made.update(["partial"] if is_partial else user.done)
    assert made.keys() >= {"quota", "split", "class", "strategy", "honor", "nodes", "partial"}, made


def test_rollouts_cost_no_more_for_more_workloads(monkeypatch):
    plays, playing = [], whole_workload.playing
    monkeypatch.setattr(whole_workload, "playing", lambda *given: plays.append(1) or playing(*given))
    monkeypatch.setattr(whole_workload, "MOST_PLACEMENTS", 100)
    pods = [each for n in range(100) for each in replicas(f"web{n}", 2, cpu=f"{4001 + n}m")]
    groups = pending(World(node("n1"), node("n2"), *pods).cluster)
    assert 0 < len(plays) <= 50
    assert [whole_workload.UNTRIED in groups[at].remedy for at in (0, -1)] == [False, True]


@pytest.mark.parametrize(
    ("options", "first"),
    [
        ({"cpu": "500"}, "Write its cpu as 500m"),
        ({"cpu": "64"}, "Lower its cpu request"),
        ({"nodeSelector": {"pool": "genral"}}, "Correct pool=genral, which no node has, to pool=general."),
        ({"nodeSelector": {"Pool": "general"}}, "Correct Pool=general, which no node has, to pool=general."),
        ({"nodeSelector": {"pool": "gpu"}}, "Add a node like n1, but labelled pool=gpu."),
        ({"nodeSelector": {ZONE: "eu-1b"}}, f"Add a node like n1, but labelled {ZONE}=eu-1b."),
        ({"nodeSelector": {"pool": "db"}}, "Add a toleration for db:NoSchedule."),
    ],
)
def test_the_first_remedy_keeps_to_what_the_pod_meant(options, first, berth):
    cluster = [node("n1", labels={"pool": "cpu", ZONE: "eu-1a"}), node("n2", labels={"pool": "general"})]
    cluster.append(node("n3", labels={"pool": "db"}, taints=["db"]))
    assert only(berth, [*cluster, pod(**options)])["remedy"].startswith(first)


def test_memory_in_thousandths_of_a_byte_gets_a_note(berth):
    for memory, is_noted in (("512m", True), ("512Mi", False)):
        notes = berth.json("explain", cluster=[node()], manifest=pod(memory=memory))["notes"]
        assert ("write 512Mi" in str(notes)) == is_noted


@pytest.mark.parametrize(("static", "helps"), [("1", True), ("2", False)])
def test_a_new_node_has_the_static_pods_of_the_one_that_it_is_like(static, helps, berth):
    files = {"cluster": [node("n1"), static_pod("n1", static), pod("old", cpu="2", node="n1")]}
    files["manifest"] = pod(cpu="3")
    assert ("Add a node like n1." in berth.json("explain", **files)["remedies"]) == helps
    assert (berth.json("simulate", "--add", "n1=1", **files)["stranded"] == []) == helps


def waiting_pods(generator, count, priorities=(0,)):
    made = [generator.new_pod(f"waiting-{n}") for n in range(count)]
    return [each | {"spec": each["spec"] | {"priority": generator.choice(priorities)}} for each in made]


def test_pending_finds_a_preemption_just_when_explain_does():
    found = Counter()
    for seed in range(12):
        generator = Generator(seed)
        cluster = World(*crowded(generator, (0, 5, 10)), *waiting_pods(generator, 25, (0, 5, 10, 20))).cluster
        for group in pending(cluster):
            answer = explain(cluster, group.pods[0])
            assert (group.remedy == WAIT) == bool(answer.preemption), (seed, group.workload)
            assert answer.remedies[:1] in ([], [group.remedy])
            found[bool(answer.preemption)] += 1
    assert min(found[True], found[False]) >= 20, found


def test_pending_finds_the_one_node_with_a_large_enough_victim(berth):
    cluster = [node(f"n{n}") for n in range(9)] + [pod("urgent", cpu="3", priority=10)]
    for n in range(9):
        low = 3 if n == 7 else 1
        cluster.append(pod(f"low-{n}", cpu=f"{low}", node=f"n{n}", priority=low))
        cluster.append(pod(f"high-{n}", cpu=f"{4 - low}", node=f"n{n}", priority=20))
    assert berth.json("explain", "urgent", cluster=cluster)["preemption"]["node"] == "n7"
    assert only(berth, cluster)["remedy"] == WAIT


@pytest.mark.parametrize("room", ["reserved", "its own", "kept for a move"])
def test_pending_finds_victims_on_a_late_node_whose_kept_room_gives_way(room):
    agent, db = stored(daemon_set(ports=[80])), {"app": "db"}
    objects = [node(f"n{n}") for n in range(9)]
    for n in range(9):
        rank = 0 if n == 8 else SYSTEM_CRITICAL
        owned = {"owner": agent} if room == "reserved" else {}
        objects.append(pod(f"holder-{n}", node=f"n{n}", priority=rank, ports=[80], **owned))
    objects += [agent] if room == "reserved" else []
    status = {"nominatedNodeName": "n8"} if room == "its own" else None
    apart = required("podAntiAffinity", pod_term(HOST, **db))
    rank = SYSTEM_CRITICAL if room == "reserved" else 10
    objects.append(pod("urgent", priority=rank, ports=[80], labels=db, affinity=apart, status=status))
    cluster = World(*objects).cluster
    urgent = cluster.pod_named("default", "urgent")
    if room == "kept for a move":
        moved = replace(urgent, uid="moved", name="moved")
        cluster.placeholders.add(Placeholder(moved, "n8", PlaceholderCause.PLANNED_MOVE, replaces="other"))
    assert find_preemption(cluster, urgent).node == "n8"
    assert [group.remedy for group in pending(cluster)] == [WAIT]


def test_pending_tries_few_of_the_nodes_that_no_victims_could_open(monkeypatch):
    tried = {}

    def count_nodes(cluster, pod, offer, most):
        tried[pod.name] = tried.get(pod.name, 0) + len(offer)

    monkeypatch.setattr(preemptors, "find_preemption", count_nodes)
    agent = stored(daemon_set(cpu="500m"), annotations={"deprecated.daemonset.template.generation": "1"})
    current = {"pod-template-generation": "1"}
    objects = [agent, *(node(f"n{n}", labels={"zone": "a"}) for n in range(20))]
    objects += [pod(f"agent-{n}", cpu="500m", node=f"n{n}", owner=agent, labels=current) for n in range(20)]
    objects += [pod(f"low-{n}", cpu="1", node=f"n{n}", labels={"app": "low"}) for n in range(20)]
    objects += [pod(f"db-{n}", cpu="2", node=f"n{n}", priority=9, labels={"app": "db"}) for n in range(20)]
    by_rack = pod_term("rack", app="low") | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    objects += [
        pod("large", cpu="2001m", priority=5),
        pod("in-reserved-room", cpu="1501m", priority=5),
        pod("apart", priority=5, affinity=required("podAntiAffinity", pod_term(HOST, app="db"))),
        pod("far-apart", priority=5, affinity=required("podAntiAffinity", pod_term("zone", app="low"))),
        pod("lonely", priority=5, affinity=required("podAffinity", pod_term(HOST, app="none"))),
        pod("by-rack", priority=5, topologySpreadConstraints=[by_rack]),
    ]
    assert (len(pending(World(*objects).cluster)), tried) == (6, {"apart": 8})


def test_a_report_stops_playing_once_its_searches_for_victims_have_used_the_allowance(monkeypatch):
    objects = [node(f"n{n}", labels={"disk": "fast"}) for n in range(3)]
    objects += [pod(f"low-{n}", cpu="4", node=f"n{n}") for n in range(2)]
    cluster = World(*objects, *replicas("web", 3, cpu="3", priority=5, nodeSelector={"disk": "fats"})).cluster
    assert whole_workload.UNTRIED not in pending(cluster)[0].remedy
    monkeypatch.setattr(whole_workload, "_NODES_PER_PLACEMENT", 3 / whole_workload.MOST_PLACEMENTS)
    assert whole_workload.UNTRIED in pending(cluster)[0].remedy


PROTECTED = [pod("bare", cpu="1", node="n1"), replica("critical", "n1", priority=2_000_000_000)]


def test_a_remedy_names_the_pod_that_make_room_would_move(berth):
    cluster = with_owners([worker("n1"), node("n2"), *PROTECTED, replica("web", "n1", "2")])
    assert "Free 1 cpu on n1 (removing default/web would do)." in remedies(
        berth, cluster, pod(cpu="1", nodeSelector={"role": "worker"})
    )
    cluster += waiting_on("n1")
    assert "default/agent --allow-downtime` plans a move with downtime" in only(berth, cluster)["remedy"]
    siblings = replica("web", "n1", "2"), replica("web-2", "n2", "2")
    cluster = with_owners([worker("n1"), node("n2"), *PROTECTED, *siblings, *waiting_on("n1")])
    assert [each["pod"] for each in berth.json("make-room", cluster=cluster)["moves"]] == ["default/web"]
    assert only(berth, cluster)["remedy"] == (
        "Free 1 cpu on n1 (removing default/web would do). `berth make-room default/agent` plans a safe move."
    )


@pytest.mark.parametrize(
    "others",
    [[node("n2"), pod("other", cpu="2", node="n1")], [replica("web", "n1", "2")]],
    ids=["no pod may move", "a pod has nowhere to go"],
)
def test_no_safe_move_is_promised_where_make_room_plans_none(others, berth):
    cluster = with_owners([worker("n1"), *PROTECTED, *others, *waiting_on("n1", cpu="500m")])
    assert berth.json("make-room", cluster=cluster)["moves"] == []
    said = str(
        [only(berth, cluster)["remedy"], berth.json("explain", "ds/agent", cluster=cluster)["remedies"]]
    )
    assert not re.search("safe move|default/(bare|critical|other)", said)


@pytest.mark.parametrize(("allowed", "is_named"), [(1, True), (0, False)])
def test_a_pod_that_is_in_the_way_from_another_node_is_named_if_it_may_go(allowed, is_named, berth):
    cluster = [node(name, labels={ZONE: "a"}) for name in ("n1", "n2")]
    cluster += [replica("db", "n2", "4"), budget("db", allowed)]
    apart = pod(
        cpu="1", affinity=required("podAntiAffinity", pod_term(ZONE, app="db")), nodeSelector={HOST: "n1"}
    )
    assert ("Remove default/db from n2. It then fits on n1." in remedies(berth, cluster, apart)) == is_named


def reword(monkeypatch, words):
    """Replaces the text of every Reason and every Obstacle."""

    def reason(name, text, *rest, **named):
        return Reason(name, words(text), *rest, **named)

    def obstacle(cls, name, text, detail="", *rest, **named):
        return new(cls, name, words(text), words(detail), *rest, **named)

    new = Obstacle.__new__
    monkeypatch.setattr(Obstacle, "__new__", staticmethod(obstacle))
    monkeypatch.setattr(rule, "_reason", reason)
    for module in (reservations, gangs, pods_ahead):
        monkeypatch.setattr(module, "Reason", reason)


@pytest.mark.parametrize("words", [lambda text: "no", lambda text: text[::-1]], ids=["alike", "reversed"])
def test_rewording_every_refusal_changes_no_cause_remedy_or_group(words, berth, monkeypatch):
    generator, db, logs = Generator(3), owner("db", "StatefulSet"), stored(daemon_set("big", cpu="7"))
    cluster = [*crowded(generator), *waiting_pods(generator, 25), logs, daemon_pod(logs, "n0", bound=False)]
    cluster += [
        storage.storage_class("slow", waits=False),
        *storage.bound_pair("far", storage.among(ZONE, "z")),
    ]
    for n, its_class in enumerate(["gone", "gone", "slow"]):
        cluster += [
            pod(f"db-{n}", owner=db, volumes=mounts(f"data-db-{n}")),
            storage.claim(f"data-db-{n}", its_class),
        ]
    cluster += [pod("far", volumes=mounts("far")), pod("claimless", volumes=mounts("absent"))]
    cluster += [pod("queued", cpu="2", annotations={"yunikorn.apache.org/queue": "root.batch"})]
    cluster += [node("kept", taints=["team"]), pod("intolerant", nodeSelector={HOST: "kept"})]
    files = {"cluster": cluster, "policy": {"queues": {"root.batch": {"max": {"cpu": 1}}}}}

    def answers():
        items = berth.json("pending", **files)["items"]
        explained = [berth.json("explain", each["pods"][0], **files) for each in items[::2]]
        behaviour = [(each["pods"], each["rule"], each["remedy"]) for each in items]
        for each in explained:
            groups = [(one["rule"], [node["name"] for node in one["nodes"]]) for one in each["reasons"]]
            behaviour.append((each["cause"]["rule"], each["remedies"], groups))
        return behaviour, [each["reason"] for each in items]

    before, reasons = answers()
    reword(monkeypatch, words)
    after, reworded = answers()
    assert after == before
    assert sum(map(str.__ne__, reasons, reworded)) >= 15
    assert ["default/db-0", "default/db-1"] in [each[0] for each in before]
    for remedy in (
        "Create StorageClass gone",
        "Create claim absent",
        "aise the max",
        "ove the data",
        "toleration",
    ):
        assert remedy in str(before)


class NoBlanketTolerations(Rule):
    """A whole rule, as a new file would hold it."""

    name = "blanket_toleration"

    def checks(self, cycle):
        for each in cycle.pod.constraints.tolerations:
            if not each.key:
                yield SharedLimit(self.reason("it tolerates every taint", "keyless", each))

    def remedies(self, cycle, node, obstacle):
        kept = tuple(each for each in cycle.pod.constraints.tolerations if each != obstacle.subject)
        text = "drop its toleration that has no key"
        yield Remedy(self.name, text, 1, lambda pod: with_constraints(pod, tolerations=kept))


def test_a_rule_in_one_file_brings_its_own_remedy(berth, monkeypatch):
    rules = [*registry.RULES, NoBlanketTolerations()]
    for module in (registry, evaluator, rule_sets):
        monkeypatch.setattr(module, "RULES", rules)
    item = only(berth, [node("n1", taints=["team"]), pod(tolerations=[{"operator": "Exists"}])])
    assert (item["rule"], item["reason"]) == ("blanket_toleration", "it tolerates every taint")
    assert item["remedy"] == (
        "Drop its toleration that has no key; add a toleration for team:NoSchedule. It then fits on n1."
    )
