"""Objects with all that an API server returns: defaults, status and managedFields."""

import uuid
from typing import Any

import orjson

Json = dict[str, Any]

GPU = "nvidia.com/gpu"
CREATED = "2025-03-01T09:00:00Z"
REGISTRY = "europe-docker.pkg.dev/example-production/images"
_LIST_KEYS = ("name", "type", "uid", "mountPath", "containerPort", "ip")
_NODE_CONDITIONS = ("NetworkUnavailable", "MemoryPressure", "DiskPressure", "PIDPressure", "Ready")
_POD_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
_TOKEN_PATH = "/var/run/secrets/kubernetes.io/serviceaccount"
_TOKEN_SOURCES = [
    {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
    {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
    {
        "downwardAPI": {
            "items": [
                {"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}}
            ]
        }
    },
]


def node(name: str, uid: str, labels: Json, *, cpu: int, gibibytes: int, gpus: int) -> Json:
    capacity = {"cpu": str(cpu), "memory": f"{gibibytes << 20}Ki", "pods": "110"}
    capacity |= {"ephemeral-storage": "98831908Ki", "hugepages-1Gi": "0", "hugepages-2Mi": "0"}
    capacity |= {GPU: str(gpus)} if gpus else {}
    allocatable = capacity | {"cpu": f"{cpu * 1000 - 90}m", "memory": f"{(gibibytes - 3) << 20}Ki"}
    times = {"lastHeartbeatTime": CREATED, "lastTransitionTime": CREATED}
    labels = labels | {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
    body = {
        "metadata": {"name": name, "labels": labels | {"kubernetes.io/arch": "amd64"}},
        "spec": {"providerID": f"gce://example-production/{name}"},
        "status": {
            "capacity": capacity,
            "allocatable": allocatable,
            "conditions": [
                {"type": kind, "status": str(kind == "Ready"), "reason": f"Kubelet{kind}", **times}
                for kind in _NODE_CONDITIONS
            ],
            "addresses": [{"type": "Hostname", "address": name}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
            "nodeInfo": {"machineID": uid, "kubeletVersion": "v1.34.3", "operatingSystem": "linux"},
            "images": [
                {"names": [f"{REGISTRY}/base-{number}:1.0"], "sizeBytes": 50_000_000} for number in range(10)
            ],
        },
    }
    return _stored("v1", "Node", uid, body)


def container(name: str, millicores: int, mebibytes: int, host_port: int | None = None) -> Json:
    port = {"containerPort": host_port or 8080, "protocol": "TCP"}
    return {
        "name": name,
        "image": f"{REGISTRY}/{name}:1.24.3",
        "ports": [port | ({"hostPort": host_port} if host_port else {})],
        "env": [{"name": "LOG_LEVEL", "value": "info"}, {"name": "REGION", "value": "europe-west4"}],
        "resources": {
            "requests": {"cpu": f"{millicores}m", "memory": f"{mebibytes}Mi"},
            "limits": {"memory": f"{mebibytes * 5 // 4}Mi"},
        },
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "imagePullPolicy": "IfNotPresent",
    }


def pod_spec(containers: list[Json], tolerations: list[Json] | None = None) -> Json:
    usual = [
        {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute"}
        | {"tolerationSeconds": 300}
        for key in ("not-ready", "unreachable")
    ]
    return {
        "containers": containers,
        "restartPolicy": "Always",
        "terminationGracePeriodSeconds": 30,
        "dnsPolicy": "ClusterFirst",
        "serviceAccountName": "default",
        "securityContext": {},
        "schedulerName": "default-scheduler",
        "tolerations": tolerations or usual,
    }


def daemon_set(name: str, uid: str, spec: Json, nodes: int) -> Json:
    annotations = {"deprecated.daemonset.template.generation": "1"}
    counts = ("currentNumberScheduled", "desiredNumberScheduled", "numberReady", "updatedNumberScheduled")
    body = {
        "metadata": {"name": name, "namespace": "kube-system", "generation": 1, "annotations": annotations},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": spec},
            "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 1}},
        },
        "status": dict.fromkeys(counts, nodes) | {"numberMisscheduled": 0, "observedGeneration": 1},
    }
    return _stored("apps/v1", "DaemonSet", uid, body)


def replica_set(metadata: Json, spec: Json, replicas: int) -> Json:
    """The owner of the pods that have this metadata."""
    labels, (owner,) = metadata["labels"], metadata["ownerReferences"]
    uid = str(uuid.uuid5(uuid.NAMESPACE_DNS, labels["app"]))
    deployment = owner | {"kind": "Deployment", "name": labels["app"], "uid": uid}
    template = {"metadata": {"labels": labels, "annotations": metadata["annotations"]}, "spec": spec}
    own = {"name": owner["name"], "namespace": metadata["namespace"], "labels": labels, "generation": 1}
    own |= {"annotations": {"deployment.kubernetes.io/revision": "1"}, "ownerReferences": [deployment]}
    selector = {"matchLabels": {key: labels[key] for key in ("app", "pod-template-hash")}}
    body = {
        "metadata": own,
        "spec": {"replicas": replicas, "selector": selector, "template": template},
        "status": {"replicas": replicas, "readyReplicas": replicas, "observedGeneration": 1},
    }
    return _stored("apps/v1", "ReplicaSet", owner["uid"], body)


def service(namespace: str, app: str, uid: str) -> Json:
    body = {
        "metadata": {"name": app, "namespace": namespace, "labels": {"app": app}},
        "spec": {"selector": {"app": app}, "clusterIP": "None", "ports": [{"name": "http", "port": 80}]},
    }
    return _stored("v1", "Service", uid, body)


def pod(metadata: Json, spec: Json, *, suffix: str, uid: str, node: str | None, ip: str, digest: str) -> Json:
    """Running on `node`, or pending without one."""
    token = f"kube-api-access-{suffix}"
    mounts = [{"name": token, "readOnly": True, "mountPath": _TOKEN_PATH}]
    body = {
        "metadata": metadata | {"name": metadata["generateName"] + suffix, "generation": 1},
        "spec": {"priority": 0, "enableServiceLinks": True, "preemptionPolicy": "PreemptLowerPriority"}
        | spec,
    }
    if node:
        body["status"] = _running(spec["containers"], ip, digest)
    stored = _stored("v1", "Pod", uid, body)
    # Admission and the scheduler add these, and own no fields.
    stored["spec"] |= {
        "containers": [each | {"volumeMounts": mounts} for each in spec["containers"]],
        "volumes": [
            *spec.get("volumes", ()),
            {"name": token, "projected": {"sources": _TOKEN_SOURCES, "defaultMode": 420}},
        ],
    }
    stored["spec"] |= {"nodeName": node} if node else {}
    return {**stored, "status": stored.get("status", {"phase": "Pending", "qosClass": "Burstable"})}


def _running(containers: list[Json], ip: str, digest: str) -> Json:
    return {
        "phase": "Running",
        "conditions": [
            {"type": kind, "status": "True", "lastProbeTime": None, "lastTransitionTime": CREATED}
            for kind in _POD_CONDITIONS
        ],
        "hostIP": "10.164.0.17",
        "podIP": ip,
        "podIPs": [{"ip": ip}],
        "startTime": CREATED,
        "containerStatuses": [
            {
                "name": each["name"],
                "state": {"running": {"startedAt": CREATED}},
                "lastState": {},
                "ready": True,
                "restartCount": 0,
                "image": each["image"],
                "imageID": f"{REGISTRY}/{each['name']}@sha256:{'5d41402a' * 8}",
                "containerID": f"containerd://{digest}",
                "started": True,
                "allocatedResources": each["resources"]["requests"],
                "resources": each["resources"],
            }
            for each in containers
        ],
        "qosClass": "Burstable",
    }


def _stored(api_version: str, kind: str, uid: str, body: Json) -> Json:
    update = {"operation": "Update", "apiVersion": api_version, "time": CREATED, "fieldsType": "FieldsV1"}
    written = {key: body[key] for key in ("metadata", "spec")}
    managed = [update | {"manager": "kube-controller-manager", "fieldsV1": _fields(written)}]
    if "status" in body:
        status = {"f:status": _fields(body["status"] | {"containerStatuses": None, "images": None})}
        managed.append(update | {"manager": "kubelet", "subresource": "status", "fieldsV1": status})
    assigned = {"uid": uid, "resourceVersion": "1", "creationTimestamp": CREATED, "managedFields": managed}
    return {"kind": kind, "apiVersion": api_version, **body, "metadata": body["metadata"] | assigned}


def _fields(value: Any) -> Json:
    if isinstance(value, dict):
        return {f"f:{key}": _fields(inner) for key, inner in value.items()}
    if isinstance(value, list) and value and (key := next((k for k in _LIST_KEYS if k in value[0]), None)):
        return {f"k:{orjson.dumps({key: each[key]}).decode()}": {".": {}} | _fields(each) for each in value}
    return {}
