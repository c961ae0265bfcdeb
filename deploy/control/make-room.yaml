# What `berth control` needs for the policy's daemonSets.makeRoom. host.yaml defines the ServiceAccount.
# Bind the same role to whoever runs `berth make-room --apply`. Without --policy, they must also be able to
# list ConfigMaps, which the controller never does.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-control-make-room
rules:
  # The changes: a taint or a cordon on the node, a toleration on the waiting pod, a label and
  # annotations on a moved pod, the evictions and their Events.
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods/eviction, events]
    verbs: [create]
  # Only one run moves pods at a time. The Lease is in kube-system.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [berth-moves]
    verbs: [get, create, update]
  # What decides which pods may move, and where the scheduler will put them.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces, services, replicationcontrollers, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceclaimtemplates, resourceslices]
    verbs: [list, watch]
  # How many members a gang needs.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, watch]
  # What the API server would make of a replacement, and whether it would refuse one.
  - apiGroups: [""]
    resources: [limitranges, resourcequotas, serviceaccounts]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-control-make-room
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-control-make-room
subjects:
  - kind: ServiceAccount
    name: berth-control
    namespace: berth-system
