# What `berth control` needs for CanarySets. host.yaml defines the ServiceAccount.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-control-canary
rules:
  - apiGroups: [berth.internal]
    resources: [canarysets]
    verbs: [get, list, watch]
  - apiGroups: [berth.internal]
    resources: [canarysets/status]
    verbs: [update]
  # What a CanarySet owns. Kubernetes creates the pods and the claims.
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, update]
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims]
    verbs: [get, list, watch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-control-canary
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-control-canary
subjects:
  - kind: ServiceAccount
    name: berth-control
    namespace: berth-system
