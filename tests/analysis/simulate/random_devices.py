"""Gives some cases GPUs, and claims for them. It has its own dice, so the rest of a case stays as it was."""

from tests.analysis.simulate.random_workloads import Dice, name_of, pod_spec_of, size_of
from tests.harness.devices import (
    DRIVER,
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

DEVICE_KINDS = ("ResourceClaim", "ResourceClaimTemplate", "ResourceSlice", "DeviceClass")
SHARE_OF_CASES = 0.3
LARGE = f"device.capacity['{DRIVER}'].memory.compareTo(quantity('40Gi')) > 0"
SHARED = "shared claim"
WISHES = {
    "one device": 6,
    "two devices": 2,
    "device selector": 2,
    "matchAttribute": 1,
    "firstAvailable": 1,
    "all devices": 1,
    SHARED: 2,
}


def add_devices(case):
    dice = Dice(f"devices {case.seed}")
    if not dice.draws("devices", SHARE_OF_CASES):
        return
    case.others += [device_class(), *_slices(case, dice)]
    claims, wishes = {}, {}

    def wish(workload):
        feature = dice.feature_among(WISHES, list(WISHES.values()))
        made = _claim_for(feature, name_of(workload), case.namespace)
        claims[name_of(made)] = made
        return (from_claims if feature == SHARED else from_templates)(name_of(made))

    def ask(workload):
        name = name_of(workload)
        if name not in wishes:
            wishes[name] = wish(workload) if dice.chance(0.6) else None
        if wishes[name]:
            pod_spec_of(workload)["resourceClaims"] = wishes[name]

    for each in (*case.workloads, *case.edits):
        ask(each)
    case.others += claims.values()
    present = set(claims)
    for each in case.release:
        if each["kind"] in ("Deployment", "StatefulSet", "Job", "CronJob"):
            if dice.draws("changed claim", 0.2):
                wishes[name_of(each)] = wish(each)
            ask(each)
    case.release[:0] = [each for name, each in claims.items() if name not in present]
    if dice.draws("quota on devices", 0.3):
        case.rules.append(_quota(case, dice))
    case.features |= dice.features


def _slices(case, dice):
    """Those of a node that is to be added are there early, and reach no node until it joins."""
    for node in map(name_of, case.nodes):
        memory = dice.choice(("40Gi", "80Gi", "80Gi"))
        devices = [
            device(f"gpu-{number}", {"root": number // 2}, memory)
            for number in range(dice.choice((0, 2, 4, 4, 8)))
        ]
        for name in (node, *map(name_of, case.copies.get(node, ()))) if devices else ():
            yield resource_slice(name, devices)


def _quota(case, dice):
    claims = sum(size_of(each) for each in case.workloads if "resourceClaims" in pod_spec_of(each))
    entry = dice.choice(
        (f"{DRIVER}.deviceclass.resource.k8s.io/devices", "count/resourceclaims.resource.k8s.io")
    )
    spec = {"hard": {entry: str(claims + dice.randint(0, 5))}}
    metadata = {"name": "devices", "namespace": case.namespace}
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": spec}


def _claim_for(feature, workload, namespace):
    if feature == SHARED:
        return claim(workload, namespace=namespace)
    request = {
        "one device": 1,
        "two devices": 2,
        "device selector": exactly(1, LARGE),
        "matchAttribute": 2,
        "firstAvailable": [exactly(1, LARGE), exactly(2)],
        "all devices": exactly("All", f"{attribute('root')} == 0"),
    }[feature]
    constraints = [{"matchAttribute": f"{DRIVER}/root"}] * (feature == "matchAttribute")
    name = feature.lower().replace(" ", "-")
    return claim_template(name, request, constraints=constraints, namespace=namespace)
