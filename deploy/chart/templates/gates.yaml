{{- if and (.Values.gates).enabled (not .Values.control.enabled) }}
{{- fail "gates.enabled: berth control lifts the gates, so set control.enabled too" }}
{{- end }}
{{- with $namespaces := (.Values.gates).namespaces }}
{{- if not $.Values.gates.enabled }}
{{- fail "gates.namespaces: nothing would lift the gates, so set gates.enabled too" }}
{{- end }}
{{- /* A gate fails closed, so the pods that lift gates, and the cluster's own add-ons, must never get one. */}}
{{- $spared := list "kube-system" $.Release.Namespace | uniq }}
{{- range $spared }}
{{- if has . $namespaces }}
{{- fail (printf "gates.namespaces: the pods of %s must be able to start while berth control is down" .) }}
{{- end }}
{{- end }}
{{- $apiVersion := include "berth.admissionPolicyVersion" $ }}
{{- if not $apiVersion }}
{{- fail "gates.namespaces: the cluster does not serve MutatingAdmissionPolicy: see \"Gates\" in docs/queues.md" }}
{{- end }}
{{- $name := printf "%s-gates" (include "berth.name" $) -}}
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "berth.labels" $ | nindent 4 }}
spec:
  # A fault here leaves the pod without the gate.
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toJson $spared }}}
        {{- if not (has "*" $namespaces) }}
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson $namespaces }}}
        {{- end }}
  matchConditions:
    - name: names-no-other-scheduler
      expression: object.spec.schedulerName in ["default-scheduler", {{ quote $.Values.schedulerName }}]
    # The API server refuses a pod that has both a node and a gate.
    - name: has-no-node
      expression: "!has(object.spec.nodeName)"
    - name: is-not-a-daemon-set-pod
      expression: >-
        !has(object.metadata.ownerReferences) ||
        !object.metadata.ownerReferences.exists(owner, owner.kind == "DaemonSet")
    - name: is-not-system-critical
      expression: >-
        !has(object.spec.priorityClassName) || !object.spec.priorityClassName.startsWith("system-")
    - name: lacks-the-gate
      expression: >-
        !has(object.spec.schedulingGates) ||
        !object.spec.schedulingGates.exists(gate, gate.name == "berth.internal/queue")
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          has(object.spec.schedulingGates)
          ? [JSONPatch{op: "add", path: "/spec/schedulingGates/-", value: {"name": "berth.internal/queue"}}]
          : [JSONPatch{op: "add", path: "/spec/schedulingGates", value: [{"name": "berth.internal/queue"}]}]
---
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "berth.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}
{{- end }}
