# The cluster of `berth demo`. node-c has just joined, so fluent-bit's pod is not there yet.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Node, metadata: {name: node-a}, status: {allocatable: {cpu: "4", memory: 16Gi, pods: "110"}}}
  - {apiVersion: v1, kind: Node, metadata: {name: node-b}, status: {allocatable: {cpu: "4", memory: 16Gi, pods: "110"}}}
  - {apiVersion: v1, kind: Node, metadata: {name: node-c}, status: {allocatable: {cpu: "2", memory: 8Gi, pods: "110"}}}
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata: {name: fluent-bit, namespace: kube-system, uid: fluent-bit}
    spec:
      template:
        spec:
          containers: [{name: fluent-bit, resources: {requests: {cpu: 500m, memory: 256Mi}}}]
  - apiVersion: v1
    kind: Pod
    metadata:
      name: fluent-bit-a
      namespace: kube-system
      ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: fluent-bit, uid: fluent-bit, controller: true}]
    spec:
      nodeName: node-a
      containers: [{name: fluent-bit, resources: {requests: {cpu: 500m, memory: 256Mi}}}]
  - apiVersion: v1
    kind: Pod
    metadata:
      name: fluent-bit-b
      namespace: kube-system
      ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: fluent-bit, uid: fluent-bit, controller: true}]
    spec:
      nodeName: node-b
      containers: [{name: fluent-bit, resources: {requests: {cpu: 500m, memory: 256Mi}}}]
  - apiVersion: v1
    kind: Pod
    metadata: {name: ingress, namespace: default}
    spec:
      nodeName: node-a
      containers:
        - {name: nginx, resources: {requests: {cpu: 500m, memory: 1Gi}}, ports: [{containerPort: 80, hostPort: 80}]}
  - apiVersion: v1
    kind: Pod
    metadata: {name: database, namespace: default}
    spec:
      nodeName: node-b
      containers: [{name: postgres, resources: {requests: {cpu: 3250m, memory: 8Gi}}}]
