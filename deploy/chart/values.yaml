# No image is published: build the Dockerfile, and name the result here.
image:
  repository: localhost/berth
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Berth's policy: a map, or text (--set-file policy=policy.yaml). A change needs no restart.
# Helm sorts a map's keys, so use text if the order of the queues matters.
policy:

# What pods put in spec.schedulerName.
schedulerName: berth

routing:
  # New pods in these namespaces go to this scheduler. "*" is all but kube-system and the release's own.
  # It needs MutatingAdmissionPolicy.
  namespaces: []

# Pods with the scheduling gate berth.internal/queue wait at no cost to the scheduler. See docs/queues.md.
gates:
  # `berth control` lifts the gates, and may patch pods. It needs control.enabled.
  enabled: false
  # New pods in these namespaces get the gate. "*" is all but kube-system and the release's own.
  # It needs MutatingAdmissionPolicy.
  namespaces: []

replicas: 2
resources:
  requests: {cpu: 100m, memory: 320Mi} # enough for 5,000 nodes and 150,000 pods

log:
  format: text # or json
  level: info

scheduler:
  image:
    repository: registry.k8s.io/kube-scheduler
    tag: "" # the cluster's version
  # false: this scheduler places no pod while Berth is down.
  ignorable: true
  # More of the KubeSchedulerConfiguration, such as percentageOfNodesToScore, or `profiles` with one profile.
  # `clientConnection: {qps: 500, burst: 500}` is the default limit on its requests, and so on its bindings.
  config: {}
  extraArgs: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}

# These apply to the scheduler's pods and to those of `berth control`.
podAnnotations: {}
priorityClassName: "" # a class of the chart's own, which has the highest user priority and never preempts
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
affinity: {}

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # Put on all three, for the selectors of Prometheus and Grafana.
  labels: {}

# `berth control`: guarantees, deadlocks of gangs, CanarySets and ReplicaSchedulingPreferences.
# For the first two it may suspend Jobs, and patch and evict pods.
control:
  enabled: false
  # Installs the CustomResourceDefinitions too. Uninstalling keeps them.
  crds: true
  # A Secret whose key `kubeconfig` has a context for each member cluster.
  membersSecret: ""
  memberTimeoutSeconds: 30
  replicas: 1
  resources:
    requests: {cpu: 50m, memory: 384Mi} # enough for 5,000 nodes and 150,000 pods
