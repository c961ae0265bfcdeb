# What `berth control` needs in the host cluster: its Lease, the cluster, and the ReplicaSchedulingPreferences.
apiVersion: v1
kind: Namespace
metadata:
  name: berth-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-control
  namespace: berth-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-control
  namespace: berth-system
rules:
  # RBAC can't limit `create` to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [berth-control]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-control
  namespace: berth-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: berth-control
subjects:
  - kind: ServiceAccount
    name: berth-control
    namespace: berth-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-control-replicas
rules:
  # The cluster, which every controller shares.
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [list, watch]
  - apiGroups: [berth.internal]
    resources: [replicaschedulingpreferences]
    verbs: [list, watch]
  - apiGroups: [berth.internal]
    resources: [replicaschedulingpreferences/status]
    verbs: [update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-control-replicas
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-control-replicas
subjects:
  - kind: ServiceAccount
    name: berth-control
    namespace: berth-system
