"""Storage objects as plain dicts. Keywords that a builder doesn't know go into the spec as they are."""

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
DRIVER, NO_PROVISIONER = "disk.example.com", "kubernetes.io/no-provisioner"


def _storage(kind, name, **fields):
    return {"apiVersion": "storage.k8s.io/v1", "kind": kind, "metadata": {"name": name}} | fields


def storage_class(name, provisioner=DRIVER, *, waits=True, zones=(), default=False):
    mode = "WaitForFirstConsumer" if waits else "Immediate"
    made = _storage("StorageClass", name, provisioner=provisioner, volumeBindingMode=mode)
    if zones:
        made["allowedTopologies"] = [{"matchLabelExpressions": [{"key": ZONE, "values": list(zones)}]}]
    if default:
        made["metadata"]["annotations"] = {"storageclass.kubernetes.io/is-default-class": "true"}
    return made


def claim_spec(its_class, size="1Gi", **spec):
    named = {} if its_class is None else {"storageClassName": its_class}
    return named | {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}} | spec


def claim(name, its_class="", size="1Gi", *, bound_to=None, annotations=None, **spec):
    annotations = dict(annotations or {})
    if bound_to:
        spec["volumeName"], annotations["pv.kubernetes.io/bind-completed"] = bound_to, "yes"
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "namespace": "default", "annotations": annotations},
        "spec": claim_spec(its_class, size, **spec),
    }


def among(key, *values, operator="In"):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


def volume(name, its_class="", size="1Gi", *, terms=(), of=None, labels=None, source=None, **spec):
    """`of` names its claim."""
    spec = {
        "storageClassName": its_class,
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": size},
    } | spec
    spec |= source or {"csi": {"driver": DRIVER, "volumeHandle": name}}
    if terms:
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": list(terms)}}
    if of:
        spec["claimRef"] = {"namespace": "default", "name": of}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name, "labels": labels or {}},
        "spec": spec,
        "status": {"phase": "Bound" if of else "Available"},
    }


def bound_pair(name, *terms, **spec):
    """A claim and its volume."""
    return [claim(name, bound_to=f"pv-{name}", **spec), volume(f"pv-{name}", terms=terms, of=name, **spec)]


def csi_node(name, limits, **fields):
    drivers = [
        {"name": driver, "nodeID": name} | fields | ({} if most is None else {"allocatable": {"count": most}})
        for driver, most in limits.items()
    ]
    return _storage("CSINode", name, spec={"drivers": drivers})


def csi_driver(name=DRIVER, **spec):
    return _storage("CSIDriver", name, spec=spec)


def storage_capacity(name, its_class, labels, **sizes):
    made = _storage("CSIStorageCapacity", name, storageClassName=its_class, **sizes)
    made["metadata"]["namespace"] = "default"
    return made | ({} if labels is None else {"nodeTopology": {"matchLabels": labels}})


def attachment(volume_name, node):
    spec = {"attacher": DRIVER, "nodeName": node, "source": {"persistentVolumeName": volume_name}}
    return _storage("VolumeAttachment", f"{volume_name}-{node}", spec=spec)


def mounts(*claims):
    """A pod's `volumes`."""
    return [{"name": f"v{n}", "persistentVolumeClaim": {"claimName": each}} for n, each in enumerate(claims)]


def create_storage(api, bodies):
    """Also sets each volume's phase, as the volume controller would."""
    api.create_all(bodies)
    for each in bodies:
        if each["kind"] == "PersistentVolume":
            api.set_status("persistentvolumes", each["metadata"]["name"], each["status"])
