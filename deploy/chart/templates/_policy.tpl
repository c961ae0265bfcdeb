{{/* The policy as text, whether the values give it as text or as a map. */}}
{{- define "berth.policy" -}}
{{- kindIs "string" .Values.policy | ternary .Values.policy (.Values.policy | default dict | toYaml) }}
{{- end }}

{{/* Takes the context, a section of the policy and one of its keys. Gives "true" if that key is on. */}}
{{- define "berth.policyEnables" -}}
{{- $section := get (include "berth.policy" (first .) | fromYaml) (index . 1) }}
{{- if and (kindIs "map" $section) (eq (get $section (last .) | toJson) "true") }}true{{ end }}
{{- end }}

{{/* Fails for a policy that Berth would not start with, or that asks for a part which is not installed. */}}
{{- define "berth.checkPolicy" -}}
{{- $text := include "berth.policy" . }}
{{- $documents := 0 }}
{{- range regexSplit `(?m)^---(\s|$)` (trimPrefix "\ufeff" $text) -1 }}
{{- /* A document counts if it has more than comments, directives, an end marker and a null. */}}
{{- if regexReplaceAll `(?m)#.*|^%.*|^\.\.\.` . "" | trim | lower | regexMatch `^(null|~)?$` | not }}
{{- $documents = add1 $documents }}
{{- end }}
{{- end }}
{{- if not $documents }}
{{- fail "policy: is empty (write {} to ask for the defaults)" }}
{{- else if gt $documents 1 }}
{{- fail (printf "policy: holds %d documents, and a policy is one" $documents) }}
{{- end }}
{{- $policy := fromYaml $text }}
{{- with $policy.Error }}
{{- fail (printf "policy: must be a mapping in YAML: %v" .) }}
{{- end }}
{{- $schema := include "berth.file" (list . "values.schema.json") | mustFromJson }}
{{- include "berth.checkValue" (list $schema.definitions $schema.properties.policy "policy" $policy) }}
{{- range $key := list (list "daemonSets" "makeRoom") (list "splits" "keepOnScaleDown") }}
{{- if and (not $.Values.control.enabled) (include "berth.policyEnables" (prepend $key $)) }}
{{- fail (printf "policy.%s: berth control does this, so set control.enabled too" (join "." $key)) }}
{{- end }}
{{- end }}
{{- range $name, $queue := $policy.queues }}
{{- if and $queue (not $.Values.control.enabled) }}
{{- if $queue.guaranteed }}
{{- fail (printf "policy.queues.%s.guaranteed: berth control takes this back, so set control.enabled too" $name) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/*
Helm applies the schema only to a policy that is a map, so this applies it to one that came as text.
Takes the schema's definitions, a part of the schema, the value's place and the value.
*/}}
{{- define "berth.checkValue" -}}
{{- $definitions := index . 0 }}
{{- $schema := index . 1 }}
{{- $place := index . 2 }}
{{- $value := index . 3 }}
{{- with get $schema "$ref" }}
{{- $schema = get $definitions (base .) }}
{{- end }}
{{- $type := get (dict "map" "object" "slice" "array" "string" "string" "bool" "boolean" "float64" "number" "invalid" "null") (kindOf $value) }}
{{- $types := kindIs "string" $schema.type | ternary (list $schema.type) $schema.type }}
{{- $isWhole := and (eq $type "number") (eq (floor $value) $value) }}
{{- $expected := "" }}
{{- if $schema.enum }}
  {{- if not (has $value $schema.enum) }}
    {{- $expected = compact $schema.enum | join " or " }}
  {{- end }}
{{- else if not (or (has $type $types) (and $isWhole (has "integer" $types))) }}
  {{- $expected = printf "of type %s" (without $types "null" | join " or ") }}
{{- else if eq $type "string" }}
  {{- if not (regexMatch $schema.pattern $value) }}
    {{- $expected = $schema.description }}
  {{- end }}
{{- else if eq $type "number" }}
  {{- if and (hasKey $schema "minimum") (lt $value $schema.minimum) }}
    {{- $expected = printf "at least %s" (toJson $schema.minimum) }}
  {{- else if and (hasKey $schema "exclusiveMinimum") (le $value $schema.exclusiveMinimum) }}
    {{- $expected = printf "above %s" (toJson $schema.exclusiveMinimum) }}
  {{- else if and (hasKey $schema "maximum") (gt $value $schema.maximum) }}
    {{- $expected = printf "at most %s" (toJson $schema.maximum) }}
  {{- end }}
{{- else if eq $type "array" }}
  {{- range $index, $item := $value }}
    {{- include "berth.checkValue" (list $definitions $schema.items (printf "%s[%d]" $place $index) $item) }}
  {{- end }}
{{- else if eq $type "object" }}
  {{- range $key, $item := $value }}
    {{- $inner := printf "%s.%s" $place $key }}
    {{- with $schema.propertyNames }}
      {{- include "berth.checkValue" (list $definitions . $inner $key) }}
    {{- end }}
    {{- with get ($schema.properties | default dict) $key | default $schema.additionalProperties }}
      {{- include "berth.checkValue" (list $definitions . $inner $item) }}
    {{- else }}
      {{- fail (printf "%s: unknown key (use %s)" $inner (keys $schema.properties | sortAlpha | join ", ")) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if $expected }}
{{- fail (printf "%s: must be %s, not %s" $place $expected (toJson $value)) }}
{{- end }}
{{- end }}
