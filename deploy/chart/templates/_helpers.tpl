{{/* Short enough for the longest suffix to fit in a Service's 63 characters. */}}
{{- define "berth.name" -}}
{{- ternary .Release.Name (printf "berth-%s" .Release.Name) (hasPrefix "berth" .Release.Name) | replace "." "-" | trunc 55 | trimSuffix "-" -}}
{{- end }}

{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "berth.labels" -}}
{{ include "berth.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes the context and a path under files/, whose entries are links into deploy/. */}}
{{- define "berth.file" -}}
{{- $path := printf "files/%s" (last .) -}}
{{- (first .).Files.Get $path | required (printf "%s is missing: use the chart in its clone, or copy it with `helm package`" $path) -}}
{{- end }}

{{- define "berth.schedulerConfig" -}}
{{- if eq .Values.schedulerName "default-scheduler" }}
{{- fail "schedulerName: default-scheduler is the cluster's own scheduler; use routing.namespaces" }}
{{- end }}
{{- if hasKey .Values.scheduler.config "extenders" }}
{{- fail "scheduler.config.extenders: the chart sets this" }}
{{- end }}
{{- $profile := .Values.scheduler.config.profiles | default (list dict) | first }}
{{- if ne ($profile.schedulerName | default .Values.schedulerName) .Values.schedulerName }}
{{- fail (printf "scheduler.config.profiles[0].schedulerName: must be %s, the value of schedulerName, or be left out" .Values.schedulerName) }}
{{- end }}
{{- $profile = set (deepCopy $profile) "schedulerName" .Values.schedulerName }}
{{- /* Berth can't see kube-scheduler's feature gates, so the profile must show that volumes get a score. */}}
{{- if regexMatch "(StorageCapacityScoring|VolumeCapacityPriority|AllAlpha)=[tT1]" (toJson .Values.scheduler.extraArgs) }}
{{- $volumes := dict "name" "VolumeBinding" }}
{{- if regexMatch `"(VolumeBinding|\*)"` (toJson (dig "plugins" "multiPoint" "disabled" list $profile)) }}
{{- $volumes = dict }}
{{- end }}
{{- /* An entry under `score` would replace the weight that `multiPoint` gives. */}}
{{- range dig "plugins" "multiPoint" "enabled" list $profile }}
{{- if eq .name "VolumeBinding" }}{{ $volumes = . }}{{ end }}
{{- end }}
{{- if and $volumes (not (regexMatch `"(VolumeBinding|\*)"` (toJson (dig "plugins" "score" dict $profile)))) }}
{{- $enabled := append (dig "plugins" "score" "enabled" list $profile) $volumes }}
{{- $profile = mergeOverwrite $profile (dict "plugins" (dict "score" (dict "enabled" $enabled))) }}
{{- end }}
{{- end }}
{{- $config := include "berth.file" (list . "scheduler-config.yaml") | fromYaml }}
{{- /* With no kubeconfig, kube-scheduler uses the pod's ServiceAccount. */}}
{{- $_ := unset $config.clientConnection "kubeconfig" }}
{{- $_ = set (first $config.extenders) "ignorable" .Values.scheduler.ignorable }}
{{- $lease := dict "leaderElect" true "resourceName" (printf "%s-scheduler" (include "berth.name" .)) "resourceNamespace" .Release.Namespace }}
{{- mergeOverwrite $config (deepCopy .Values.scheduler.config) (dict "leaderElection" $lease "profiles" (list $profile)) | toYaml }}
{{- end }}

{{/* What the pods of both Deployments share. Takes the context and the component. */}}
{{- define "berth.podSpec" -}}
{{- $root := first . -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    matchLabelKeys: [pod-template-hash]
    labelSelector:
      matchLabels:
        {{- include "berth.selector" $root | nindent 8 }}
        app.kubernetes.io/component: {{ last . }}
priorityClassName: {{ $root.Values.priorityClassName | default (include "berth.name" $root) | quote }}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
{{- with get $root.Values $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "berth.securityContext" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* What `berth serve` and `berth control` share. */}}
{{- define "berth.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{ include "berth.securityContext" . }}
ports:
  - {name: metrics, containerPort: 9888}
startupProbe:
  httpGet: {port: metrics, path: /healthz}
  periodSeconds: 2
  timeoutSeconds: 3
  failureThreshold: 60
livenessProbe:
  httpGet: {port: metrics, path: /healthz}
  periodSeconds: 5
  timeoutSeconds: 3
  failureThreshold: 3
  {{- /* A frozen process never acts on SIGTERM. */}}
  terminationGracePeriodSeconds: 1
readinessProbe:
  httpGet: {port: metrics, path: /readyz}
  periodSeconds: 5
  timeoutSeconds: 3
{{- end }}

{{- define "berth.commonArgs" -}}
- --metrics-listen=:9888
- --log-format={{ .Values.log.format }}
- --log-level={{ .Values.log.level }}
{{- end }}

{{/* Takes the context, the component and the name. Metrics matter most while a pod is not ready. */}}
{{- define "berth.metricsService" -}}
{{- $root := first . -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ last . }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels:
    {{- include "berth.labels" $root | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "berth.selector" $root | nindent 4 }}
    app.kubernetes.io/component: {{ index . 1 }}
  ports:
    - {name: metrics, port: 9888, targetPort: metrics}
{{- end }}

{{- /* The newest apiVersion of MutatingAdmissionPolicy that the cluster serves, or nothing. */}}
{{- define "berth.admissionPolicyVersion" -}}
{{- $apiVersion := "" }}
{{- range list "v1alpha1" "v1beta1" "v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}
{{- $apiVersion = printf "admissionregistration.k8s.io/%s" . }}
{{- end }}
{{- end }}
{{- $apiVersion }}
{{- end }}
