{{- $name := include "berth.name" . -}}
{{- /* v1.31.2-eks-7f9249a, v1.31.2-gke.100 and v1.31.2+k3s1 all take the image v1.31.2. */ -}}
{{- $cluster := semver .Capabilities.KubeVersion.Version -}}
{{- $tag := .Values.scheduler.image.tag | default (printf "v%d.%d.%d" $cluster.Major $cluster.Minor $cluster.Patch) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- /* An old pod goes only once a new one has loaded the cluster. */}}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}
      app.kubernetes.io/component: scheduler
  template:
    metadata:
      labels:
        {{- include "berth.labels" . | nindent 8 }}
        app.kubernetes.io/component: scheduler
      annotations:
        {{- /* kube-scheduler reads its configuration once. The policy is left out: Berth reloads it. */}}
        checksum/scheduler-config: {{ include "berth.schedulerConfig" . | sha256sum | quote }}
        kubectl.kubernetes.io/default-container: berth
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "berth.podSpec" (list . "scheduler") | nindent 6 }}
      containers:
        - name: kube-scheduler
          image: {{ printf "%s:%s" .Values.scheduler.image.repository $tag | quote }}
          command: [kube-scheduler]
          args:
            - --config=/etc/kube-scheduler/config.yaml
            {{- range .Values.scheduler.extraArgs }}
            - {{ quote . }}
            {{- end }}
          resources: {{ toJson .Values.scheduler.resources }}
          {{- include "berth.securityContext" . | nindent 10 }}
          startupProbe:
            httpGet: {scheme: HTTPS, port: 10259, path: /healthz}
            periodSeconds: 2
            timeoutSeconds: 15
            failureThreshold: 120
          livenessProbe:
            httpGet: {scheme: HTTPS, port: 10259, path: /healthz}
            timeoutSeconds: 15
            failureThreshold: 8
          volumeMounts:
            - {name: scheduler-config, mountPath: /etc/kube-scheduler, readOnly: true}
        - name: berth
          args:
            - serve
            - --policy=/etc/berth/policy.yaml
            - --scheduler-config=/etc/kube-scheduler/config.yaml
            - --listen=127.0.0.1:8888
            - --scheduler-name={{ .Values.schedulerName }}
            {{- include "berth.commonArgs" . | nindent 12 }}
          resources: {{ toJson .Values.resources }}
          {{- include "berth.container" . | nindent 10 }}
          volumeMounts:
            - {name: scheduler-config, mountPath: /etc/kube-scheduler, readOnly: true}
            {{- /* No subPath: the kubelet never updates one. */}}
            - {name: policy, mountPath: /etc/berth, readOnly: true}
      volumes:
        - name: scheduler-config
          configMap: {name: {{ $name }}-scheduler}
        - name: policy
          configMap: {name: {{ $name }}-policy}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  {{- /* A broken sidecar must not block a drain. */}}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}
      app.kubernetes.io/component: scheduler
---
{{ include "berth.metricsService" (list . "scheduler" $name) }}
