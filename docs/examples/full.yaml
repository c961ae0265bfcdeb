# Three workers with almost no cpu left, and one node with room. docs/starved-daemonset.md uses it.
---
apiVersion: v1
kind: Node
metadata: {name: n1, labels: {kubernetes.io/hostname: n1}}
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Node
metadata: {name: n2, labels: {kubernetes.io/hostname: n2}}
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Node
metadata: {name: n3, labels: {kubernetes.io/hostname: n3}}
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Node
metadata: {name: n4, labels: {kubernetes.io/hostname: n4}}
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Pod
metadata:
  name: web-7c9d4-b2x8k
  namespace: shop
  labels: {app: web}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-7c9d4, uid: web-7c9d4, controller: true}]
spec:
  nodeName: n1
  containers: [{name: web, resources: {requests: {cpu: 900m, memory: 1Gi}}}]
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: billing-5f6b8-m4q7z
  namespace: shop
  labels: {app: billing}
  annotations: {karpenter.sh/do-not-disrupt: "true"}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: billing-5f6b8, uid: billing-5f6b8, controller: true}]
spec:
  nodeName: n1
  containers: [{name: billing, resources: {requests: {cpu: 3, memory: 1Gi}}}]
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-7c9d4-r5t6w
  namespace: shop
  labels: {app: web}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-7c9d4, uid: web-7c9d4, controller: true}]
spec:
  nodeName: n2
  containers: [{name: web, resources: {requests: {cpu: 900m, memory: 1Gi}}}]
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: search-84d7c-h9j2p
  namespace: shop
  labels: {app: search}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: search-84d7c, uid: search-84d7c, controller: true}]
spec:
  nodeName: n2
  containers: [{name: search, resources: {requests: {cpu: 3, memory: 1Gi}}}]
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: billing-5f6b8-v8c3n
  namespace: shop
  labels: {app: billing}
  annotations: {karpenter.sh/do-not-disrupt: "true"}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: billing-5f6b8, uid: billing-5f6b8, controller: true}]
spec:
  nodeName: n3
  containers: [{name: billing, resources: {requests: {cpu: 3, memory: 1Gi}}}]
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: cache-6b5f9-k7l4d
  namespace: shop
  labels: {app: cache}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: cache-6b5f9, uid: cache-6b5f9, controller: true}]
spec:
  nodeName: n3
  containers: [{name: cache, resources: {requests: {cpu: 800m, memory: 1Gi}}}]
  volumes: [{name: data, emptyDir: {}}]
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-7c9d4-z6g5s
  namespace: shop
  labels: {app: web}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-7c9d4, uid: web-7c9d4, controller: true}]
spec:
  nodeName: n4
  containers: [{name: web, resources: {requests: {cpu: 900m, memory: 1Gi}}}]
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web, namespace: shop}
spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}
status: {disruptionsAllowed: 2, currentHealthy: 3, desiredHealthy: 1}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: web-7c9d4, namespace: shop, uid: web-7c9d4}
spec:
  replicas: 3
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: web, resources: {requests: {cpu: 900m, memory: 1Gi}}}]
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: search-84d7c, namespace: shop, uid: search-84d7c}
spec:
  replicas: 1
  template:
    metadata: {labels: {app: search}}
    spec:
      containers: [{name: search, resources: {requests: {cpu: 3, memory: 1Gi}}}]
# These empty lists say that the cluster has none.
---
{apiVersion: v1, kind: NamespaceList, items: []}
---
{apiVersion: v1, kind: LimitRangeList, items: []}
---
{apiVersion: v1, kind: ResourceQuotaList, items: []}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClassList, items: []}
---
{apiVersion: node.k8s.io/v1, kind: RuntimeClassList, items: []}
