# What `berth control --policy` needs to take back a queue's guarantee, and to end a deadlock of gangs.
# host.yaml defines the ServiceAccount.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-control-reclaim
rules:
  # Berth only suspends and resumes Jobs and writes its own marks, but RBAC can't limit a patch to them.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, patch]
  # It marks pods, and takes the Job's finalizer from one that it evicts, so that no failure counts.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [pods/eviction, events]
    verbs: [create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  # What else shows whether a pod would have room.
  - apiGroups: [""]
    resources: [namespaces, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [devicetaintrules, resourceclaims, resourceclaimtemplates, resourceslices]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-control-reclaim
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-control-reclaim
subjects:
  - kind: ServiceAccount
    name: berth-control
    namespace: berth-system
