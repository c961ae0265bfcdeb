{{- /* The ServiceAccount and the roles of deploy/control, under this release's name and namespace. */}}
{{- if .Values.control.enabled }}
{{- $name := printf "%s-control" (include "berth.name" .) }}
{{- $files := list "control/host.yaml" "control/canary.yaml" "control/reclaim.yaml" }}
{{- if include "berth.policyEnables" (list . "splits" "keepOnScaleDown") }}
{{- $files = append $files "control/deletion-costs.yaml" }}
{{- end }}
{{- if (.Values.gates).enabled }}
{{- $files = append $files "control/gates.yaml" }}
{{- end }}
{{- if include "berth.policyEnables" (list . "daemonSets" "makeRoom") }}
{{- $files = append $files "control/make-room.yaml" }}
{{- end }}
{{- range $file := $files }}
{{- range $text := include "berth.file" (list $ $file) | splitList "\n---\n" }}
{{- $object := fromYaml $text }}
{{- if ne $object.kind "Namespace" }}
{{- range $named := concat (list $object.metadata $object.roleRef) ($object.subjects | default list) | compact }}
{{- $_ := set $named "name" (replace "berth-control" $name $named.name) }}
{{- if $named.namespace }}
{{- $_ = set $named "namespace" $.Release.Namespace }}
{{- end }}
{{- end }}
{{- $_ := set $object.metadata "labels" (include "berth.labels" $ | fromYaml) }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
