{{- with $namespaces := .Values.routing.namespaces }}
{{- /* The default scheduler must always be able to start this one, and the cluster's own add-ons. */}}
{{- $spared := list "kube-system" $.Release.Namespace | uniq }}
{{- range $spared }}
{{- if has . $namespaces }}
{{- fail (printf "routing.namespaces: %s must stay with the default scheduler, which starts this one and the cluster's add-ons" .) }}
{{- end }}
{{- end }}
{{- $apiVersion := include "berth.admissionPolicyVersion" $ }}
{{- if not $apiVersion }}
{{- fail "routing.namespaces: the cluster does not serve MutatingAdmissionPolicy: see \"Send pods to it\" in docs/install.md" }}
{{- end }}
{{- $name := printf "%s-routing" (include "berth.name" $) -}}
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "berth.labels" $ | nindent 4 }}
spec:
  # A fault here leaves the pod with the default scheduler.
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
      expression: object.spec.schedulerName == "default-scheduler"
    - name: has-no-node
      expression: "!has(object.spec.nodeName)"
    # Their room is kept whoever places them, and a node's network must not depend on this scheduler.
    - name: is-not-a-daemon-set-pod
      expression: >-
        !has(object.metadata.ownerReferences) ||
        !object.metadata.ownerReferences.exists(owner, owner.kind == "DaemonSet")
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: "replace", path: "/spec/schedulerName", value: {{ quote $.Values.schedulerName }}}]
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
