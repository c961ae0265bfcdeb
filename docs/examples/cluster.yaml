# A small cluster that runs Berth with its default policy, less what Berth doesn't read.
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata:
    name: n1
    labels: {kubernetes.io/hostname: n1, karpenter.sh/nodepool: general, topology.kubernetes.io/zone: a}
  status:
    capacity: {cpu: "4", memory: 16Gi, pods: "110"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Node
  metadata:
    name: n2
    labels: {kubernetes.io/hostname: n2, karpenter.sh/nodepool: general, topology.kubernetes.io/zone: b}
  status:
    capacity: {cpu: "4", memory: 16Gi, pods: "110"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Node
  metadata:
    name: n3
    labels: {kubernetes.io/hostname: n3, karpenter.sh/nodepool: general, topology.kubernetes.io/zone: c}
  status:
    capacity: {cpu: "4", memory: 16Gi, pods: "110"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Node
  metadata:
    name: n4
    labels: {kubernetes.io/hostname: n4, karpenter.sh/nodepool: general, topology.kubernetes.io/zone: a}
  status:
    capacity: {cpu: "4", memory: 16Gi, pods: "110"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Node
  metadata:
    name: n5
    labels: {kubernetes.io/hostname: n5, karpenter.sh/nodepool: general, topology.kubernetes.io/zone: b}
  spec: {unschedulable: true}
  status:
    capacity: {cpu: "4", memory: 16Gi, pods: "110"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Node
  metadata:
    name: gpu1
    labels: {kubernetes.io/hostname: gpu1, karpenter.sh/nodepool: gpu, topology.kubernetes.io/zone: a}
  spec: {taints: [{key: nvidia.com/gpu, effect: NoSchedule}]}
  status:
    capacity: {cpu: "16", memory: 64Gi, pods: "110", nvidia.com/gpu: "4"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: fluent-bit, namespace: kube-system}
  spec:
    template:
      spec:
        tolerations: [{operator: Exists}]
        containers: [{name: main, resources: {requests: {cpu: 500m, memory: 512Mi}}, ports: [{containerPort: 2020, hostPort: 2020}]}]
- apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: node-exporter, namespace: monitoring}
  spec:
    template:
      spec:
        tolerations: [{operator: Exists}]
        containers: [{name: main, resources: {requests: {cpu: 100m, memory: 128Mi}}, ports: [{containerPort: 9100, hostPort: 9100}]}]
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    name: api-6d5f8
    namespace: shop
    ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: api, controller: true}]
  spec:
    replicas: 4
    selector: {matchLabels: {app: api, pod-template-hash: 6d5f8}}
    template:
      metadata: {labels: {app: api, pod-template-hash: 6d5f8}}
      spec:
        containers: [{name: main, resources: {requests: {cpu: 1200m, memory: 2Gi}}}]
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    name: cart-7c4b9
    namespace: shop
    ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: cart, controller: true}]
  spec:
    replicas: 2
    selector: {matchLabels: {app: cart, pod-template-hash: 7c4b9}}
    template:
      metadata: {labels: {app: cart, pod-template-hash: 7c4b9}}
      spec:
        containers: [{name: main, resources: {requests: {cpu: 600m, memory: 1Gi}}}]
