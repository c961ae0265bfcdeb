# What `berth control` needs for the policy's splits.keepOnScaleDown. host.yaml defines the ServiceAccount.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-control-deletion-costs
rules:
  # Berth writes only two annotations, but RBAC can't limit a patch to them.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-control-deletion-costs
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-control-deletion-costs
subjects:
  - kind: ServiceAccount
    name: berth-control
    namespace: berth-system
