"""Random slices, classes and claims, with the real kube-scheduler as the judge.

BERTH_DEVICE_SEEDS=N runs N seeds, and as many again with the features that are off before Kubernetes 1.36.
"""

import os
from random import Random

import pytest

from tests.harness import wait_until
from tests.harness.devices import (
    DRIVER,
    EVERY_API,
    GATES,
    attribute,
    claim,
    claim_template,
    device,
    device_class,
    exactly,
    from_claims,
    from_templates,
    resource_slice,
)
from tests.harness.objects import namespace, node, pod

SEEDS = int(os.environ.get("BERTH_DEVICE_SEEDS", "0"))
MEMORY = f"device.capacity['{DRIVER}'].memory"
SELECTORS = [
    f"{attribute('model')} == 'a'",
    f"{attribute('model')}.upperAscii().matches('^B')",
    f"{attribute('root')} < 1",
    f"{MEMORY}.compareTo(quantity('40Gi')) > 0",
    f"{attribute('firmware')}.isGreaterThan(semver('1.2.0-rc.1'))",
    f"has({attribute('rare')})",
]
FAILING = f"{attribute('rare')} == true"  # Some devices lack this attribute.
GPU = "example.com/gpu"


def random_device(random, number, gated, minor):
    attributes = {"model": random.choice("aab"), "root": random.randrange(2)}
    attributes["firmware"] = {"version": random.choice(["1.1.9", "1.2.0", "1.10.0"])}
    attributes |= {"rare": True} if random.random() < 0.8 else {}
    made = device(f"gpu-{number}", attributes, random.choice(["40Gi", "80Gi"]))
    if gated and random.random() < 0.2:
        made["taints"] = [{"key": "ill", "effect": random.choice(["NoSchedule", "NoExecute"])}]
    if gated and minor >= 35 and random.random() < 0.25:
        policy = random.choice(
            [
                None,
                {"default": "10Gi", "validRange": {"min": "10Gi", "step": "10Gi"}},
                {"default": "20Gi", "validValues": ["20Gi", "40Gi"]},
            ]
        )
        made["allowMultipleAllocations"] = True
        made["capacity"]["memory"]["requestPolicy"] = policy
    return made


def random_cluster(random, gated, minor):
    objects = [device_class(**{"extendedResourceName": GPU} if gated else {})]
    objects += [device_class("large", f"device.driver == '{DRIVER}'", SELECTORS[3])]
    objects += [device_class("nic", "device.driver == 'nic.example.com'")]
    zone = {
        "nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["z1"]}]}]
    }
    reach = random.choice([{"allNodes": True}, {"nodeSelector": zone}])
    objects += [resource_slice(None, 4, pool="fabric", driver="nic.example.com", **reach)]
    for number in range(6):
        name, size = f"n{number}", random.choice([0, 2, 3, 4, 4, 5])
        plugin = {GPU: 2} if gated and not size else {}
        objects.append(node(name, pods=8, labels={"zone": f"z{number % 2}"}, resources=plugin))
        devices = [random_device(random, each, gated, minor) for each in range(size)]
        if random.random() < 0.3:
            objects.append(resource_slice(name, 6, name=f"{name}-outdated"))
        if gated and size and random.random() < 0.5:
            for each in (each for each in devices if "allowMultipleAllocations" not in each):
                counters = {"cores": {"value": str(random.randint(1, 3))}}
                each["consumesCounters"] = [{"counterSet": "card", "counters": counters}]
            shared = {"sharedCounters": [{"name": "card", "counters": {"cores": {"value": "5"}}}]}
            if minor < 35:
                objects.append(resource_slice(name, devices, generation=2, **shared))
            else:
                objects.append(resource_slice(name, devices, generation=2, slices=2))
                objects.append(
                    resource_slice(name, [], name=f"{name}-card", generation=2, slices=2, **shared)
                )
        elif size:
            objects.append(resource_slice(name, devices, generation=2))
    return objects


def random_claim(random, name, gated, minor, *, make, may_fail):
    def request(*, alone):
        if random.random() < 0.12:
            return exactly(random.randint(1, 2), of="nic")
        selectors = random.sample(SELECTORS, random.choice([0, 0, 1, 1, 2]))
        selectors += [FAILING] if may_fail and random.random() < 0.08 else []
        fields = {"adminAccess": True} if alone and random.random() < 0.1 else {}
        if gated and random.random() < 0.4:
            fields["tolerations"] = [{"key": "ill", "operator": "Exists"}]
        if gated and minor >= 35 and random.random() < 0.4:
            fields["capacity"] = {"requests": {"memory": random.choice(["15Gi", "30Gi", "50Gi"])}}
        count = random.choice([1, 1, 1, 2, 2, 3, "All"])
        return exactly(count, *selectors, of=random.choice([DRIVER, DRIVER, "large"]), **fields)

    requests = [
        [request(alone=False), request(alone=False)] if random.random() < 0.2 else request(alone=True)
        for _ in range(random.choice([1, 1, 2]))
    ]
    for later in (each[1] for each in requests if isinstance(each, list) and minor < 36):
        # kube-scheduler mistakes `All` there, and Berth says that it can't tell.
        later |= {"allocationMode": "ExactCount", "count": later.get("count", 2)}
    constraints = []
    if random.random() < 0.35 and (may_fail or "All" not in str(requests)):
        sort = (
            random.choice(["matchAttribute", "distinctAttribute"])
            if gated and minor >= 35
            else "matchAttribute"
        )
        # kube-scheduler remembers only one value for each request.
        if any(
            each.get("count") != 1 for one in requests for each in (one if isinstance(one, list) else [one])
        ):
            sort = "matchAttribute"
        constraints = [{sort: f"{DRIVER}/{random.choice(['root', 'model', 'rare'])}"}]
        constraints[0] |= {"requests": ["r0"]} if random.random() < 0.3 else {}
    return make(name, *requests, constraints=constraints, namespace="lab")


