"""Volumes that are provisioned only when a test says so. Until then, their pods stay unbound."""

SELECTED_NODE = "volume.kubernetes.io/selected-node"
SLOW_CLASS = {
    "apiVersion": "storage.k8s.io/v1",
    "kind": "StorageClass",
    "metadata": {"name": "slow"},
    "provisioner": "example.com/slow",
    "volumeBindingMode": "WaitForFirstConsumer",
}
_SHARED_SPEC = {"storageClassName": "slow", "accessModes": ["ReadWriteOnce"]}


def slow_claim(name, namespace="default"):
    """A claim of SLOW_CLASS."""
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "namespace": namespace},
        "spec": _SHARED_SPEC | {"resources": {"requests": {"storage": "1Gi"}}},
    }


def mounting(claim_name):
    """A pod's `volumes`."""
    return [{"name": "data", "persistentVolumeClaim": {"claimName": claim_name}}]


def selected_node(claim):
    return claim["metadata"].get("annotations", {}).get(SELECTED_NODE)


def provision(api, name, namespace="default"):
    """Does the work of the provisioner and of the volume controller. Returns the bound claim."""
    uid = api.get("persistentvolumeclaims", name, namespace)["metadata"]["uid"]
    volume = f"pvc-{uid}"
    spec = _SHARED_SPEC | {
        "capacity": {"storage": "1Gi"},
        "csi": {"driver": "slow.example.com", "volumeHandle": volume},
        "claimRef": {"namespace": namespace, "name": name, "uid": uid},
    }
    api.create({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": volume}, "spec": spec})
    bound = {
        "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"volumeName": volume},
    }
    return api.patch("persistentvolumeclaims", name, bound, namespace)
