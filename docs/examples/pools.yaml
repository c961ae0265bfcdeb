# A cluster with an old node pool and the first node of a new one, less what Berth doesn't read.
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata: {name: old-1, labels: {kubernetes.io/hostname: old-1, pool: old}}
  status: {capacity: {cpu: "4", memory: 16Gi, pods: "110"}, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Node
  metadata: {name: old-2, labels: {kubernetes.io/hostname: old-2, pool: old}}
  status: {capacity: {cpu: "4", memory: 16Gi, pods: "110"}, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Node
  metadata: {name: old-3, labels: {kubernetes.io/hostname: old-3, pool: old}}
  status: {capacity: {cpu: "4", memory: 16Gi, pods: "110"}, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Node
  metadata: {name: new-1, labels: {kubernetes.io/hostname: new-1, pool: new}}
  status: {capacity: {cpu: "4", memory: 16Gi, pods: "110"}, conditions: [{type: Ready, status: "True"}]}
- apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: logs, namespace: kube-system}
  spec: {template: {spec: {containers: [{name: main, resources: {requests: {cpu: 500m, memory: 512Mi}}}]}}}
- apiVersion: v1
  kind: Pod
  metadata:
    name: logs-old-1
    namespace: kube-system
    labels: {app: logs}
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: logs, controller: true}]
  spec:
    nodeName: old-1
    containers: [{name: main, resources: {requests: {cpu: 500m, memory: 512Mi}}}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: logs-old-2
    namespace: kube-system
    labels: {app: logs}
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: logs, controller: true}]
  spec:
    nodeName: old-2
    containers: [{name: main, resources: {requests: {cpu: 500m, memory: 512Mi}}}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: logs-old-3
    namespace: kube-system
    labels: {app: logs}
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: logs, controller: true}]
  spec:
    nodeName: old-3
    containers: [{name: main, resources: {requests: {cpu: 500m, memory: 512Mi}}}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: logs-new-1
    namespace: kube-system
    labels: {app: logs}
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: logs, controller: true}]
  spec:
    nodeName: new-1
    containers: [{name: main, resources: {requests: {cpu: 500m, memory: 512Mi}}}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: api-6d5f8-b2x7k
    namespace: shop
    labels: {app: api, pod-template-hash: 6d5f8}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: api-6d5f8, controller: true}]
  spec:
    nodeName: old-1
    containers: [{name: main, resources: {requests: {cpu: "2", memory: 4Gi}}}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: api-6d5f8-m9q4d
    namespace: shop
    labels: {app: api, pod-template-hash: 6d5f8}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: api-6d5f8, controller: true}]
  spec:
    nodeName: old-2
    containers: [{name: main, resources: {requests: {cpu: "2", memory: 4Gi}}}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: api-6d5f8-t5w8c
    namespace: shop
    labels: {app: api, pod-template-hash: 6d5f8}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: api-6d5f8, controller: true}]
  spec:
    nodeName: old-3
    containers: [{name: main, resources: {requests: {cpu: "2", memory: 4Gi}}}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: web-79c4b-h4n6p
    namespace: shop
    labels: {app: web, pod-template-hash: 79c4b}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-79c4b, controller: true}]
  spec:
    nodeName: old-1
    containers: [{name: main, resources: {requests: {cpu: 500m, memory: 1Gi}}}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: web-79c4b-r7z2v
    namespace: shop
    labels: {app: web, pod-template-hash: 79c4b}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-79c4b, controller: true}]
  spec:
    nodeName: old-2
    containers: [{name: main, resources: {requests: {cpu: 500m, memory: 1Gi}}}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: db-0
    namespace: shop
    labels: {app: db}
    ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, controller: true}]
  spec:
    nodeName: old-3
    containers: [{name: main, resources: {requests: {cpu: "1", memory: 6Gi}}}]
  status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata: {name: api-6d5f8, namespace: shop}
  spec:
    replicas: 3
    selector: {matchLabels: {app: api, pod-template-hash: 6d5f8}}
    template:
      metadata: {labels: {app: api, pod-template-hash: 6d5f8}}
      spec:
        containers: [{name: main, resources: {requests: {cpu: "2", memory: 4Gi}}}]
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata: {name: web-79c4b, namespace: shop}
  spec:
    replicas: 2
    selector: {matchLabels: {app: web, pod-template-hash: 79c4b}}
    template:
      metadata: {labels: {app: web, pod-template-hash: 79c4b}}
      spec:
        containers: [{name: main, resources: {requests: {cpu: 500m, memory: 1Gi}}}]
- apiVersion: apps/v1
  kind: StatefulSet
  metadata: {name: db, namespace: shop}
  spec:
    replicas: 1
    selector: {matchLabels: {app: db}}
    template:
      metadata: {labels: {app: db}}
      spec:
        containers: [{name: main, resources: {requests: {cpu: "1", memory: 6Gi}}}]
- apiVersion: policy/v1
  kind: PodDisruptionBudget
  metadata: {name: web, namespace: shop}
  spec: {maxUnavailable: 1, selector: {matchLabels: {app: web}}}
  status: {currentHealthy: 2, desiredHealthy: 1, disruptionsAllowed: 1, expectedPods: 2}
- apiVersion: policy/v1
  kind: PodDisruptionBudget
  metadata: {name: db, namespace: shop}
  spec: {minAvailable: 1, selector: {matchLabels: {app: db}}}
  status: {currentHealthy: 1, desiredHealthy: 1, disruptionsAllowed: 0, expectedPods: 1}
# These empty lists say that the cluster has none.
- {apiVersion: v1, kind: NamespaceList, items: []}
- {apiVersion: v1, kind: LimitRangeList, items: []}
- {apiVersion: v1, kind: ResourceQuotaList, items: []}
- {apiVersion: scheduling.k8s.io/v1, kind: PriorityClassList, items: []}
- {apiVersion: node.k8s.io/v1, kind: RuntimeClassList, items: []}