- apiVersion: v1
  kind: Pod
  metadata:
    name: fluent-bit-4xk2p
    namespace: kube-system
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: fluent-bit, controller: true}]
  spec:
    nodeName: n1
    containers: [{name: main, resources: {requests: {cpu: 500m, memory: 512Mi}}, ports: [{containerPort: 2020, hostPort: 2020}]}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: fluent-bit-9fw7d
    namespace: kube-system
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: fluent-bit, controller: true}]
  spec:
    nodeName: n2
    containers: [{name: main, resources: {requests: {cpu: 500m, memory: 512Mi}}, ports: [{containerPort: 2020, hostPort: 2020}]}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: fluent-bit-b6tqs
    namespace: kube-system
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: fluent-bit, controller: true}]
  spec:
    nodeName: n5
    containers: [{name: main, resources: {requests: {cpu: 500m, memory: 512Mi}}, ports: [{containerPort: 2020, hostPort: 2020}]}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: fluent-bit-m2c8h
    namespace: kube-system
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: fluent-bit, controller: true}]
  spec:
    nodeName: gpu1
    containers: [{name: main, resources: {requests: {cpu: 500m, memory: 512Mi}}, ports: [{containerPort: 2020, hostPort: 2020}]}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: fluent-bit-z7r5n
    namespace: kube-system
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: fluent-bit, controller: true}]
  spec:
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [n3]}]}]
    containers: [{name: main, resources: {requests: {cpu: 500m, memory: 512Mi}}, ports: [{containerPort: 2020, hostPort: 2020}]}]
  status: {phase: Pending, conditions: [{type: PodScheduled, status: "False", reason: Unschedulable}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: node-exporter-2hd6v
    namespace: monitoring
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: node-exporter, controller: true}]
  spec:
    nodeName: n1
    containers: [{name: main, resources: {requests: {cpu: 100m, memory: 128Mi}}, ports: [{containerPort: 9100, hostPort: 9100}]}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: node-exporter-5jq9c
    namespace: monitoring
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: node-exporter, controller: true}]
  spec:
    nodeName: n2
    containers: [{name: main, resources: {requests: {cpu: 100m, memory: 128Mi}}, ports: [{containerPort: 9100, hostPort: 9100}]}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: node-exporter-8ns4w
    namespace: monitoring
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: node-exporter, controller: true}]
  spec:
    nodeName: n3
    containers: [{name: main, resources: {requests: {cpu: 100m, memory: 128Mi}}, ports: [{containerPort: 9100, hostPort: 9100}]}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: node-exporter-d7lp2
    namespace: monitoring
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: node-exporter, controller: true}]
  spec:
    nodeName: n4
    containers: [{name: main, resources: {requests: {cpu: 100m, memory: 128Mi}}, ports: [{containerPort: 9100, hostPort: 9100}]}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: node-exporter-k3vx8
    namespace: monitoring
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: node-exporter, controller: true}]
  spec:
    nodeName: n5
    containers: [{name: main, resources: {requests: {cpu: 100m, memory: 128Mi}}, ports: [{containerPort: 9100, hostPort: 9100}]}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: node-exporter-t9gb5
    namespace: monitoring
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: node-exporter, controller: true}]
  spec:
    nodeName: gpu1
    containers: [{name: main, resources: {requests: {cpu: 100m, memory: 128Mi}}, ports: [{containerPort: 9100, hostPort: 9100}]}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: api-6d5f8-c8k2f
    namespace: shop
    labels: {app: api, pod-template-hash: 6d5f8}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: api-6d5f8, controller: true}]
  spec:
    nodeName: n1
    containers: [{name: main, resources: {requests: {cpu: 1200m, memory: 2Gi}}}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: api-6d5f8-h5w9n
    namespace: shop
    labels: {app: api, pod-template-hash: 6d5f8}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: api-6d5f8, controller: true}]
  spec:
    nodeName: n2
    containers: [{name: main, resources: {requests: {cpu: 1200m, memory: 2Gi}}}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: api-6d5f8-l2p7d
    namespace: shop
    labels: {app: api, pod-template-hash: 6d5f8}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: api-6d5f8, controller: true}]
  spec:
    nodeName: n2
    containers: [{name: main, resources: {requests: {cpu: 1200m, memory: 2Gi}}}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: api-6d5f8-v9m3b
    namespace: shop
    labels: {app: api, pod-template-hash: 6d5f8}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: api-6d5f8, controller: true}]
  spec:
    containers: [{name: main, resources: {requests: {cpu: 1200m, memory: 2Gi}}}]
  status: {phase: Pending, conditions: [{type: PodScheduled, status: "False", reason: Unschedulable}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: cart-7c4b9-j5n8r
    namespace: shop
    labels: {app: cart, pod-template-hash: 7c4b9}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: cart-7c4b9, controller: true}]
  spec:
    nodeName: n3
    containers: [{name: main, resources: {requests: {cpu: 600m, memory: 1Gi}}}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: cart-7c4b9-q6x4t
    namespace: shop
    labels: {app: cart, pod-template-hash: 7c4b9}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: cart-7c4b9, controller: true}]
  spec:
    nodeName: n3
    containers: [{name: main, resources: {requests: {cpu: 600m, memory: 1Gi}}}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: db-0
    namespace: shop
    labels: {app: db}
    ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, controller: true}]
  spec:
    nodeName: n1
    containers: [{name: main, resources: {requests: {cpu: 1120m, memory: 8Gi}}}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: etl-driver
    namespace: data
    labels: {spark-app-selector: etl}
    annotations: {yunikorn.apache.org/user.info: '{"user": "nightly"}'}
  spec:
    nodeName: n3
    containers: [{name: main, resources: {requests: {cpu: 500m, memory: 2Gi}}}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: etl-exec-1
    namespace: data
    labels: {spark-app-selector: etl}
    annotations: {yunikorn.apache.org/user.info: '{"user": "nightly"}'}
  spec:
    nodeName: n3
    containers: [{name: main, resources: {requests: {cpu: "2", memory: 6Gi}}}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: etl-exec-2
    namespace: data
    labels: {spark-app-selector: etl}
    annotations: {yunikorn.apache.org/user.info: '{"user": "nightly"}'}
  spec:
    nodeName: n4
    containers: [{name: main, resources: {requests: {cpu: 2400m, memory: 6Gi}}}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: etl-exec-3
    namespace: data
    labels: {spark-app-selector: etl}
    annotations: {yunikorn.apache.org/user.info: '{"user": "nightly"}'}
  spec:
    containers: [{name: main, resources: {requests: {cpu: "2", memory: 6Gi}}}]
  status: {phase: Pending, conditions: [{type: PodScheduled, status: "False", reason: Unschedulable}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: train-r4j8s
    namespace: ml
    ownerReferences: [{apiVersion: batch/v1, kind: Job, name: train, controller: true}]
  spec:
    nodeName: gpu1
    containers: [{name: main, resources: {requests: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "3"}}}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: ConfigMap
  metadata: {name: berth-policy, namespace: kube-system, labels: {berth.internal/policy: "true"}}
  data: {policy.yaml: "{}"}
# These empty lists say that the cluster has none.
- {apiVersion: v1, kind: NamespaceList, items: []}
- {apiVersion: v1, kind: LimitRangeList, items: []}
- {apiVersion: v1, kind: ResourceQuotaList, items: []}
- {apiVersion: scheduling.k8s.io/v1, kind: PriorityClassList, items: []}
- {apiVersion: node.k8s.io/v1, kind: RuntimeClassList, items: []}
- {apiVersion: policy/v1, kind: PodDisruptionBudgetList, items: []}
