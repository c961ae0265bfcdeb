# Registers Berth with kube-scheduler: pass it as --config, and to Berth as --scheduler-config.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf
  # Each binding is a request, so the default of 50 a second would hide the time that Berth saves.
  qps: 500
  burst: 500
extenders:
  - urlPrefix: http://127.0.0.1:8888
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    # Berth's scores then count as much as kube-scheduler's own for resources.
    weight: 1
    # Without this, kube-scheduler sends whole nodes and scores every one as empty.
    nodeCacheCapable: true
    # Above Berth's longest wait of 1 s. A hung extender costs each pod two of these.
    httpTimeout: 2s
    # Pods still schedule while Berth is down. For strict limits: false, with whenStale: refuse.
    ignorable: true
