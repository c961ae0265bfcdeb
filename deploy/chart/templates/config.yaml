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
  {{- /* For the commands, which find only this ConfigMap. */}}
  scheduler-config.yaml: |
    {{- include "berth.schedulerConfig" . | nindent 4 }}
