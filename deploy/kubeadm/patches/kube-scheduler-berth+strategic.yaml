# Adds Berth to kube-scheduler's static pod. Give kubeadm this folder as --patches, at every upgrade too.
spec:
  containers:
    # Listed first so that it stays first: the kubelet starts in order, and kubeadm reads its version there.
    - name: kube-scheduler
      # kubeadm puts its own flags in `command`, so they are kept.
      args: [--config=/etc/kubernetes/scheduler-config.yaml]
      volumeMounts:
        - name: scheduler-config
          mountPath: /etc/kubernetes/scheduler-config.yaml
          readOnly: true
    # Not an init container, which kube-scheduler would wait for. It declares no `ports`: on the host's
    # network they are host ports, and the kubelet would refuse the whole pod over a conflict.
    - name: berth
      image: localhost/berth:0.1.0
      imagePullPolicy: IfNotPresent
      args:
        - serve
        - --kubeconfig=/etc/kubernetes/scheduler.conf
        - --policy=/etc/kubernetes/berth/policy.yaml
        - --scheduler-config=/etc/kubernetes/scheduler-config.yaml
        - --listen=127.0.0.1:8888
        - --metrics-listen=:9888
        - --scheduler-name=default-scheduler
      resources:
        requests: {cpu: 100m, memory: 320Mi}
      securityContext:
        # Only root may read scheduler.conf. kube-scheduler runs as root for the same reason.
        runAsUser: 0
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      # No readiness probe: a stale Berth is no reason to report kube-scheduler's pod as not ready.
      startupProbe:
        httpGet: {host: 127.0.0.1, port: 9888, path: /healthz}
        periodSeconds: 2
        timeoutSeconds: 3
        failureThreshold: 60
      livenessProbe:
        httpGet: {host: 127.0.0.1, port: 9888, path: /healthz}
        periodSeconds: 5
        timeoutSeconds: 3
        failureThreshold: 3
        # A frozen process never acts on SIGTERM.
        terminationGracePeriodSeconds: 1
      volumeMounts:
        # kubeadm's own volume, of this one file. kubeadm renews it in place, so the mount follows.
        # The folder around it holds admin.conf and the cluster's keys.
        - name: kubeconfig
          mountPath: /etc/kubernetes/scheduler.conf
          readOnly: true
        - name: scheduler-config
          mountPath: /etc/kubernetes/scheduler-config.yaml
          readOnly: true
        - name: berth-policy
          mountPath: /etc/kubernetes/berth
          readOnly: true
  volumes:
    - name: scheduler-config
      hostPath: {path: /etc/kubernetes/scheduler-config.yaml, type: File}
    # A folder, so that a replaced policy is seen. OrCreate, as a missing volume holds up the whole pod.
    - name: berth-policy
      hostPath: {path: /etc/kubernetes/berth, type: DirectoryOrCreate}