def outcomes(api, prefix):
    """By name, each pod's node, or False once it has been refused, or else None."""
    return {
        each["metadata"]["name"]: each["spec"].get("nodeName")
        or (False if each["status"].get("conditions") else None)
        for each in api.list("pods", "lab")
        if each["metadata"]["name"].startswith(prefix)
    }


def expect_bound(api, name, answer, template):
    """A pod may be refused at first, while kube-scheduler has yet to see that devices are free."""
    wait_until(
        lambda: sum(map(bool, outcomes(api, name).values())) == answer["replicas"],
        timeout=15,
        what=lambda: (
            f"{answer['nodes']} for {template['spec']}, and got {outcomes(api, name)}"
            f" {[each['status'].get('conditions') for each in api.list('pods', 'lab')][-1]}"
        ),
    )


def compare(plane, recorder, berth, seed, *, gated):
    if plane.minor_version < 34:
        pytest.skip("Dynamic Resource Allocation is stable from Kubernetes 1.34")
    api, random, flags = plane.api, Random(seed), [GATES] if gated else []
    minor = plane.minor_version
    api.create(namespace("lab", {"resource.kubernetes.io/admin-access": "true"}))
    api.create_all(random_cluster(random, gated, minor))
    plane.start_controllers("resourceclaim-controller", flags=flags)
    scheduler = plane.start_scheduler(flags=flags)

    def snapshot():
        return "--snapshot", berth.write(
            "saved.json", berth.run("snapshot", "--kubeconfig", plane.kubeconfig).out
        )

    for number in range(5):
        name = f"fill{number}"
        template = api.create(random_claim(random, name, gated, minor, make=claim_template, may_fail=False))
        asks = {"namespace": "lab", "resourceClaims": from_templates(name)}
        if gated and number == 2:
            asks = {"namespace": "lab", "limits": {GPU: random.choice("12")}}
        answer = berth.json("capacity", *snapshot(), manifest=pod(name, **asks))
        api.create_all([pod(f"{name}-{each}", **asks) for each in range(answer["replicas"] + 2)])
        wait_until(lambda name=name: None not in outcomes(api, name).values(), what="each pod to be tried")
        if answer["exact"]:
            expect_bound(api, name, answer, template)
        found = outcomes(api, name)
        # The waiting pods go first, or they would take the devices that the others leave.
        for each in sorted(sorted(found), key=lambda each, found=found: bool(found[each]))[:-1]:
            api.delete("pods", each, "lab")

        def is_settled():
            pods = {each["metadata"]["uid"] for each in api.list("pods", "lab")}
            claims = [each for each in api.list("resourceclaims", "lab") if each["status"].get("allocation")]
            orphans = [
                each["metadata"]
                for each in claims
                if each["metadata"]["ownerReferences"][0]["uid"] not in pods
            ]
            # This is the garbage collector's work, which a claim for extended resources waits for.
            for each in orphans:
                api.delete("resourceclaims", each["name"], "lab")
            return not orphans

        if not any(found.values()):
            api.delete("pods", max(found), "lab")
        wait_until(is_settled, what="devices to be freed")

    scheduler.kill()
    asked = {}
    for number in range(40):
        names = [f"ask{number}-{each}" for each in range(random.choice([1, 1, 1, 2]))]
        asked[f"ask{number}"] = [
            random_claim(random, each, gated, minor, make=claim, may_fail=True) for each in names
        ]
        api.create_all(asked[f"ask{number}"])
        api.create(pod(f"ask{number}", namespace="lab", resourceClaims=from_claims(*names)))
    plane.start_scheduler(f"http://127.0.0.1:{recorder.server_port}", flags=flags)
    wait_until(lambda: None not in outcomes(api, "ask").values(), what="each pod to be tried")
    source, wrong, unchecked = snapshot(), {}, 0
    for name, claims in asked.items():
        answer = berth.json("explain", name, "-n", "lab", *source)
        if gated and answer["unchecked"] and set(answer["fits"]) >= recorder.offered[name]:
            unchecked += 1
        elif (set(answer["fits"]), answer["unchecked"]) != (recorder.offered[name], []):
            said = api.get("pods", name, "lab")["status"]["conditions"][0]["message"]
            wrong[name] = (
                answer["fits"],
                sorted(recorder.offered[name]),
                said,
                [each["spec"] for each in claims],
            )
    assert not wrong, "\n".join(map(str, wrong.items()))
    print(f"seed {seed}: {unchecked} of {len(asked)} answers were unchecked")
    assert unchecked < len(asked) / 2
    assert len({frozenset(recorder.offered[name]) for name in asked}) > 3


@pytest.mark.parametrize("seed", range(SEEDS or 1))
def test_explain_and_capacity_agree_with_kube_scheduler(plane, recorder, berth, seed):
    compare(plane, recorder, berth, seed, gated=False)


@pytest.mark.skipif(not SEEDS, reason="BERTH_DEVICE_SEEDS is not set")
@pytest.mark.parametrize("seed", range(SEEDS or 1))
def test_with_counters_shared_capacity_taints_and_extended_resources(new_plane, recorder, berth, seed):
    compare(new_plane(GATES, EVERY_API), recorder, berth, seed, gated=True)
