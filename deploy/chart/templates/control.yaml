{{- if .Values.control.enabled }}
{{- $name := printf "%s-control" (include "berth.name" .) }}
{{- $members := .Values.control.membersSecret -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.control.replicas }}
  selector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}
      app.kubernetes.io/component: control
  template:
    metadata:
      labels:
        {{- include "berth.labels" . | nindent 8 }}
        app.kubernetes.io/component: control
      {{- /* The scheduler's configuration is read once, so a change to it must start new pods. */}}
      {{- $checksum := dict "checksum/scheduler-config" (include "berth.schedulerConfig" . | sha256sum) }}
      annotations: {{ merge $checksum (.Values.podAnnotations | default dict) | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "berth.podSpec" (list . "control") | nindent 6 }}
      containers:
        - name: control
          args:
            - control
            - --policy=/etc/berth-policy/policy.yaml
            - --scheduler-config=/etc/berth-policy/scheduler-config.yaml
            {{- if not (.Values.gates).enabled }}
            - --no-gates
            {{- end }}
            {{- if $members }}
            - --members=/etc/berth/kubeconfig
            - --member-timeout={{ .Values.control.memberTimeoutSeconds }}
            {{- end }}
            {{- include "berth.commonArgs" . | nindent 12 }}
          resources: {{ toJson .Values.control.resources }}
          {{- include "berth.container" . | nindent 10 }}
          volumeMounts:
            - {name: policy, mountPath: /etc/berth-policy, readOnly: true}
            {{- if $members }}
            - {name: members, mountPath: /etc/berth, readOnly: true}
            {{- end }}
      volumes:
        - name: policy
          configMap: {name: {{ include "berth.name" . }}-policy}
        {{- if $members }}
        - name: members
          secret: {secretName: {{ quote $members }}}
        {{- end }}
---
{{ include "berth.metricsService" (list . "control" $name) }}
{{- end }}
