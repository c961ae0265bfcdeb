# Publishes the policy and kube-scheduler's configuration, so that the commands answer by them. A static pod
# can't mount a ConfigMap, so each control-plane node keeps its own files under /etc/kubernetes.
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
  scheduler-config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    clientConnection:
      kubeconfig: /etc/kubernetes/scheduler.conf
      qps: 500
      burst: 500
    extenders:
      - urlPrefix: http://127.0.0.1:8888
        filterVerb: filter
        prioritizeVerb: prioritize
        preemptVerb: preempt
        weight: 1
        nodeCacheCapable: true
        httpTimeout: 2s
        ignorable: true
