# Publishes the policy, so that the commands answer by it. A static pod can't mount a ConfigMap, so
# each control-plane node keeps a copy in /etc/kubernetes/berth/policy.yaml.
apiVersion: v1
kind: ConfigMap
metadata:
  name: berth-policy
  namespace: kube-system
  labels:
    app.kubernetes.io/name: berth
    berth.internal/policy: "true"
data:
  policy.yaml: |
    mode: shadow
