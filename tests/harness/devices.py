"""The objects of Dynamic Resource Allocation, as drivers publish them and as people write them."""

from tests.harness.objects import node

DRIVER = "gpu.nvidia.com"
# The API server and kube-scheduler need these before Kubernetes 1.36.
GATES = (
    "--feature-gates=DRAPartitionableDevices=true,DRAConsumableCapacity=true,"
    "DRADeviceTaints=true,DRAExtendedResource=true"
)
# With those gates, kube-scheduler waits for DeviceTaintRules, which this flag makes the API server serve.
EVERY_API = "--runtime-config=api/all=true"


def _object(kind, name, spec, **metadata):
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": kind,
        "metadata": {"name": name, **metadata},
        "spec": spec,
    }


def _selectors(expressions):
    return {"selectors": [{"cel": {"expression": each}} for each in expressions]} if expressions else {}


def attribute(name, driver=DRIVER):
    return f"device.attributes['{driver}'].{name}"


def device_class(name=DRIVER, *selectors, **spec):
    selectors = selectors or [f"device.driver == '{DRIVER}' && {attribute('type')} == 'gpu'"]
    return _object("DeviceClass", name, _selectors(selectors) | spec)


def device(name, attributes=(), memory="80Gi", **fields):
    """An attribute is a plain value, or a map such as {"version": "1.2.3"}."""
    sorts = {str: "string", int: "int", bool: "bool"}
    typed = {
        key: value if isinstance(value, dict) else {sorts[type(value)]: value}
        for key, value in {"type": "gpu", **dict(attributes)}.items()
    }
    return {"name": name, "attributes": typed, "capacity": {"memory": {"value": memory}}} | fields


def resource_slice(on, devices, *, name=None, pool=None, generation=1, slices=1, driver=DRIVER, **spec):
    """`devices` is a list or a number. With `on=None`, `spec` says which nodes reach them."""
    if isinstance(devices, int):
        devices = [device(f"gpu-{each}", {"uuid": f"GPU-{on}-{each}"}) for each in range(devices)]
    pool = {"name": pool or on, "generation": generation, "resourceSliceCount": slices}
    spec |= {"driver": driver, "pool": pool, "devices": devices} | ({"nodeName": on} if on else {})
    return _object("ResourceSlice", name or f"{pool['name']}-{driver}", spec)


def gpu_node(name, devices=8, **options):
    return [node(name, **options), resource_slice(name, devices)]


def exactly(count=1, *selectors, of=DRIVER, **fields):
    """`count` may be "All"."""
    amount = {"allocationMode": "All"} if count == "All" else {"count": count}
    return {"deviceClassName": of, **amount, **_selectors(selectors), **fields}


def _claim_spec(requests, constraints):
    def request(each):
        if isinstance(each, list):
            return {"firstAvailable": [{"name": f"a{number}", **one} for number, one in enumerate(each)]}
        return {"exactly": exactly(each) if isinstance(each, int) else each}

    named = [{"name": f"r{number}", **request(each)} for number, each in enumerate(requests or [1])]
    return {"devices": {"requests": named, "constraints": list(constraints)}}


def claim(name, *requests, constraints=(), namespace="default"):
    """A request is a count, the result of `exactly`, or a list of those for `firstAvailable`."""
    return _object("ResourceClaim", name, _claim_spec(requests, constraints), namespace=namespace)


def claim_template(name, *requests, constraints=(), namespace="default"):
    spec = {"spec": _claim_spec(requests, constraints)}
    return _object("ResourceClaimTemplate", name, spec, namespace=namespace)


def from_templates(*names):
    """A pod's `resourceClaims`, as is the result of `from_claims`."""
    return [{"name": f"c{number}", "resourceClaimTemplateName": each} for number, each in enumerate(names)]


def from_claims(*names):
    return [{"name": each, "resourceClaimName": each} for each in names]
