{{- include "berth.checkPolicy" . }}
{{- $name := include "berth.name" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-scheduler
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
data:
  config.yaml: |
    {{- include "berth.schedulerConfig" . | nindent 4 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-policy
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    berth.internal/policy: "true"
data:
  policy.yaml: {{ include "berth.policy" . | toJson }}
  {{- /* A copy for `berth control`, and for the commands, which read only labelled ConfigMaps. */}}
  scheduler-config.yaml: |
    {{- include "berth.schedulerConfig" . | nindent 4 }}
{{- if not (has .Release.Namespace (list "kube-system" "berth-system")) }}
---
# Any team can label a ConfigMap in its own namespace, so the commands believe only what kube-system names.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-policy.{{ .Release.Namespace }}
  namespace: kube-system
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    berth.internal/policy: "true"
data:
  configMap: {{ .Release.Namespace }}/{{ $name }}-policy
{{- end }}
