{{- /* Not system-cluster-critical, which GKE and others admit outside kube-system only under a quota. */}}
{{- if not .Values.priorityClassName }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "berth.name" . }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
description: Berth's scheduler and controllers, which other pods wait for.
# The highest value that is not the system's, so no workload can preempt its own scheduler.
value: 1000000000
# Installing or upgrading Berth on a full cluster evicts nobody.
preemptionPolicy: Never
{{- end }}
